"""`evaluate`, `export` and `run --only`, as a user types them."""

import json
import shutil
from subprocess import CompletedProcess

import nbformat
import pytest

from support import cli
from support.run.choices import choose
from support.run.series import copy_series
from tests.helpers import command, files_in, trainer_for


@pytest.fixture(scope="module")
def trained(policy, tmp_path_factory):
    trainer = trainer_for(policy, tmp_path_factory.mktemp("commands") / "run", eval_every=2)
    trainer.train()
    first, last = trainer.run.validations()
    trainer.run.write_validations([first.model_copy(update={"gain": 0.5}), last])
    return trainer.run.path


@pytest.fixture
def typed(capfd, monkeypatch, tmp_path):
    """A command in this process, which has already imported JAX."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["show-your-work", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return CompletedProcess(arguments, ended.value.code, *capfd.readouterr())

    return run


def test_evaluate_takes_all_of_a_file_and_leaves_the_run_alone(trained, tmp_path, typed):
    (seen,) = (trained / "prompts/train.jsonl").read_text().splitlines()[:1]
    rows = [{"Frage": f"What is {n % 6} + 1?{' Think.' * 40 * (n == 2)}", "answer": n % 6 + 1} for n in range(7)]
    rows += [{"Frage": "Name a colour."}, {"Frage": json.loads(seen)["prompt"], "answer": 1}]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    before = files_in(trained)
    done = typed("evaluate", trained, "--prompts", "mine.jsonl", "--column", "prompt=Frage", "--samples", 6)
    found = json.loads(done.stdout or done.stderr)
    counts = {name: each["n"] for name, each in found["metrics"].items()}
    assert (found["step"], counts["well_formed"], found["unscored"]) == (2, 9, {"no judge: set eval_judge": 1})
    assert [counts[name] for name in ("correct", "pass@1", "pass@2", "pass@4", "pass@6")] == [8] * 5
    assert "trained or validated on 1 of these" in done.stderr
    assert files_in(trained) == before


def test_export_says_which_step_it_wrote(trained, tmp_path, typed):
    run = shutil.copytree(trained, tmp_path / "run")
    assert "Exported step 2, the best of 2 on the validation prompts" in typed("export", run, "--merged").stdout
    assert "Exported step 4, the last" in typed("export", run, "--step", 4).stdout
    assert [json.loads(path.read_text())["step"] for path in run.glob("export/*/training.json")] == [4, 4]


def test_a_command_takes_the_step_that_the_run_chose(trained, tmp_path, typed):
    run = shutil.copytree(trained, tmp_path / "run")
    choose("smoke", {"run_dir": str(run), "eval_step": "last"}, "notebook 06").open()
    assert "Exported step 4" in typed("export", run).stdout
    assert json.loads(typed("evaluate", run).stdout)["step"] == 4
    assert "Exported step 2" in typed("export", run, "--step", "best").stdout


def test_what_the_rules_print_stays_out_of_a_replay(trained, reward_dir):
    with (reward_dir / "reward.py").open("a") as file:
        file.write("\nimport os\nPENALTIES.append(lambda *_: os.system('echo hello') or print('hello') or 0)\n")
    done = command("replay", trained, "--reward", reward_dir)
    assert (done.returncode, done.stdout, "hello" in done.stderr) == (0, "", True)


def test_the_last_line_names_the_step_and_says_whether_training_helped(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    done = command("run", "--profile", "smoke", "--out", run, "--only", "06")
    assert [path.name for path in (run / "notebooks").iterdir()] == ["06_evaluation.ipynb"], done.stderr
    assert done.stdout.splitlines()[-1].startswith(
        "Exported step 2, the best of 2 on the validation prompts (training went on to step 4). Training made no clear"
    )
    assert json.loads((run / "evaluation.json").read_text())["step"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "RUN", "--step", "3"], "has no checkpoint 3. Choose best, last or one of 2, 4."),
        (["evaluate", "RUN", "--prompts", "none.csv"], "none.csv"),
        (["export", "RUN", "--set", "lora_rank=8"], "lora_rank was fixed"),
        (["export", "elsewhere"], "is not a run folder"),
        (["run", "--only", "5-6"], "--only takes notebooks' numbers"),
        (["run", "--set", "eval_every=often"], "eval_every: write auto or a whole number"),
    ],
)
def test_a_mistake_gets_one_sentence(trained, typed, arguments, message):
    done = typed(*(trained if each == "RUN" else each for each in arguments))
    sentence = done.returncode  # Python prints it, and exits with 1.
    assert (message in sentence, "\n" in sentence, done.stderr) == (True, False, ""), sentence


def test_a_killed_kernel_gets_one_sentence(tmp_path):
    copy_series(tmp_path)
    (path,) = (tmp_path / "notebooks").glob("01*")
    notebook = nbformat.read(path, 4)
    notebook.cells.insert(1, nbformat.v4.new_code_cell("import os; os.kill(os.getpid(), 9)"))
    nbformat.write(notebook, path)
    done = command("run", "--profile", "smoke", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert done.stderr.startswith("The kernel of 01_data_mix.ipynb was killed")


@pytest.mark.slow
def test_secrets_in_settings_reach_the_judge_and_no_file(tmp_path, server):
    url = server.url.replace("://", "://me:hunter2@") + "/v1"
    sets = ["judge=openai", f"judge_url={url}", "judge_extra_body={api_key: opensesame}", "backup_dir=drive", "steps=1"]
    options = [part for each in sets for part in ("--set", each)]
    done = command("run", "--only", "5,6", "--profile", "smoke", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    sent = {(each["headers"]["authorization"], each["body"]["api_key"]) for each in server.requests}
    assert sent == {("Basic bWU6aHVudGVyMg==", "opensesame")}
    shown = (done.stdout + done.stderr + command("settings", *options, cwd=tmp_path).stdout).encode()
    stored = files_in(tmp_path) | {"the terminal": shown}
    assert (tmp_path / "drive/report.html").exists()
    assert [name for name, content in stored.items() if b"hunter2" in content or b"opensesame" in content] == []
