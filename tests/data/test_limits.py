"""Token limits are sized to a user's own prompts, and a run that cannot teach or measure says so."""

import csv

import pytest

from support.errors import UserError
from support.model.chat import Chat
from support.run.choices import choose
from support.run.manifest import SIZED
from support.training.batches import warnings_from
from support.training.prompts import choose_prompts, ensure_prompts
from support.training.trial import try_a_batch
from tests.helpers import smoke

STORY = "A farmer counts the hens in each of his barns, and then counts them all again to be sure. " * 3


def file_of(tmp_path, rows):
    with (tmp_path / "mine.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *rows])
    return {"prompts_file": str(tmp_path / "mine.csv"), "run_dir": str(tmp_path / "run")}


@pytest.fixture
def given(tmp_path):
    return file_of(tmp_path, [(f"{STORY}What is {n} + 1?", f"{STORY[:80]}\n#### {n + 1}") for n in range(20)])


def test_limits_that_nobody_set_fit_the_file_and_a_started_run_keeps_them(given, tmp_path):
    choices = choose("smoke", given)
    sized = {"max_prompt_tokens": 320, "max_new_tokens": 160}  # The tiny model reads a token a byte.
    sized |= {"warm_start_steps": "auto", "warm_start_batch": 12}
    assert choices.set_by[SIZED] == choices.settings.model_dump(include=set(sized)) == sized
    run = choices.open()
    mix = choose_prompts(run, Chat.for_policy(run.settings))
    assert (len(mix.train), len(mix.validation), mix.left_out) == (14, 2, [])
    assert "4 held-out prompts are too few" in mix.notes[-1]

    assert choose("smoke", given | {"max_new_tokens": 24, "warm_start_steps": 0}).set_by[SIZED] == {
        "max_prompt_tokens": 320
    }
    (run.checkpoints / "2").mkdir(parents=True)
    (tmp_path / "mine.csv").unlink()
    for source in ("the command line", "notebook 06"):
        assert choose("smoke", given, source).open().settings == run.settings


def test_limits_are_never_lowered_and_long_rows_cost_no_more_memory(tmp_path):
    assert choose(
        "smoke", file_of(tmp_path, [("1 + 1?", 2), ("1 + 2?", 3)]) | {"max_new_tokens": 99}
    ).set_by.keys() == {"the command line"}
    long = file_of(tmp_path, [(f"{STORY * 9}{n}?", n) for n in range(9)])
    settings = choose("laptop", long | {"model": "tiny-llama", "worked_example": False}).settings
    assert (settings.max_prompt_tokens, settings.max_new_tokens, settings.eval_max_new_tokens) == (1024, 1024, 1024)
    assert (settings.prompts_per_step, settings.eval_batch, settings.remat) == (2, 33, True)


def test_a_limit_that_would_leave_out_most_rows_is_refused_with_the_value_that_keeps_them(given):
    run = choose("smoke", given | {"max_prompt_tokens": 200}).open()
    with pytest.raises(UserError, match=r"20 of the 20 rows .* Raise it to 3\d\d"):
        ensure_prompts(run)


def test_a_trial_batch_says_what_is_wrong_and_how_long_training_takes(tmp_path):
    given = file_of(tmp_path, [(f"What is {n} + 1?", n + 1) for n in range(9)])
    run = choose("smoke", given | {"max_new_tokens": 16, "reward_profile": "short"}).open()
    found, time, *warnings = try_a_batch(run, ensure_prompts(run)[0])
    assert found.startswith("A sample batch: 0% right, 0% unsure, ")
    assert "so 4 steps like it would take" in time
    assert "cut off at 16 tokens" in warnings[0]
    assert "Raise max_new_tokens" in warnings[0]


def test_each_fault_of_a_first_batch_has_its_warning():
    healthy = {"truncated": 0.2, "unsure": 0.1, "no_signal": 0.5, "correct": 0.1}
    assert warnings_from(healthy, smoke()) == []
    for change, remedy in (({"unsure": 0.9}, "check"), ({"no_signal": 1}, "temperature"), ({"correct": 0}, "easier")):
        (warning,) = warnings_from(healthy | change, smoke())
        assert remedy in warning
    (warning,) = warnings_from(healthy | {"no_signal": 1, "correct": 1}, smoke())
    assert "little left to teach" in warning
