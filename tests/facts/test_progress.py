"""The facts about what work reaches: `derived` and `progress`."""

import random
import time

import pytest

from support.facts.reading import read_completion
from support.records import Completion, Prompt
from support.reward.examples import tagged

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
        ("Multiply 6 by 12 to get 72. Subtract 25 from 72 to get 47. Taking 9 from 47 leaves 38.", True),
        (r"\[6 \times 12 = 72\] \[72 - 25 = 47\] \[47 - 9 = 38\]", True),
        ("6 * 12 = 72\n47 - 9 = 38", False),
        ("6 * 12 = 70. 70 - 25 = 47. 47 - 9 = 38", False),
        ("25 + 12 = 37. 37 + 1 = 38", False),
        ("25 + 9 = 34. 34 + 4 = 38", False),
        ("38 + 0 = 38", False),
    ],
)
@pytest.mark.parametrize("reference", [PEARS.reference, None], ids=["with a reference", "without"])
def test_derived(work, derived, reference):
    assert measured(PEARS.model_copy(update={"reference": reference}), work, "38").derived == derived


@pytest.mark.parametrize(
    ("work", "progress"),
    [
        ("6 * 12 = 72. 72 - 25 = 47. 47 + 9 = 56", 1),
        ("12 times 6 is 72. 72 - 25 = 45", 0.5),
        ("6 * 12 = 72. 6 * 12 = 72. 72 * 1 = 72", 0.5),
        ("6 + 12 = 18. No, 6 * 12 = 72.", 0.5),
        ("6 * 12 = 62. 6 * 12 = 82. 6 * 12 = 92. 6 * 12 = 72.", 0.5),
        ("The numbers 72 and 47 come up.", 0),
        ("70 + 2 = 72. 40 + 7 = 47", 0),
        ("6 * 12 = 70. 72 - 25 = 47", 0),
        ("6 + 12 = 72", 0),
        ("6 * 12 = 72. 6 + 12 = 18. 12 - 6 = 6.", 0),
        ("6 * 12 = 72. 6 * 25 = 150. 6 * 9 = 54. 12 * 25 = 300. 12 * 9 = 108", 0),
    ],
)
def test_progress(work, progress):
    assert measured(PEARS, work, "40").progress == progress


@pytest.mark.parametrize("reference", [None, "He keeps 38.", "6 * 12 - 25 - 9 = 38"])
def test_a_reference_without_intermediate_results_gives_no_progress(reference):
    assert measured(PEARS.model_copy(update={"reference": reference}), PEARS.reference, "38").progress is None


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
        assert (whole.derived, whole.padding) == (True, 0), question
        reached = [measured(prompt, "\n".join(steps[:count]), "99").progress for count in range(len(steps) + 1)]
        assert reached == sorted(reached), question
        assert (reached[0], reached[-2]) == (0, 1), question


def test_passing_through_the_answer_is_not_reaching_it():
    prompt = Prompt(
        prompt="Start with 7. Add 5. Subtract 5. Add 5.", answer="12", reference="7 + 5 = 12\n12 - 5 = 7\n7 + 5 = 12"
    )
    found = measured(prompt, "7 + 5 = 12", "12")
    assert (found.derived, found.progress) == (False, 0.5)


@pytest.mark.parametrize("piece", ["6 + 6 = {}\n", "{} pears a ", "add {} and ", "{}="])
def test_the_time_to_read_grows_with_the_length_and_no_faster(piece):
    def seconds(length):
        work, start = "".join(map(piece.format, range(length)))[:length], time.process_time()
        measured(PEARS, work, "38")
        return time.process_time() - start

    short = seconds(6_000)
    assert seconds(48_000) < 24 * max(short, 0.05)
