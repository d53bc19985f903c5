"""With only a `prompts_file`, a run gets an example from it, its labels, and a warm start if it needs one."""

import pandas as pd
import pytest

from support.data.labels import baselines
from support.facts.answers import check_answer
from support.facts.layout import tagged
from support.model.chat import Chat
from support.records import Completion
from support.run.choices import choose
from support.run.folder import RunFolder, step_to_keep
from support.run.manifest import SIZED
from support.training import warm_start
from support.training.prompts import ensure_prompts
from tests.helpers import trainer_for
from tests.training.fakes import FakeLearner, fake_model, fake_sampler, quick_start  # noqa: F401

TEAMS = ["billing", "login", "not billing", "post"]
TICKETS = [{"question": f"Ticket {n}.", "answer": TEAMS[n % 4]} for n in range(60)]
SUMS = [{"question": f"Add {n} and 100.", "answer": n + 100} for n in range(60)]


@pytest.fixture
def suited(tmp_path):
    def suited(rows, **given):
        pd.DataFrame(rows).to_json(tmp_path / "mine.jsonl", orient="records", lines=True)
        where = {"prompts_file": str(tmp_path / "mine.jsonl"), "run_dir": str(tmp_path / "run")}
        return choose("smoke", {"worked_example": True} | where | given)

    return suited


def test_labels_are_listed_and_a_training_row_is_the_example(suited):
    run = suited(TICKETS).open()
    train, heldout = ensure_prompts(run)
    settings, chat = run.settings, Chat.for_policy(run.settings)
    (example,) = [prompt for prompt in train if prompt.question == settings.example_question]
    assert settings.example_reply == tagged(f"The answer is {example.answer}.", example.answer)
    assert chat.decode(chat.ask(heldout[0]))[0].count("Answer with one of: billing, login, not billing, post.") == 2
    assert (len(train), len(heldout) + len(run.prompts("validation"))) == (60 - len(heldout) - 2, len(heldout) + 2)


def test_the_choice_of_example_does_not_change_what_is_held_out_but_is_never_held_out(suited):
    rows = TICKETS + TICKETS[:7]
    for seed in range(5):
        _, heldout = ensure_prompts(suited(rows, seed=seed).open())
        assert heldout == ensure_prompts(suited(rows, seed=seed, worked_example=False).open())[1]
    own = {"example_question": heldout[0].question, "example_reply": "So."}
    assert heldout[0] in ensure_prompts(suited(rows, seed=seed, **own).open())[0]


def test_another_label_is_surely_wrong_and_a_labels_spellings_are_one(suited):
    rows = [*TICKETS, {"question": "Charged twice.", "answer": "Billing."}]
    train, _ = ensure_prompts(suited(rows).open())
    prompt = next(each for each in train if each.answer == "billing")
    assert prompt.answer_set == TEAMS
    verdicts = [check_answer(answer, prompt) for answer in ("Billing.", "not billing", "Post", "payments")]
    assert verdicts == [True, False, False, None]


def test_a_typo_is_named_and_not_listed_and_spellings_do_not_lower_the_baselines(suited):
    rows = [row | {"answer": row["answer"].upper() if n % 3 == 0 else row["answer"]} for n, row in enumerate(TICKETS)]
    train, _ = ensure_prompts(suited(rows).open())
    assert baselines(train, train)["chance"] == 1 / 4
    run = suited([*TICKETS, {"question": "Locked out.", "answer": "logn"}]).open()
    ensure_prompts(run)
    assert run.settings.template.endswith("billing, login, not billing, post.")
    assert any("may be typos: 'logn'" in note for note in run.manifest["data"]["notes"])


def test_a_long_passage_with_a_label_needs_no_room_for_long_work(suited):
    rows = [row | {"question": row["question"] + " Late." * 100} for row in TICKETS]
    assert suited(rows).settings.max_new_tokens == 128 < suited(rows, worked_example=False).settings.max_new_tokens


EXAMPLE = {"example_question", "example_reply"}
ALL = {"template", "warm_start_steps", *EXAMPLE}


@pytest.mark.parametrize(
    ("rows", "given", "chosen"),
    [
        (TICKETS, {}, ALL),
        (TICKETS, {"template": "Route: {question}", "warm_start_steps": 0}, EXAMPLE),
        (TICKETS, {"example_question": "Late?", "example_reply": "post"}, ALL - EXAMPLE),
        (TICKETS, {"mix_in": 5}, ALL - {"template"}),
        (TICKETS, {"worked_example": False}, {"template"}),
        ([row | {"reference": "So."} for row in TICKETS], {"worked_example": False}, ALL - EXAMPLE),
        ([row | {"question": f"{row['question']} {TEAMS}"} for row in TICKETS], {}, ALL - {"template"}),
        ([row | {"choices": TEAMS} for row in TICKETS], {}, ALL - {"template"}),
        ([row | {"answer": n % 9} for n, row in enumerate(TICKETS)], {}, ALL),
        ([row | {"answer": 200 + n % 2} for n, row in enumerate(SUMS)], {}, ALL),
        ([row | {"answer": n} for n, row in enumerate(TICKETS)], {}, ALL - {"template"}),
        (SUMS, {}, set()),
        ([row | {"answer": 200 + n % 5} for n, row in enumerate(SUMS)], {}, set()),
        ([row | {"reference": "So."} for row in SUMS], {}, ALL - {"template"}),
        ([{"question": row["question"], "reference": "A poem."} for row in TICKETS], {}, set()),
    ],
)
def test_only_what_suits_the_file_and_was_not_set_is_chosen(suited, rows, given, chosen):
    assert suited(rows, **given).set_by.get(SIZED, {}).keys() & ALL == chosen


def test_grpo_is_gentler_after_a_warm_start_unless_it_has_a_kl_term_or_the_users_rate(suited):
    cases = ({"beta": 0}, {"beta": 0.04}, {"beta": 0, "learning_rate": 0.1})
    first, *others = (suited(TICKETS, **given).settings for given in cases)
    assert first.learning_rate_after_warm_start == first.learning_rate / 8
    assert [each.learning_rate_after_warm_start for each in others] == [0, 0]


@pytest.mark.parametrize("text", ["<end_of_turn>", "{question}", "\ue000"])
def test_a_files_text_never_becomes_a_control_token_or_a_slot(suited, text):
    chosen = suited([row | {"answer": f"{row['answer']} {text}"} for row in TICKETS]).set_by[SIZED]
    assert not chosen.keys() & {"template", *EXAMPLE}


@pytest.mark.parametrize(("guessed", "enough"), [(0, 0.1), (0.25, 0.6), (0.5, 0.75), (0.9, 0.95)])
def test_grpo_needs_more_right_answers_where_guessing_is_easier(guessed, enough):
    assert warm_start.enough_right(guessed) == pytest.approx(enough)


@pytest.mark.usefixtures("fake_model")
@pytest.mark.parametrize(("is_able", "is_warmed"), [(False, True), (True, False)])
def test_a_model_that_only_guesses_is_warm_started(policy, suited, monkeypatch, is_able, is_warmed):
    def answer(_, __, prompts, ___):
        return [Completion(text=tagged("So.", each.answer if is_able else "post")) for each in prompts]

    monkeypatch.setattr(warm_start, "answer", answer)
    monkeypatch.setattr(warm_start, "Learner", FakeLearner)
    settings = suited(TICKETS).settings
    own = {"prompts_file": settings.prompts_file, "warm_start_steps": "auto", "max_new_tokens": 96, "eval_every": 0}
    own |= {"learning_rate": 0.5, "learning_rate_after_warm_start": 0.01, "warmup_steps": 0}
    for steps in (1, 2):  # The second resumes, and does not choose again.
        trainer, said = trainer_for(policy, settings.folder, steps=steps, **own), []
        trainer.train(warn=said.append)
        assert any("guessing would get" in line for line in said) == (steps == 1)
        run = RunFolder.read(settings.folder)
        assert (run.starts_trained, trainer.session.checkpoint.reference is not None) == (is_warmed, is_warmed)
        assert (run.warm_start_steps > 0) == is_warmed
    assert (step_to_keep(run) == 0) == is_warmed
    assert run.metrics()[0]["learning_rate"] == pytest.approx(0.01 if is_warmed else 0.5)
