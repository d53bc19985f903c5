"""Reasoning Gym is an optional extra, which `make proofs` installs."""

import importlib.util

import pytest

from support.data.generated import gym_prompts
from support.data.mix import build_mix
from support.errors import UserError
from support.facts.layout import tagged
from support.records import Prompt
from tests.helpers import scores, smoke


def right(prompt, *answers):
    stored = Prompt.model_validate_json(prompt.model_dump_json(exclude_none=True))
    return [score.facts.correct for score in scores(stored, *(tagged("I see.", answer) for answer in answers))]


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"show-your-work\[gym\]"):
        gym_prompts("gym:countdown", 1)


@pytest.mark.slow
def test_tasks_are_mixed_by_name_and_checked_by_their_own_scorers():
    mix = build_mix(smoke(prompts_file="gym:countdown, word_sorting,chain_sum"), lambda _: 1)
    assert (len(mix.train), len(mix.heldout)) == (16, 4)
    assert {each.domain for each in mix.train} == {"countdown", "word_sorting", "chain_sum"}
    for prompt in mix.train:
        assert right(prompt, prompt.answer, "", prompt.answer + " or 3") == [True, False, False]
    (puzzle,) = gym_prompts("gym:countdown", 1)
    assert right(puzzle, f"-(-({puzzle.answer}))", str(puzzle.extra["metadata"]["target"])) == [True, False]
    with pytest.raises(UserError, match="Did you mean 'countdown'"):
        gym_prompts("gym:count_down", 1)


@pytest.mark.slow
def test_every_task_takes_its_own_answer_and_refuses_nonsense():
    from reasoning_gym.factory import DATASETS

    for prompt in gym_prompts("gym:" + ",".join(sorted(DATASETS.keys() - {"composite"})), 2 * len(DATASETS)):
        assert right(prompt, prompt.answer or "", "banana") == [prompt.answer is not None, False], prompt.domain


@pytest.mark.slow
def test_an_answer_that_a_scorer_evaluates_cannot_write_a_file_or_hang(tmp_path):
    (puzzle,), file = gym_prompts("gym:countdown", 1), tmp_path / "written"
    answers = f"open({str(file)!r}, 'w')", f"__import__('os').system('touch {file}')", "9**9**9", puzzle.answer
    assert (right(puzzle, *answers), file.exists()) == ([False, False, False, True], False)
