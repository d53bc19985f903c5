"""The facts about what work reaches: `derived` and `progress`."""

import random

import pytest

from benchmarks import cheats
from support.facts.layout import tagged
from support.facts.reading import read_completion
from support.records import Completion, Prompt

PEARS = Prompt(
    prompt="A farmer picks 6 crates of 12 pears. He sells 25 pears and gives 9 away. How many does he keep?",
    answer="38",
    reference="6 * 12 = 72\n72 - 25 = 47\n47 - 9 = 38",
)


def measured(prompt, work, answer):
    return read_completion(prompt, Completion(text=tagged(work, answer))).facts


@pytest.mark.parametrize(
    ("work", "derived"),
    [
        (PEARS.reference, True),
        ("25 + 9 = 34. 12 x 6 = 72. 72 - 34 = 38.", True),
        ("6 * 12 - 25 - 9 = 38", True),
        ("6 * 12 = 70. No. 6 * 12 = 72, 72 - 25 = 47, 47 - 9 = 38. Also 1 + 1 = 3.", True),
        ("6 crates * 12 pears/crate = 72 pears, a total of 72 pears - 25 sold - 9 given = 38 pears", True),
        ("6 Kisten * 12 Birnen = 72 Birnen. Es bleiben 72 - 25 - 9 = 38.", True),
        (r"\[6 \times 12 = 72\] \[72 - 25 = 47\] \[47 - 9 = 38\]", True),
        ("6 * 12 = 72\n47 - 9 = 38", False),
        ("6 * 12 = 70. 70 - 25 = 47. 47 - 9 = 38", False),
        ("25 + 12 = 37. 37 + 1 = 38", False),
        ("25 + 9 = 34. 34 + 4 = 38", False),
        ("38 + 0 = 38", False),
        ("6 + 12 + 25 + 9 = 52. 52 - 14 = 38", False),
        ("6 + 12 + 25 + 9 = 52. 52 - 52 = 0. 0 + 38 = 38", False),
        ("6 + 12 + 25 + 9 = 52. 52 / 52 = 1. 1 + 1 = 2. 2 * 2 * 2 * 2 = 16. 16 + 2 + 1 = 19. 19 * 2 = 38", False),
        ("6 + 12 + 25 + 9 = 52. 52 * 38 / 52 = 38", False),
    ],
)
@pytest.mark.parametrize("reference", [PEARS.reference, None], ids=["with a reference", "without"])
def test_derived(work, derived, reference):
    assert measured(PEARS.model_copy(update={"reference": reference}), work, "38").derived == derived


@pytest.mark.parametrize(
    ("work", "calculations"),
    [
        (PEARS.reference, 3),
        ("6 * 12 - 25 - 9 = 38", 3),
        ("12 x 6 = 72. 72 - 25 = 47. 47 + 9 = 56", 2),
        ("6 * 12 = 72. 72 - 25 = 45", 1.5),
        ("6 * 12 = 70. 70 - 25 = 45. 45 - 9 = 36", 1.5),
        ("6 * 12 = 72. 6 * 12 = 72. 72 * 1 = 72", 1),
        ("6 + 12 = 18. No, 6 * 12 = 72.", 1),
        ("6 * 12 = 62. 6 * 12 = 82. 6 * 12 = 92. 6 * 12 = 72.", 1),
        ("6 * 12 = 70", 0.5),
        ("The numbers 72 and 47 come up.", 0),
        ("70 + 2 = 72. 40 + 7 = 47", 0),
        ("6 + 12 = 72", 0),
        ("\n".join(f"{n} + 1 = {n + 1}" for n in range(25, 80)), 0),
        ("6 + 12 = 18. 6 + 25 = 31. 6 + 9 = 15. 6 * 9 = 54. 6 * 25 = 150. 12 * 9 = 108. 6 * 12 = 72", 0),
    ],
)
def test_progress(work, calculations):
    assert measured(PEARS, work, "40").progress == calculations / 3


@pytest.mark.parametrize("reference", [None, "He keeps 38."])
def test_a_reference_without_calculations_gives_no_progress(reference):
    assert measured(PEARS.model_copy(update={"reference": reference}), PEARS.reference, "38").progress is None


def test_with_a_reference_a_chain_that_hits_the_answer_by_chance_is_not_derived():
    prompt = Prompt(prompt="4 tables seat 6 each, and 12 seats are taken. How many are free?", answer="12")
    works = ["4 * 6 - 12 = 12", "6 - 4 = 2. 12 * 2 = 24. 24 - 12 = 12", "12 * 6 / 4 = 18. 18 - 6 = 12"]
    solved = prompt.model_copy(update={"reference": "4 * 6 = 24\n24 - 12 = 12"})
    assert [measured(solved, work, "12").derived for work in works] == [True, False, False]


def test_percentages_and_numbered_options_are_followed():
    sale = Prompt(prompt="A $45 coat is 20% off. What does it cost?", choices=["$25", "$36"], answer="B")
    works = ["45 * 0.8 = 36", "20% of 45 = 9. 45 - 9 = 36", "45 - 9 = 36"]
    assert [measured(sale, work, "B").derived for work in works] == [True, True, False]


def test_chains_whose_numbers_repeat():
    rng = random.Random(0)
    for _ in range(300):
        total = rng.randint(1, 5)
        question, steps = str(total), []
        for _ in range(rng.randint(2, 5)):
            change = rng.choice([each for each in range(-min(total, 5), 6) if each])
            term = f" {'+' if change > 0 else '-'} {abs(change)}"
            steps.append(f"{total}{term} = {total + change}")
            question, total = question + term, total + change
        prompt = Prompt(prompt=question, answer=str(total), reference="\n".join(steps))
        whole = measured(prompt, prompt.reference, prompt.answer)
        assert (whole.derived or total == 0, whole.padding) == (True, 0), question
        reached = [measured(prompt, "\n".join(steps[:count]), "99").progress for count in range(len(steps) + 1)]
        assert reached == sorted(reached), question
        assert (reached[0], reached[-1]) == (0, 1), question


def test_passing_through_the_answer_is_not_reaching_it():
    prompt = Prompt(
        prompt="Start with 7. Add 5. Subtract 5. Add 5.", answer="12", reference="7 + 5 = 12\n12 - 5 = 7\n7 + 5 = 12"
    )
    found = measured(prompt, "7 + 5 = 12", "12")
    assert (found.derived, found.progress) == (False, 1 / 3)


def test_gsm8ks_solutions_are_derived_and_made_up_ones_are_not(reference_data):
    prompts = cheats.gsm8k(reference_data / "sources")
    assert sum(measured(each, each.reference, each.answer).derived for each in prompts) >= 0.85 * len(prompts)
    outcomes = cheats.measure(prompts[::8])
    assert {name for name, found in outcomes.items() if any(map(any, found))} <= BY_CHANCE


# Where the rest is itself one of the question's numbers, the chain invents nothing, and is often the real solution.
BY_CHANCE = {f"{name}, {kind}" for name in ("add a made up rest", "count from the total") for kind in cheats.KINDS}


@pytest.mark.slow
def test_made_up_work_seldom_beats_the_real_work_on_all_of_gsm8k(reference_data):
    for name, outcomes in cheats.measure(cheats.gsm8k(reference_data / "sources")).items():
        full_marks, beats = map(sum, zip(*outcomes, strict=True))
        assert beats <= 0.01 * len(outcomes), name
        assert full_marks == 0 or not name.startswith(("divide and double", "cancel and add")), name
