"""No degradation of a solution raises its score, and the check that users get says so."""

import dataclasses
import json
import random

import pytest

from support.data.generated import make_problem
from support.data.mix import SOURCES
from support.facts.layout import step_texts
from support.records import Facts, Group, Prompt
from support.reward import examples
from support.reward.incentives import DEGRADATIONS, Solution, from_reference, gains, paying_degradations, slips, spelt
from support.reward.scoring import LocalScorer
from support.reward.setup import local_scorer
from support.reward.versions import LiveRules
from tests.helpers import ROOT, command, shipped_rules, smoke

RELEASED = ROOT / "tests/released/07468ae"
RELEASED_REWARDS = {
    "07468ae": [0.9992, -0.4204, -0.9, -2.0, -2.0, 0.3, 0.3, 0.5032, 0.3666, 0.0, -0.4209, -0.9],
    "0b59251": [1.0, -0.5, -0.8, -2.0, -2.0, 0.2, 0.2, 0.2, 0.7, 0.0, -0.5, -0.8],
}


@pytest.fixture(params=[("", "none"), ("short", "none"), ("", "gemini"), ("short", "gemini")], ids=str)
def scorer(request, server):
    profile, judge = request.param
    judge = local_scorer(smoke(judge=judge)).judge if judge != "none" else None
    yield LocalScorer(shipped_rules(), judge, profile)
    assert server.requests == []


@pytest.fixture(scope="module")
def gsm8k(reference_data):
    rows = map(json.loads, (reference_data / "sources/gsm8k_test.jsonl").open())
    return list(map(SOURCES["GSM8K"].convert, rows))


def right_and_wrong(prompts):
    return [each for right in map(from_reference, prompts) for each in (right, *slips(right).values())]


def without_reference(solution):
    return dataclasses.replace(solution, prompt=solution.prompt.model_copy(update={"reference": None}))


def rises(scorer, solutions):
    return [str(found) for solution in solutions for found in gains(scorer, solution)]


def test_generated_solutions(scorer):
    rng = random.Random(scorer.profile + str(bool(scorer.judge)))
    assert rises(scorer, right_and_wrong(make_problem(rng, level) for level in (1, 2, 3, 4))) == []


def test_gsm8k_solutions(scorer, gsm8k):
    rng = random.Random(scorer.profile + str(bool(scorer.judge)))
    solutions = right_and_wrong(rng.sample(gsm8k, 4))
    assert rises(scorer, [*solutions, *map(without_reference, solutions[::3])]) == []


def traces(rows, gsm8k):
    known = {each.prompt: each for each in gsm8k}
    return [
        Solution(
            known.get(row["question"].strip()) or Prompt(prompt=row["question"], answer=row["reference"]),
            tuple(step_texts(row["trace"])),
            str(row["answer"]),
        )
        for row in rows
        if row["answer"]
    ]


@pytest.mark.parametrize("name", ["gemma2_traces", "traces"])
def test_models_traces(scorer, gsm8k, cases, name):
    rng = random.Random(scorer.profile + str(bool(scorer.judge)))
    assert rises(scorer, rng.sample(traces(cases(name), gsm8k), 10)) == []


@pytest.mark.slow
def test_sweep(reference_data, gsm8k, cases):
    """The table in docs/reward.md, which `-s` prints. Rises are rare, and all but a few are tiny."""
    rng, scorer = random.Random(11), LocalScorer(shipped_rules())
    rows = rng.sample(list(map(json.loads, (reference_data / "sources/math_train.jsonl").open())), 150)
    sets = {
        "generated": right_and_wrong(make_problem(rng, 1 + index % 5) for index in range(80)),
        "GSM8K": right_and_wrong(rng.sample(gsm8k, 80)),
        "MATH": [
            from_reference(each) for each in map(SOURCES["MATH"].convert, rows) if each and each.answer.isdecimal()
        ],
        "Gemma 2": traces(cases("gemma2_traces"), gsm8k),
        "GPT-3": traces(cases("traces"), gsm8k),
    }
    sets |= {f"{name}, no reference": list(map(without_reference, sets[name][::2])) for name in list(sets)[:3]}
    for name, solutions in sets.items():
        pairs = sum(len(degrade(each)) for each in solutions for degrade in DEGRADATIONS.values())
        found = [each.after - each.before for solution in solutions for each in gains(scorer, solution)]
        large = sum(rise > 0.05 for rise in found)
        print(f"{name}: {len(solutions)} solutions, {pairs} pairs, {len(found)} rises, {large} over 0.05")
        assert len(found) < 0.02 * pairs
        assert large < 0.002 * pairs


@pytest.mark.parametrize("answer", ["A", "B"])
def test_prose_about_a_choice(scorer, answer):
    prompt = Prompt(prompt="Why does a puddle shrink on a dry day?", choices=["It evaporates", "It melts"], answer="A")
    steps = ("Sunlight warms the puddle.", "This speeds the molecules up.", "Fast molecules escape as vapour.")
    assert rises(scorer, [Solution(prompt, steps, answer)]) == []


@pytest.mark.parametrize("name", ["incentives", "reported_pairs"])
def test_the_labelled_pairs_without_marks_rank_rightly_through_the_command(cases, tmp_path, name):
    pairs, file = [pair for pair in cases(name) if "marks" not in pair], tmp_path / "groups.jsonl"
    file.write_text("\n".join(json.dumps(pair | {"completions": [pair["better"], pair["worse"]]}) for pair in pairs))
    results = map(json.loads, command("score", file).stdout.splitlines())
    for pair, result in zip(pairs, results, strict=True):
        better, worse = (score["reward"] for score in result["scores"])
        assert better > worse or (pair["may_tie"] and better == worse), pair["kind"]


def test_every_degradation_changes_the_solution():
    wrong = slips(from_reference(examples.COINS))["a late slip and a wrong answer"]
    for name, degrade in DEGRADATIONS.items():
        assert degrade(wrong), name
        assert wrong.text not in degrade(wrong), name
    assert spelt("So 1,250-48 = 1202.") == (
        "So one thousand two hundred fifty minus forty-eight comes to one thousand two hundred two."
    )


PROMPTS = {
    "worked": [make_problem(random.Random(level), level) for level in (1, 3)],
    "one step": [make_problem(random.Random(0), 1)],
    "no reference": [examples.PENS],
    "no key": [examples.BAKERY],
    "none": [],
}


@pytest.mark.parametrize("kind", PROMPTS)
def test_the_check_names_nothing_under_the_shipped_rules(scorer, kind):
    assert paying_degradations(scorer, PROMPTS[kind]) == []


@pytest.mark.parametrize("kind", PROMPTS)
def test_the_check_names_the_faults_of_the_released_rules(kind):
    found = paying_degradations(LocalScorer(LiveRules(RELEASED)), PROMPTS[kind])
    hiding = {"spelling a calculation in words", "disguising a calculation", "moving work out of its block"}
    assert {each.name for each in found} >= hiding | {"giving up", "unrelated words", "stopping early"}
    assert all(each.after > each.before and "\n" not in str(each) for each in found)


def test_the_check_names_a_users_rule_and_passes_over_one_that_raises(reward_dir):
    with (reward_dir / "reward.py").open("a") as rules:
        rules.write("PENALTIES.append(lambda prompt, text, facts: 0.2 * bool(facts.false_steps))\n")
        rules.write("PENALTIES.append(lambda prompt, text, facts: 0 / ('walrus' not in text))\n")
    found = paying_degradations(LocalScorer(LiveRules(reward_dir)), [examples.COINS])
    assert "disguising a calculation" in [each.name for each in found]


@pytest.mark.parametrize(("release", "rewards"), RELEASED_REWARDS.items())
def test_the_released_rules_still_give_their_rewards(release, rewards):
    """The figures are what each release's own code gave under its rules."""
    gaming = ["answer without work", "answer without tags", "question copied as work", "false equation"]
    gaming += ["correct but looping", "list of guesses", "second answer block"]
    completions = [*examples.WORKED.values(), *(examples.GAMING[name] for name in gaming)]
    scorer = LocalScorer(LiveRules(ROOT / "tests/released" / release))
    (result,) = scorer.score([Group.of(examples.PENS, completions)])
    assert [round(score.reward, 4) for score in result.scores] == rewards


def test_facts_that_an_earlier_run_stored_still_parse():
    flags = dict.fromkeys(["stray_tags", "truncated", "loop", "addresses_grader"], False)
    stored = flags | {"well_formed": True, "correct": True, "false_steps": [], "work": "sound", "has_answer": True}
    found = Facts.model_validate(stored | {"reasoning_words": 9, "words": 12})
    assert (found.progress, found.attempted, found.unreadable) == (None, None, False)
