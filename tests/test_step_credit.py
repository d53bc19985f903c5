"""From texts to advantages, through the real scorer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.facts.layout import tagged
from support.facts.reading import read_completion
from support.grpo import step_advantages, token_advantages
from support.judge.request import Rating
from support.records import Completion, Group, Prompt
from support.reward.setup import local_scorer
from support.reward.verdicts import step_verdicts
from support.sections import TrainingSettings
from support.settings import load_settings
from tests.helpers import scores

LINES = ["Ann finds 3 pens. 5 + 3 = 8", "Ann loses 6 pens. 8 - 6 = 2", "Ann buys 7 pens. 2 + 7 = 9"]
SEVERAL_ROUTES = Prompt(
    prompt="Ann starts with 5 pens. Ann finds 3 pens. Ann loses 6 pens. Ann buys 7 pens. How many has she?",
    answer="9",
    reference="\n".join(LINES),
)
STORY = SEVERAL_ROUTES.model_copy(update={"extra": {"single_route": True}})
STEP, OUTCOME = TrainingSettings(credit="step"), TrainingSettings()


def solution(*lines, answer="9"):
    return tagged("\n".join(lines), answer)


RIGHT = solution(*LINES)
SLIP = solution(LINES[0], "Ann loses 6 pens. 8 - 6 = 3", "Ann buys 7 pens. 3 + 7 = 10", answer="10")
HIDDEN = solution(LINES[0], "Ann loses 6 pens, which leaves three.", "Ann buys 7 pens. 3 + 7 = 10", answer="10")
STOPS_EARLY = solution(LINES[0], answer="8")
WRONG_START = solution("Ann finds 3 pens. 5 - 3 = 2", answer="2")
OTHER_ROUTE = solution("3 + 7 = 10", "5 + 10 = 15", "15 - 6 = 9")
CUT_OFF = Completion(text="<reasoning>" + "\n".join(LINES)[:-12], truncated=True)


def credited(completions, scored, settings=STEP):
    """An advantage for each character, and one for the stop token."""
    texts = [getattr(each, "text", each) for each in completions]
    spans = [[(at, at + 1) for at in range(len(text))] + [(len(text), len(text))] for text in texts]
    return token_advantages(texts, spans, scored, settings)


def at(text, part, advantages):
    (value,) = set(advantages[text.index(part) : text.index(part) + len(part)].round(9))
    return value


@pytest.mark.parametrize(
    ("completion", "on_one_route", "on_several"),
    [
        (RIGHT, None, None),
        (solution("First, the gain.", "3 + 5 = 8", "8 - 6 + 7 = 9", "So it is 9."), None, None),
        (SLIP, 1, 3),
        (HIDDEN, 1, 5),
        (STOPS_EARLY, 1, 2),
        (solution(LINES[0]), 1, None),
        (WRONG_START, 0, 2),
        (OTHER_ROUTE, 0, None),
        (solution(*LINES, "9 + 1 = 10", answer="10"), 3, 7),
        (solution(*LINES, answer="8"), 3, 6),
        (solution("5 + 3 = 9", "No, 5 + 3 = 8", "8 - 6 = 2", "2 + 7 = 9"), 0, None),
        (RIGHT.removeprefix("<reasoning>"), 0, 0),
        (RIGHT.removesuffix("</answer>"), 3, 6),
        (CUT_OFF, 2, 5),
        ("", 0, 0),
    ],
)
def test_the_first_error(completion, on_one_route, on_several):
    (one,), (several,) = scores(STORY, completion), scores(SEVERAL_ROUTES, completion)
    assert (one.first_error, several.first_error) == (on_one_route, on_several)
    assert (one.steps_checked, several.steps_checked) == (True, False)


def test_the_table():
    wanted = [[-1, 0, 0, 0], [1 / 3, -1, 0, 0], [1 / 3, -1, 0, 0], [1 / 3, 2, 0, 0]]
    np.testing.assert_allclose(step_advantages([0, 1, 1, 2], 4), wanted)


@given(st.lists(st.none() | st.integers(0, 4), min_size=2, max_size=8))
def test_each_move_is_centred_and_nothing_counts_after_an_error(errors):
    found = step_advantages(errors, 5)
    np.testing.assert_allclose(found.sum(axis=0), 0, atol=1e-9)
    assert not any(row[error + 1 :].any() for row, error in zip(found, errors, strict=True) if error is not None)


def test_on_one_move_it_is_max_rl():
    np.testing.assert_allclose(step_advantages([None, 0, 0, 0], 1).ravel(), [3, -1, -1, -1])


def test_a_slip_a_hidden_step_and_stopping_early_are_blamed_alike():
    group = [RIGHT, SLIP, HIDDEN, STOPS_EARLY, WRONG_START]
    right, slip, hidden, early, wrong = credited(group, scores(STORY, *group))
    assert at(RIGHT, "<reasoning>" + LINES[0], right) == at(SLIP, LINES[0], slip) == 0.25
    assert at(RIGHT, "\n" + LINES[1], right) == 3
    assert at(SLIP, "8 - 6 = 3", slip) == at(HIDDEN, "leaves three", hidden) == early[-1] == wrong[0] == -1
    assert at(SLIP, "3 + 7 = 10</reasoning>", slip) == 0


def test_a_group_that_is_all_wrong_has_signal():
    slip, wrong = credited([SLIP, WRONG_START], scores(STORY, SLIP, WRONG_START))
    assert (at(SLIP, LINES[0], slip), wrong[0]) == (1, -1)


def test_where_only_arithmetic_checks_the_steps_hiding_a_slip_never_pays():
    group = [RIGHT, OTHER_ROUTE, SLIP, HIDDEN]
    right, other, slip, hidden = credited(group, scores(SEVERAL_ROUTES, *group))
    assert right.min() == other.min() > 0
    assert hidden.max() <= at(SLIP, "8 - 6 = 3", slip) < 0 == at(SLIP, "3 + 7 = 10", slip)


def test_a_slip_does_not_shield_a_loop():
    looping = solution("1 + 1 = 3", *["Ann has some pens here, I think."] * 12, answer="3")
    _, found = credited([RIGHT, looping], scores(SEVERAL_ROUTES, RIGHT, looping))
    assert found.max() < 0


@pytest.mark.parametrize(
    ("text", "verdict", "checked"), [(RIGHT, -1, True), (HIDDEN, 2, True), (HIDDEN, -1, False), (CUT_OFF, -1, False)]
)
def test_a_judge_vouches_only_for_what_it_has_explained(text, verdict, checked):
    reading = read_completion(SEVERAL_ROUTES, Completion.model_validate(text))
    rating = Rating(id="c1", reasoning={}, first_error=verdict)
    assert step_verdicts(SEVERAL_ROUTES, reading, rating)["steps_checked"] == checked


@pytest.mark.parametrize(("cell", "wanted"), [("Yes", True), (1, True), ("TRUE", True), ("false", False), ("", False)])
def test_a_single_route_is_read_as_a_spreadsheet_has_it(cell, wanted):
    assert Prompt(prompt="?", extra={"Single_Route": cell}).has_single_route == wanted


def test_the_reward_ranks_the_flawless():
    chatty = RIGHT + " I hope that helps!"
    plain, longer = credited([RIGHT, chatty], scores(STORY, RIGHT, chatty))
    assert plain.min() > 0 > longer.max()


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        ("PENALTIES.append(lambda prompt, text, facts: 0.3 * ('Well' in text))", RIGHT),
        ("PENALTIES.append(lambda prompt, text, facts: 0.3 * ('Well' in text))", SLIP),
        (
            "own = score\ndef score(p, t, *a):\n r, tiers = own(p, t, *a)\n return -2 if 'Well' in t else r, tiers",
            RIGHT,
        ),
    ],
)
def test_a_users_own_rules_act(reward_dir, edit, text):
    with (reward_dir / "reward.py").open("a") as file:
        file.write(f"\n{edit}\n")
    group = [text, text.replace("Ann finds", "Well, Ann finds"), WRONG_START]
    (result,) = local_scorer(load_settings("laptop", {"reward_dir": str(reward_dir)})).score([Group.of(STORY, group)])
    plain, penalised, _ = credited(group, result.scores)
    assert penalised[0] < plain[0] - 0.1 and penalised[-1] < plain[-1] - 0.1


@pytest.mark.parametrize("settings", [OUTCOME, TrainingSettings(credit="thought"), TrainingSettings(algorithm="grpo")])
@pytest.mark.parametrize("others", [[STOPS_EARLY, WRONG_START], [STOPS_EARLY, RIGHT]])
def test_a_cut_off_loses_only_its_end_to_one_that_stops_early(settings, others):
    group = [CUT_OFF, *others]
    cut_off, early, _ = credited(group, scores(STORY, *group), settings)
    assert at(CUT_OFF.text, "\nAnn loses", cut_off) == pytest.approx(early[-1])
    assert cut_off[-1] < min(early[-1], 0)


def test_a_cut_off_never_ranks_with_a_right_answer():
    cut_off, right = credited([CUT_OFF, RIGHT], scores(STORY, CUT_OFF, RIGHT), OUTCOME)
    assert cut_off.max() < 0 < right.min()


@pytest.mark.parametrize(
    ("reference", "is_checked"),
    [(f"{LINES[0]}\n{LINES[1]}, and 7 more make 9.", False), ("\n".join([*LINES, "In all, 5 + 3 - 6 + 7 = 9"]), True)],
    ids=["it hides its last step", "it ends in a recap"],
)
def test_full_work_is_not_blamed_for_a_loose_reference(reference, is_checked):
    (score,) = scores(STORY.model_copy(update={"reference": reference}), RIGHT)
    assert (score.first_error, score.steps_checked) == (None, is_checked)
