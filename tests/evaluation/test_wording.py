from dataclasses import asdict

import pytest

from support.data.labels import baselines
from support.evaluation.heldout import measure, pass_at
from support.evaluation.statistics import paired
from support.evaluation.wording import conclusion
from support.facts.layout import tagged
from support.records import Completion, Prompt


def change(gained, lost, same=100):
    return asdict(paired([0] * gained + [1] * lost + [0.5] * same, [1] * gained + [0] * lost + [0.5] * same))


@pytest.mark.parametrize(
    ("metrics", "verdict"),
    [
        ({"correct": change(30, 5)}, "Training helped: correct answers went from 40.7% to 59.3% on 135"),
        ({"correct": change(5, 30)}, "Training made the model worse"),
        ({"correct": change(5, 7)}, "Training may have made the model worse"),
        ({"correct": change(7, 5)}, "Training made no clear difference"),
        ({"win_rate": change(5, 30)}, "Training made the model worse: the judge gave the trained model 40.7%"),
        ({"correct": change(5, 30), "win_rate": change(30, 5)}, "Training made the model better in one way and worse"),
        ({}, "Whether training helped is not known"),
    ],
)
def test_one_sentence_says_whether_training_helped(metrics, verdict):
    assert conclusion({"metrics": metrics}).startswith(verdict)


def test_the_warm_starts_gain_is_told_apart_from_grpos():
    base, warmed, trained = [1] * 2 + [0] * 8, [1] * 8 + [0] * 2, [1] * 7 + [0] * 3
    whole, since = ({"correct": asdict(paired(start, trained))} for start in (base, warmed))
    said = conclusion({"metrics": whole, "since_warm_start": since, "warm_start_steps": 5})
    assert said.endswith("Of that change, +60.0 points came from the warm start, and -10.0 from GRPO.")


@pytest.mark.parametrize(
    ("work", "sound", "unchecked"),
    [
        ("48 / 2 = 24\n48 + 24 = 72", 1, 0),
        ("I worked it out carefully, and checked it twice, so it is clearly right.", 0, 1),
        ("Half of April's sales, added to April's, gives the total for both months.", 0, 1),
        ("72 + 0 = 72", 0, 0),
        ("48 / 2 = 25\n48 + 24 = 72", 0, 0),
        ("", 0, 0),
    ],
)
def test_only_work_that_is_shown_to_be_sound_counts_as_sound(work, sound, unchecked):
    prompt = Prompt(prompt="Nat sold 48 clips in April, and half as many in May. How many in all?", answer="72")
    found = measure(prompt, Completion(text=tagged(work, "72")))
    assert (found["correct"], found["correct_and_sound"], found["correct_unchecked"]) == (1, sound, unchecked)


def test_baselines_are_what_guessing_would_get_right():
    train = [Prompt(prompt="?", answer=label) for label in ("bug", "bill", "bug", "sale", "spam", None)]
    asked = [Prompt(prompt="?", answer=label) for label in ("bug", "bill", "bill", "new", None)]
    assert baselines(train, asked) == {"chance": 3 / 16, "commonest": 1 / 4, "commonest_answer": "bug"}
    assert baselines(train, [Prompt(prompt="?", answer="A", choices=["yes", "no"])])["chance"] == 1 / 2
    assert baselines(train, asked[-1:]) == {}


def test_pass_at_k_is_the_chance_over_all_choices_of_k():
    assert [pass_at(k, 4, 1) for k in (1, 2, 4)] == [0.25, 0.5, 1]
    assert (pass_at(2, 4, 2), pass_at(4, 4, 0)) == (pytest.approx(5 / 6), 0)
