"""What a notebook shows is what it uses, in whatever order a reader runs its cells."""

import json
import re

import pytest

from support.run.folder import RunFolder
from support.run.series import copy_series
from tests.lab import BEGIN, PARAMETERS, labs

LOAD, TRAIN, EXPORT, ASK = "policy, clock = ", "syw.Trainer(", "load_step(run", "settings.question"


@pytest.fixture
def lab(tmp_path):
    copy_series(tmp_path)
    with labs(tmp_path) as open_notebook:
        yield open_notebook


def in_force(shown, name):
    return re.search(rf"^{name} +(\S+) +(.*?) *(<div>)?$", shown, re.MULTILINE).groups()[:2]


@pytest.mark.slow
def test_training_uses_the_parameters_as_shown(lab, tmp_path):
    training = lab("05")
    training.begin()
    training.run(LOAD)
    training.set(learning_rate=0.05)
    assert "name 'run' is not defined" in training.refusal(TRAIN)
    shown = training.run(BEGIN)
    assert in_force(shown, "learning_rate") == ("0.05", "notebook 05")
    assert "changed (learning_rate), so earlier results are cleared" in shown
    assert "name 'policy' is not defined" in training.refusal(TRAIN)
    assert "Finished 4 steps." in training.run(LOAD, TRAIN)
    first = RunFolder.read(tmp_path / "outputs/smoke")
    assert max(row["learning_rate"] for row in first.metrics()) == pytest.approx(0.05) == first.settings.learning_rate
    assert "Nothing new was trained" in training.run(BEGIN, TRAIN)
    rules = tmp_path / "params/reward/reward.py"
    shipped = rules.read_text()
    rules.write_text(shipped + "\nPENALTIES.apend(len)\n")
    assert "Nothing new was trained" in training.run(LOAD, "examples.THOUGHTS", TRAIN)
    rules.write_text(shipped)

    training.begin(run_dir="outputs/own")
    training.run(LOAD, "def dapo_loss")
    own = training.cell(TRAIN).replace("=syw.grpo.grpo_loss", "=dapo_loss")
    own = own.replace("=syw.grpo.grpo_advantages", "=leave_one_out")
    assert "Finished 4 steps." in training.execute(own).text
    assert (
        RunFolder.read(tmp_path / "outputs/own").manifest["functions"]["loss_fn"]["source"].startswith("def dapo_loss(")
    )
    assert "trained with the advantage_fn leave_one_out" in training.refusal(TRAIN)

    evaluation = lab("06")
    for values in ({"run_dir": "outputs/own"}, {"compare_runs": ["outputs/own"], "question": "Is it old?"}):
        evaluation.begin(**values)
        evaluation.run(EXPORT, "answered = ", "syw.evaluate(")
    compared = evaluation.execute(evaluation.cell("syw.compare_runs") + ".to_csv()").text
    assert all(re.search(row, compared) for row in ("learning_rate,0.05,0.01", r"dapo_loss \(\w+\)"))
    assert "Is it old?" in evaluation.run("metrics_table(", ASK)
    evaluation.set(compare_runs=["outputs/own"], question="Is it new?")
    assert "is not defined" in evaluation.refusal(ASK)
    assert "Is it new?" in evaluation.run(BEGIN, ASK)


@pytest.mark.slow
def test_an_interrupt_saves_and_the_evaluation_says_that_training_is_unfinished(lab, tmp_path):
    training, evaluation = lab("05"), lab("06")
    training.begin(steps=5000, checkpoint_every=5000, eval_every=0)
    training.run(LOAD)
    stopped = training.execute(training.cell(TRAIN), interrupt_on=r"Step [1-9]")
    step = int(re.fullmatch(r"Interrupted. Saved step (\d+) of 5000: run this again to go on.", stopped.error)[1])
    run = RunFolder.read(tmp_path / "outputs/smoke")
    assert (run.saved_steps, len(run.metrics())) == ([0, step], step)

    evaluation.begin()
    unfinished = f"Training is unfinished (it was interrupted): the last checkpoint is step {step} of 5000."
    assert f"Exported step {step}, the last, to outputs/smoke/export/adapter. {unfinished}" in evaluation.run(EXPORT)
    assert unfinished in evaluation.run("answered = ", "syw.evaluate(", "write_report(")
    assert unfinished in (run.path / "report.html").read_text()

    assert training.execute(training.cell(TRAIN), interrupt_on=rf"Step (?!{step}/)").error.startswith("Interrupted")
    assert f"Exported step {step}, of the {run.saved_steps[-1]} that were trained." in evaluation.run(
        "syw.evaluate(", "write_report("
    )


def test_one_rule_says_which_notebooks_settings_are_in_force(lab, tmp_path):
    rows = "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(10))
    (tmp_path / "notebooks/my_questions.csv").write_text("question,answer\n" + rows)
    data, training = lab("01"), lab("05")
    data.begin(prompts_file="my_questions.csv", beta=0.5)
    assert "8 prompts to train on" in data.run("chat = ", "choose_prompts(", "left out.")

    shown = training.begin()
    assert in_force(shown, "beta") == ("0.5", "notebook 01")
    assert "Prompts: notebooks/my_questions.csv." in shown
    shown = training.begin(run_dir="outputs/new")
    assert in_force(shown, "beta") == ("0.04", "the profile")
    assert "Prompts: generated word problems." in shown
    assert re.search(r"not for this folder: prompts_file = 'notebooks/my_questions.csv' \(notebook 01\)", shown)

    assert in_force(training.begin(beta=0.1), "beta") == ("0.1", "notebook 05")
    assert in_force(training.begin(), "beta") == ("0.5", "notebook 01")
    data.begin()
    assert re.search(r"Another notebook has changed this run's settings \(prompts_file, .*beta", training.refusal(LOAD))
    shown = training.run(BEGIN)
    assert in_force(shown, "beta") == ("0.04", "the profile")
    assert not re.search(r"^prompts_file ", shown, re.MULTILINE)
    assert "Prompts: generated word problems." in shown

    data.execute("seed = 7\ndata = [1]\nprofile = 'laptop'\nrun_dir = None")
    assert in_force(data.run(BEGIN), "seed") == ("0", "the profile")

    (tmp_path / "my_questions.csv").write_text("question,answer\nAnother file?,1\n")
    data.set(prompts_file="my_questions.csv")
    assert "could mean" in data.refusal(BEGIN)


def test_the_rule_cells_give_the_same_twice_and_a_typo_is_blamed_on_its_own_file(lab, tmp_path):
    rewards = lab("02")
    rewards.begin()
    rewards.run("examples.WORKED.items()", "LiveRules(settings")
    assert "0 of 18 cheats" in rewards.execute(rewards.cell("rewards.plot") + "\nprint(axes.get_title())").text
    assert rewards.run("def with_line", "paid = ") == rewards.run("def with_line", "paid = ")
    rewards.run("def chance_of_showing")
    honest, hiding = json.loads(rewards.execute("print(curves.iloc[-1].tolist())").text)
    assert hiding < 0.1 < 0.8 < honest

    with (tmp_path / "params/reward/reward.py").open("a") as file:
        file.write("\nPENALTIES.apend(len)\n")
    assert re.match(r"Your edit in params/reward was not adopted.*apend", rewards.run("def with_line"))


def test_a_notebook_of_an_earlier_release_says_how_to_upgrade(lab):
    old = lab("01")
    refused = old.execute("from support.notebook import begin\nrun = begin(globals(), notebook='01', edition=3)").error
    assert "from an earlier release: run `show-your-work init NEW_FOLDER`" in refused


def test_every_variable_of_the_parameters_cell_is_a_setting_however_it_is_made(lab):
    data = lab("01")
    cell = f"{data.cell(PARAMETERS)}\nprofile = 'smoke'\nimport math\n_half = 3\n"
    data.execute(cell + "lora_alpha: int = 17\ngenerations, warmup_steps = 2 * _half, 0\nif math.pi:\n    beta = 0.5")
    shown = data.run(BEGIN)
    names = "lora_alpha", "generations", "warmup_steps", "beta"
    assert [in_force(shown, name)[0] for name in names] == ["17.0", "6", "0", "0.5"]
    for _ in range(2):
        data.execute(cell + "lora_alfa = 17")
        assert "Did you mean 'lora_alpha'" in data.refusal(BEGIN)
    assert "lora_alpha" not in data.begin()
