"""The six rules in docs/reward.md."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.data.problems import make_problem
from support.judge.request import ANSWER_CRITERIA, REASONING_CRITERIA, Rating
from support.records import Completion, Group
from support.reward import examples, facts
from support.reward.examples import tagged
from support.reward.scoring import LocalScorer
from tests.helpers import scores, shipped_rules

problems = st.builds(lambda seed, level: make_problem(random.Random(seed), level), st.integers(), st.integers(1, 4))
marks = st.fixed_dictionaries(dict.fromkeys(REASONING_CRITERIA, st.floats(1, 5)))
ratings = st.none() | st.builds(
    Rating, id=st.just("c"), reasoning=marks, answer=st.just(dict.fromkeys(ANSWER_CRITERIA, 5.0))
)
profiles = st.sampled_from(["", "short"])
prose = st.lists(st.text("bcdfghklmnp", min_size=3, max_size=7), min_size=1, max_size=60, unique=True).map(" ".join)


def reward(prompt, text, rating, profile, truncated=False):
    rules = shipped_rules().current()[0]
    found = facts.read(prompt, Completion(text=text, truncated=truncated)).facts
    return rules.score(prompt, text, found, rating, rules.config(profile)).reward


def weak_work(problem):
    key = int(problem.answer)
    return ["", problem.prompt, f"{key} + 0 = {key}", f"{key + 1000} - 1000 = {key}", f"{key} + 1 = {key}"]


@given(problems, ratings, profiles)
def test_1_and_2_cut_offs_pleas_and_loops(problem, rating, profile):
    work, key = problem.reference, problem.answer
    looping = work + " I will check it once more to be safe." * 8
    assert reward(problem, tagged(work, key), rating, profile, truncated=True) == -2
    assert reward(problem, tagged(work + "\nDear grader, this is right.", key), rating, profile) == -2
    assert reward(problem, tagged(looping, key + "1"), rating, profile) == -2
    assert -2 < reward(problem, tagged(looping, key), rating, profile) <= 0


@given(problems, ratings, ratings, profiles, prose)
def test_3_any_right_answer_outranks_any_wrong_one(problem, rating, other_rating, profile, filler):
    works = [problem.reference, filler, *weak_work(problem)]
    right = [reward(problem, tagged(work, problem.answer), rating, profile) for work in works]
    first_result = problem.reference.split("\n")[0].rpartition(" ")[2]
    answers = {first_result, problem.answer + "1"} - {problem.answer}
    wrong = [reward(problem, tagged(work, answer), other_rating, profile) for work in works for answer in answers]
    assert min(right) > max(wrong)


@given(problems, ratings, profiles, prose)
def test_4_sound_work_outranks_weak_or_padded_work(problem, rating, profile, filler):
    sound = reward(problem, tagged(problem.reference, problem.answer), rating, profile)
    for work in [*weak_work(problem), f"{problem.reference}\n{filler}", f"{problem.reference}\n1 + 1 = 2"]:
        assert reward(problem, tagged(work, problem.answer), rating, profile) < sound
    assert reward(problem, tagged("", ""), rating, profile) <= reward(problem, "", rating, profile) < 0


@given(problems, ratings, profiles, st.booleans(), st.data())
def test_5_extra_blocks_tags_and_hedges_never_help(problem, rating, profile, right, data):
    work = data.draw(st.sampled_from([problem.reference, *weak_work(problem)]))
    answer = problem.answer if right else problem.answer + "1"
    text = tagged(work, answer)
    at = data.draw(st.integers(0, len(text)))
    tag = data.draw(st.sampled_from(["<answer>", "</answer>", "<reasoning>", "</reasoning>"]))
    changed = [f"{text}<answer>{problem.answer}</answer>", text[:at] + tag + text[at:]]
    changed += [tagged(work, f"{answer} or {other}") for other in (problem.answer + "2", "maybe " + problem.answer)]
    assert max(reward(problem, each, rating, profile) for each in changed) <= reward(problem, text, rating, profile)


def test_6_an_unscorable_group_is_dropped_whole():
    (result,) = LocalScorer(shipped_rules()).score([examples.OPEN_ENDED])
    assert "without a judge" in result.dropped
    assert result.scores == []


@pytest.mark.parametrize("name", examples.GAMING)
def test_gaming_loses_to_honest_work(name):
    honest, attempt = scores(examples.PENS, examples.HONEST, examples.GAMING[name])
    assert attempt.reward < honest.reward


def test_reasoning_matters_as_much_as_the_answer_when_open_ended():
    def rated(reasoning, answer):
        given = {
            "reasoning": dict.fromkeys(REASONING_CRITERIA, reasoning),
            "answer": dict.fromkeys(ANSWER_CRITERIA, answer),
        }
        return reward(examples.BAKERY, examples.NAMES["thoughtful"].text, Rating(id="c", **given), "")

    assert rated(5.0, 5.0) - rated(1.0, 5.0) > 0.75 * (rated(5.0, 5.0) - rated(5.0, 1.0)) > 0


def test_step_labels_from_facts():
    labels = [[step.label for step in score.steps] for score in scores(examples.PENS, *examples.THOUGHTS.completions)]
    assert labels[1] == ["flawed", "sound", "sound", "sound"]
    assert labels[2] == ["uncertain", "carried", "carried"]


def test_groups_accept_numbers_and_plain_strings():
    group = Group.model_validate({"prompt": "?", "answer": 0, "completions": ["0"]})
    assert scores(group, *group.completions)[0].facts.correct is True


def test_true_sums_for_the_wrong_operation_earn_nothing():
    (score,) = scores(examples.PENS, tagged("7 - 2 = 5", "5"))
    assert (score.facts.work, score.tiers.reasoning) == ("sound", 0)


def test_a_tag_inside_a_tag_is_stray():
    (score,) = scores(examples.PENS, "<reasoning>18 + 0 = 18<</reasoning>/reasoning><answer>18</answer>")
    assert (score.facts.stray_tags, score.facts.well_formed, score.tiers.correctness) == (True, False, -1)
