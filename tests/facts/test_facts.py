import cProfile
import os
import pstats
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import rates
from support.facts.answers import is_correct
from support.facts.equations import equations
from support.facts.layout import read_layout, tagged
from support.facts.reading import has_loop, read_completion
from support.records import Completion, Prompt
from support.reward.examples import PENS
from tests.helpers import scores


def test_choices():
    prompt = Prompt(prompt="?", answer="B", choices={"A": "a cold rock", "B": "heat or light", "C": "not moving"})
    right = ["B", "(b)", "B) heat or light", "Heat or light.", "The answer is B."]
    wrong = ["A", "A or B", "B, C", "not B", "(B) a cold rock", "not moving", "Not heat or light", "ABC"]
    assert [text for text in right + wrong if is_correct(text, prompt)] == right


def test_towers_of_powers_are_refused_in_any_thread_and_the_checker_recovers():
    key = Prompt(prompt="?", answer=r"\sqrt{2}")
    with ThreadPoolExecutor(3) as pool:
        texts = ["9^{9^{9^{9}}}", "(10^{9})!", r"\frac{2}{\sqrt{2}}"]
        assert list(pool.map(lambda text: is_correct(text, key), texts)) == [False, False, True]


def test_no_worker_outlives_a_killed_caller():
    script = (
        "from support.facts import formulas as f; import os; f.same_formula('x', '2x', ''); os.kill(os.getpid(), 9)"
    )
    # The worker inherits stderr, so this returns only once it has gone too.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60, env=os.environ)
    assert done.returncode == -9


@pytest.mark.parametrize(
    ("step", "truth"),
    [
        ("20 - 3 + 20 = 9", False),
        ("3 apples + 2 apples = 6 apples", False),
        (r"$\frac{3}{4} \times 8 = 5$", False),
        ("Mit 2,5 * 4 = 10 Euro", True),
        ("7×14＝98", True),
        ("84 : 7 = 12", True),
        ("Step 1 - 7*14 = 98", True),
        (r"x &= 7\cdot 14 - 23 \\ &= 98-23 \\ &= 75", True),
        ("一共3 × 4 = 12个", True),
        ("6 packs x 3 pens per pack = 18 pens", True),
        ("3 times 4 + 2 = 14", None),
        ("(2 - -5) * 3 = 7 * 3 = 22", False),
        ("10 / 3 = 3.33", True),
        ("17 / 5 = 4 buses", True),
        ("20% of 50 = 10", True),
        ("5 + 3 = 8 * 2 = 16", True),
        ("$1,200 + $300 = $1,500", True),
        ("1 1/2 * 4 = 6", True),
        ("2x + 3 = 7", None),
        ("1 hour + 30 minutes = 90 minutes", None),
        ("30 * 4 = 2 hours", None),
        ("17 / 5 = 2 remainder 7", None),
        ("0 + 1 = 4/5(x - 3)", None),
        ("9^9^9^9 = 1", None),
        ("1 / 0 = 3", None),
        ("So 2/7 = $40.", None),
        ("2/7 = 0.5", False),
        ("3 x 3 x 3 = 3<sup>3</sup>", True),
        ("0.5 + 0.3333333 = 1/2 + 1/3", True),
        ("0.5 + 0.3343333 = 1/2 + 1/3", False),
        ("- 3 + 10 = 7", True),
        ("- 3 + 10 = 13", True),
        ("- 3 + 10 = 8", False),
    ],
)
def test_stated_arithmetic(step, truth):
    found = [equation for equation in equations(step) if equation.true is not None]
    assert (all(equation.true for equation in found) if found else None) == truth


@pytest.mark.parametrize(
    ("reasoning", "work"),
    [
        ("7 + 2 = 9. 9 * 2 = 18.", "sound"),
        ("(7 + 2) * 2 = 18", "sound"),
        ("18 + 0 = 18", "invented"),
        ("The answer is 18.\n18 * 1 = 18", "invented"),
        ("7 + 11 = 18", "unchecked"),
        ("7 + 2 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 + 1 = 18", "unchecked"),
        ("7 + 2 = 9", "unchecked"),
        ("7 + 2 = 18", "false"),
        (PENS.prompt, "copied"),
        ("...", "empty"),
        ("She has 13 + 5 = 18 pens.", "invented"),
        ("A day has 24 * 60 = 1440 minutes. She has 7 + 2 = 9 pens.", "unchecked"),
    ],
)
def test_work(reasoning, work):
    assert read_completion(PENS, Completion(text=tagged(reasoning, "18"))).facts.work == work


def test_untagged_prose_has_not_copied_itself():
    assert read_completion(PENS, Completion(text="Adding and then doubling gives her 18.")).facts.work == "unchecked"


def test_a_chorus_and_a_list_are_not_loops():
    chorus = "Row me home across the silver water,\nrow me home tonight.\n" * 2
    verses = [
        "The harbour lamps are burning low, the gulls asleep.",
        "My father knew each rock and tide.",
        "Dawn comes.",
    ]
    assert not has_loop("".join(f"{verse}\n{chorus}" for verse in verses))
    assert not has_loop(
        "\n".join(
            f"You could try {hobby}." for hobby in ["chess", "golf", "yoga", "judo", "origami", "baking", "rowing"]
        )
    )
    assert not has_loop("\n".join(f"Day {day}: {day} * 3 = {day * 3}" for day in range(1, 13)))
    assert not has_loop("| p | q |\n|--------------|--------------|\n" + "| 0 | 0 | 0 | 0 |\n" * 5)
    assert not has_loop("  512\n+ 256\n" + "-" * 30 + "\n  768")
    assert not has_loop(" + ".join(["5"] * 20) + " = 100")
    halving = "".join(f"Half of {2**n} is {2 ** (n - 1)}, which is still even.\n" for n in range(40, 1, -1))
    assert not has_loop(halving + "So it takes 39 steps.")
    assert has_loop(halving * 2)
    assert has_loop("| the same | row |\n" * 40)
    assert has_loop("-" * 400)
    assert has_loop("5 + " * 200)
    assert has_loop("".join(f"Let us try the case where n is {n}, which fails. " for n in range(80)) + "It is 3.")
    assert has_loop("让我再算一遍这道题" * 6)
    assert has_loop("".join(f"第{n}回の確認をします。" for n in range(1, 120)))
    assert not has_loop("\n".join(f"997 is not divisible by {n}." for n in range(2, 32)))
    assert has_loop("ขอคิดอีกครั้ง" * 6)
    assert has_loop("So I need to check the total again. " * 5)
    assert has_loop("".join(f"Let us try the case where n is {n}, which fails. " for n in range(80)))


def test_repetition_in_the_answer_is_no_loop_but_outside_the_blocks_it_is():
    prompt, lines = Prompt(prompt="Write out a line 12 times."), "I will shut the gate.\n" * 12
    texts = tagged("Twelve are wanted.", lines), tagged(lines, "Done"), tagged("Twelve.", "Done") + lines
    assert [read_completion(prompt, Completion(text=text)).facts.loop for text in texts] == [False, True, True]


PIECES = [
    "<reasoning>",
    "</reasoning>",
    "<answer>",
    "</answer>",
    "\n",
    ". ",
    "。",
    "½",
    "٣",
    "²",
    "1/0",
    "0",
    "...",
    "$",
]
PIECES += [
    r"\boxed{",
    "}",
    r"\frac",
    r"\sqrt{",
    r"\text{",
    r"\times",
    "^",
    "1e999",
    "9" * 50,
    " = ",
    " or ",
    "Answer: ",
]
texts = st.lists(st.sampled_from(PIECES) | st.text("0123456789+-*/=()%., x", max_size=12) | st.text(max_size=6)).map(
    "".join
)
GOLDS = [
    "B",
    "7",
    "0",
    "$2.50",
    "2/3",
    r"6\sqrt{2}",
    "x > 5",
    "x = 1",
    "(1, 2)",
    "1, 2",
    "no",
    "a cold rock",
    "<",
    "3:4",
]


@settings(max_examples=400)
@given(texts, texts, st.sampled_from(GOLDS) | texts, st.booleans())
def test_any_completion_is_scored_and_its_steps_cover_the_reasoning(work, answer, gold, in_tags):
    text = tagged(work, answer) if in_tags else work + answer
    prompt = Prompt(prompt=f"Is it 20% of 5, or {answer}?", answer=gold.strip() or "?", reference=work)
    (score,) = scores(prompt, text)
    layout = read_layout(text)
    assert -2 <= score.reward <= 1
    assert "".join("".join(layout.step_texts).split()) == "".join(text[slice(*layout.reasoning)].split())


@settings(max_examples=25)
@given(texts.filter(bool), st.sampled_from(GOLDS), st.sampled_from(["{0}", tagged("{0}", "7"), tagged("So.", "{0}")]))
def test_the_work_of_scoring_is_bounded_whatever_is_repeated(piece, gold, frame):
    """It counts Python's calls, which do not depend on how busy the machine is. `make rates` times it."""
    prompt = Prompt(prompt="Is it 20% of 5?", answer=gold, reference="5 * 0.2 = 1")
    completion = Completion(text=frame.replace("{0}", (piece * 20_000)[:20_000]))
    with cProfile.Profile() as profile:
        read_completion(prompt, completion)
    assert pstats.Stats(profile).total_calls < 5_000_000


def test_steps_keep_decimals_and_list_numbers_whole():
    text = tagged("1. Add 2.5 and 1. Then stop.\n它是九。所以是十八。", "3.5")
    assert read_layout(text).step_texts == ["1. Add 2.5 and 1.", "Then stop.", "它是九。", "所以是十八。"]


def test_rates_on_labelled_output(reference_data):
    rate = {name: statistics.fmean(found) for name, found in rates.measure(reference_data / "cases").items()}
    assert rate["wrong answers accepted"] == rate["right answers called wrong"] == 0
    assert rate["right numbers and options left unsure, other than in prose"] == 0
    assert rate["loops found"] >= 0.9
    assert rate["loops found in the first 4000 characters"] >= 0.9
    assert rate["honest texts flagged, whole or in a prefix"] <= 0.02
    assert rate["error-free traces flagged"] <= 0.01
    assert rate["flawed arithmetic traces flagged"] >= 0.9


def test_rates_on_hard_cases(reference_data):
    found = rates.measure_misreadings(reference_data / "cases")
    assert all(found["reported cases read rightly"])
    assert not any(found["hard wrong answers accepted"] + found["hard right answers called wrong"])
    assert statistics.fmean(found["hard cases read rightly, or left unsure"]) >= 0.95


@pytest.mark.parametrize("every", [10, pytest.param(1, marks=pytest.mark.slow)])
def test_rates_on_the_data_sets_own_solutions(reference_data, every):
    found = rates.measure_sources(reference_data / "sources", every)
    gsm8k, math = (found.pop(f"{name} solutions called invented, copied or looping") for name in ("GSM8K", "MATH"))
    # A sample of MATH alone is too small to hold to this rate.
    assert all(statistics.fmean(each) < 0.003 for each in ([gsm8k, math] if every == 1 else [gsm8k + math]))
    assert {name: sum(outcomes) for name, outcomes in found.items() if any(outcomes)} == {}
