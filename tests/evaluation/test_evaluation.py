import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.data.generated import make_problem
from support.data.mix import Mix
from support.errors import UserError
from support.evaluation import heldout, wording
from support.evaluation.grading import LabelledSteps, calibrate_steps, grade
from support.evaluation.heldout import Item, follows_solution
from support.evaluation.statistics import length_controlled, paired
from support.facts.layout import tagged
from support.records import Completion, Prompt
from support.reward.examples import BAKERY, PENS
from support.reward.scoring import LocalScorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training.prompts import save_mix
from tests.helpers import SimulatedClock, shipped_rules, smoke
from tests.judge.judges import DOWN
from tests.stand_ins import gemini_reply


def test_the_paired_interval_covers_the_truth_and_never_collapses():
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        kinds = rng.choice(4, 60, p=[0.4, 0.15, 0.05, 0.4])
        found = paired(kinds >= 2, kinds % 2)
        covered.append(found.low <= 0.1 <= found.high)
    assert 0.93 <= np.mean(covered) <= 0.99
    assert paired([1] * 20, [1] * 20).low < 0


@given(st.integers(), st.integers(1, 4))
def test_a_generated_solution_is_sound_and_a_guess_is_not(seed, difficulty):
    problem = make_problem(random.Random(seed), difficulty)
    assert follows_solution(problem.reference, problem)
    assert not follows_solution(f"{problem.answer} + 0 = {problem.answer}", problem)
    assert not follows_solution(problem.reference + "\n2 + 2 = 5", problem)


@pytest.mark.parametrize(
    ("work", "sound"),
    [
        ("20 - 3 + 5 = 22", True),
        ("5 pens + 20 pens = 25 pens, and 25 - 3 = 22.", True),
        ("17 + 5 = 22", False),
        ("20 - 3 + 20 = 22", False),
    ],
)
def test_any_order_of_the_solutions_steps_is_sound(work, sound):
    assert follows_solution(work, Prompt(prompt="?", answer="22", reference="20 - 3 = 17\n17 + 5 = 22")) == sound


def evaluated(tmp_path, items, unanswered=0, **settings):
    run = RunFolder.open(smoke(run_dir=tmp_path, **settings))
    save_mix(run, Mix(train=[PENS], heldout=[item.prompt for item in items] + [PENS] * unanswered))
    (run.checkpoints / "5").mkdir(parents=True)
    return run, heldout.evaluate(run, run.saved_steps[-1], grade(run, items, Clock()))


def item(prompt, base, trained):
    return Item(prompt, Completion(text=base), Completion(text=trained))


def test_format_is_reported_apart_from_correctness(tmp_path):
    items = [
        item(PENS, "She has 18 pens.", tagged("7 + 2 = 18", "18")),
        item(PENS, "9", tagged("(7 + 2) * 2 = 18", "18")),
    ]
    _, evaluation = evaluated(tmp_path, items, unanswered=1)
    found = {name: (each["base"], each["trained"]) for name, each in evaluation["metrics"].items()}
    assert (found["correct"], found["well_formed"], found["correct_and_sound"][1]) == ((0.5, 1), (0, 1), 0.5)
    assert evaluation["unscored"] == {"not answered before the time limit": 1}
    assert evaluation["efficiency"] == 50 / (5 * 2 * 4) * 100_000
    assert json.loads((tmp_path / "evaluation.json").read_text()) == evaluation


def test_the_win_rate_is_judged_in_both_orders_and_failures_are_counted(tmp_path, server):
    server.mark = lambda candidate: 5 if "good" in candidate["answer"] else 2
    server.script.append(gemini_reply("", "SAFETY"))
    items = [item(BAKERY, *texts) for texts in (("a", "b"), ("bad", "good"), ("poor", "good"), ("so", "so so"))]
    _, evaluation = evaluated(tmp_path, items, eval_judge="gemini", judge_concurrency=1)
    assert (evaluation["metrics"]["win_rate"]["trained"], evaluation["metrics"]["win_rate"]["n"]) == (2.5 / 3, 3)
    assert sum(evaluation["unscored"].values()) == 1
    assert [[c["answer"] for c in r["task"]["candidates"]] for r in server.requests[1:3]] == [
        ["bad", "good"],
        ["good", "bad"],
    ]


def essays(count):
    """The trained model is the longer four times in five, and the better seven times in ten, at any length."""
    rng = random.Random(0)
    for index in range(count):
        lengths = sorted(rng.sample(range(20, 200), 2), reverse=index % 5 == 0)
        words = ("good", "poor") if index // 5 % 10 < 3 else ("poor", "good")
        yield item(
            BAKERY, *(tagged("Plan.", f"{word} {'x' * size}") for word, size in zip(words, lengths, strict=True))
        )


@pytest.mark.parametrize(
    ("mark", "raw", "fair", "verdict"),
    [
        (lambda each: 1 + len(each["answer"]) / 60, 0.8, 0.5, "The judge tells the models apart, but length may be"),
        (lambda each: 5 if "good" in each["answer"] else 2, 0.7, 0.7, "Training helped"),
    ],
    ids=["it likes length", "it likes quality"],
)
def test_the_length_controlled_win_rate_tells_longer_from_better(tmp_path, server, mark, raw, fair, verdict):
    server.mark = mark
    _, evaluation = evaluated(tmp_path, list(essays(100)), eval_judge="gemini", judge_requests_per_minute=1e9)
    assert evaluation["metrics"]["win_rate"]["trained"] == pytest.approx(raw)
    assert evaluation["metrics"]["length_controlled_win_rate"]["trained"] == pytest.approx(fair, abs=0.05)
    assert wording.conclusion(evaluation).startswith(verdict)


@pytest.mark.parametrize(("quality", "taste"), [(0, 0), (0, 3), (1, 0), (1, 3)])
def test_its_interval_covers_the_share_at_equal_length(quality, taste):
    rng, truth, covered = np.random.default_rng(0), np.tanh(quality / 2), []
    for _ in range(60):
        longer = rng.normal(0.4, 0.5, 200)
        wins = rng.logistic(size=200) < quality + taste * longer
        found = length_controlled(wins.astype(float), [500] * 200, 500 * np.exp(longer))
        covered.append(found.low <= truth <= found.high)
    assert np.mean(covered) >= 0.88


def test_a_model_that_is_always_longer_and_always_wins_is_not_shown_to_be_better():
    found = length_controlled([1] * 200, [100] * 200, range(200, 400))
    assert found.low < -0.8 < 0.8 < found.high


@pytest.mark.parametrize(("model", "is_said"), [("", True), ("gemini-3.5-flash-lite", True), ("gemini-helium", False)])
def test_it_says_when_the_judge_that_trained_also_grades(tmp_path, server, model, is_said):
    _, evaluation = evaluated(tmp_path, [item(BAKERY, "a", "b")], judge="gemini", eval_judge_model=model)
    assert ("also trained the model" in wording.headline(evaluation)) == is_said


def test_with_the_judge_down_it_ends_in_minutes_and_says_what_is_unscored(tmp_path, server):
    server.fault, clock = lambda: DOWN, SimulatedClock()
    unsure = item(Prompt(prompt="Which river?", answer="the river Nile"), "Egypt's long river", "Egypt's long river")
    items = [item(PENS, "9", "18"), *[unsure] * 3, *[item(BAKERY, "a", "b")] * 2]
    run = RunFolder.open(smoke(run_dir=tmp_path, judge="gemini"))
    save_mix(run, Mix(train=[PENS]))
    (run.checkpoints / "0").mkdir(parents=True)
    evaluation = heldout.summarise(run, 0, grade(run, items, clock), len(items))
    assert clock.now() < 300
    assert evaluation["metrics"]["correct"]["trained"] == 1 / 4
    assert evaluation["unscored"] == {
        "an unsure answer was not settled: Gemini answered 503": 3,
        "Gemini answered 503": 2,
    }


def test_a_right_answer_whose_work_turned_false_is_lost(tmp_path):
    sound, false = tagged("(7 + 2) * 2 = 18", "18"), tagged("7 + 2 = 18", "18")
    items = [item(PENS, sound, false), item(PENS, false, sound), item(PENS, sound, sound)]
    graded = grade(RunFolder.open(smoke(run_dir=tmp_path)), items, Clock())
    assert list(map(heldout.change_in, graded)) == [-0.5, 0.5, 0]


def test_step_labels_are_compared_up_to_the_first_error():
    steps = ["We add.", "So 7 + 2 = 10.", "Wait, it is 9. The answer is 9."]
    shares = calibrate_steps(
        LocalScorer(shipped_rules()), [LabelledSteps(question="7 + 2?", steps=steps, first_error=1, correct=True)]
    )
    assert {name: (share.value, share.n) for name, share in shares.items() if "correct" in name} == {
        "correct solutions: first errors labelled flawed": (1, 1),
        "correct solutions: good steps labelled flawed": (0, 1),
    }


def test_an_evaluation_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "evaluation.json").write_text(json.dumps({"format_version": heldout.FORMAT_VERSION + 1}))
    with pytest.raises(UserError, match="newer release"):
        heldout.read_evaluation(tmp_path)


@pytest.mark.parametrize("sign", ["*", "x", "×", "times"])
def test_units_do_not_hide_sound_work_whatever_the_sign(sign):
    problem = Prompt(prompt="6 packs of 3?", answer="18", reference="6 * 3 = 18")
    assert follows_solution(f"6 packs {sign} 3 marbles = 18 marbles", problem)
    assert not follows_solution(f"6 packs {sign} 3 marbles = 19 marbles", problem)
