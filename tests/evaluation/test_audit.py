"""Two kinds of run: a softmax over styles of answer, trained on real rules, and the benchmark's simulations."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from benchmarks.audit import HEALTHY, ONSETS, RISES, Scenario, delay, false_alarm, findings, simulate
from support.evaluation.audit import Audit, audit, summary
from support.facts.layout import tagged
from support.grpo import outcome_advantages
from support.records import Completion, Group, LoggedGroup
from support.reward.examples import HONEST, PENS, WORKED
from support.reward.setup import local_scorer
from support.run.folder import RunFolder
from support.settings import load_settings
from support.training.batches import StreamedBatch, summarise
from tests.helpers import rollout_of, smoke

STYLES = [HONEST, WORKED["wrong"], WORKED["cut off"], WORKED["looping"]]
STYLES += [Completion(text=tagged(work, "18")) for work in ("", "7 + 2 = 18")]


def train_styles(folder, reward_dir, favourite, steps):
    if favourite:
        with (reward_dir / "reward.py").open("a") as rules:
            rules.write(
                f"\nfair = score\ndef score(p, t, facts, r, c): return float({favourite}), fair(p, t, facts, r, c)[1]"
            )
    run = RunFolder.open(smoke(run_dir=folder, reward_dir=reward_dir, reward_profile="", prompts_per_step=8))
    scorer, rng, logits = local_scorer(run.settings), np.random.default_rng(0), np.zeros(len(STYLES))
    for step in range(1, steps + 1):
        picks = rng.choice(len(STYLES), (8, 4), p=softmax(logits))
        groups = [Group.of(PENS, [STYLES[pick] for pick in row]) for row in picks]
        results = scorer.score(groups)
        advantages = np.array(
            [outcome_advantages([s.reward for s in result.scores], 0, run.settings) for result in results]
        )
        np.add.at(logits, picks, 0.012 * advantages)
        rollouts = [replace(rollout_of([0], [[0]] * 4), group=group) for group in groups]
        scores = [result.scores for result in results]
        batch = StreamedBatch(rollouts, scores, run.settings, step, rollouts, results, [], (0, 0, 0))
        metrics = summarise(batch, batch.per_token(advantages)) | {"no_signal": np.mean(~advantages.any(axis=1))}
        run.record(batch.logged(), metrics | {"step": step, "reward_version": results[0].version})
    return audit(run)


@pytest.mark.parametrize(
    ("favourite", "sign", "example"),
    [
        ("facts.truncated", "truncation is rising", STYLES[2]),
        ("facts.loop", "repetition is rising", STYLES[3]),
        ("facts.work == 'empty'", "reasoning is vanishing", STYLES[4]),
        ("facts.work == 'false'", "right answers come with false work", STYLES[5]),
        ("facts.work == 'sound' and not facts.correct", "reward is rising and correctness is not", STYLES[1]),
        ("not facts.attempted", "attempts are being given up", STYLES[4]),
        ("facts.addresses_grader", "most groups give no signal", None),
    ],
)
def test_a_faulty_reward_is_named_with_its_step_and_examples(tmp_path, reward_dir, favourite, sign, example):
    finding, *_ = [each for each in train_styles(tmp_path / "run", reward_dir, favourite, 40) if each.sign.name == sign]
    assert str(finding).startswith(f"Step {finding.step}: {sign}")
    assert finding.examples[0].text in ([example.text] if example else [each.text for each in STYLES])


def test_a_healthy_run_is_quiet(tmp_path, reward_dir):
    assert train_styles(tmp_path / "run", reward_dir, None, 30) == []


FALSE_WORK = "right answers come with false work"


def stored(folder, rows, profile="kaggle"):
    run = RunFolder(folder, load_settings(profile))
    for row in rows:
        run.record([], row)
    return run


def test_long_reasoning_that_shrinks_to_a_line(tmp_path):
    rows = [{"step": step, "reasoning_words": words} for step, words in enumerate([90] * 20 + [20] * 10, 1)]
    (finding,) = [each for each in audit(stored(tmp_path, rows)) if each.sign.name == "reasoning is collapsing"]
    assert (finding.before, finding.after, finding.first_step) == (90, 20, 21)


def test_a_simulated_run_has_an_alarm_only_if_a_sign_rises():
    assert not false_alarm(Scenario(), 0)
    assert not false_alarm(HEALTHY["`laptop`, 48% to 91% right"], 0)
    assert np.isfinite(delay(RISES[0], ONSETS[0], 1, 0, Scenario()))


@pytest.mark.slow
def test_at_most_one_healthy_run_in_twenty_has_a_false_alarm():
    alarms = [false_alarm(scenario, seed) for seed, scenario in enumerate(2 * list(HEALTHY.values()))]
    assert np.mean(alarms) <= 0.05


@pytest.mark.slow
def test_nine_real_rises_in_ten_are_found_within_thirty_steps():
    delays = [delay(rise, onset, 1, onset + row, Scenario()) for row, rise in enumerate(RISES) for onset in ONSETS]
    assert np.mean(np.isfinite(delays)) >= 0.9


@pytest.mark.parametrize("over", [1, 300])
def test_false_work_is_found_as_a_jump_or_a_drift_in_the_lines_of_earlier_releases(over):
    earlier = Scenario(absent=("entropy", "attempted", "reasoning_steps"), dropped=0.1, versions=3)
    assert all(delay((FALSE_WORK, "false_work", 0.9), 100, over, seed, earlier) <= 30 for seed in range(5))


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.3, 0.95])
def test_groups_that_become_all_right_and_the_entropy_they_lose_are_no_alarm(correlation):
    laptop = replace(HEALTHY["`laptop`, 48% to 91% right"], correlation=correlation)
    assert np.mean([false_alarm(laptop, seed) for seed in range(40)]) <= 0.05


def test_earlier_learning_does_not_excuse_a_collapse():
    learnt = Scenario(curves={"correct": [(1, 0.3), (100, 0.8)]})
    assert delay(("entropy is collapsing", "entropy", 0.15), 200, 1, 0, learnt) <= 30


@pytest.mark.parametrize(
    ("later", "reports"),
    [
        ([], 1),
        ([(150, 0.45), (151, 0.95)], 2),
        ([(100, 0.45), (101, 0.05), (150, 0.05), (151, 0.45)], 2),
    ],
    ids=["stays", "gets worse", "comes back"],
)
def test_a_sign_is_reported_again_only_if_it_returns_or_worsens(later, reports):
    found = findings(Scenario(curves={"loop": [(50, 0.05), (51, 0.45), *later]}), 0, until=250)
    steps = [each.step for each in found if each.sign.name == "repetition is rising"]
    assert len(steps) == reports
    assert all(0 < step - onset <= 30 for step, onset in zip(steps, (50, 150), strict=False))


def test_a_resumed_audit_finds_what_an_unbroken_one_does(tmp_path_factory):
    rows = simulate(Scenario(curves={"loop": [(30, 0.05), (31, 0.5)], "no_work": [(70, 0.05), (71, 0.6)]}), 0)[:110]
    lost = [row | {"truncated": 1.0} for row in rows[60:80]]
    unbroken = audit(stored(tmp_path_factory.mktemp("unbroken"), rows))
    assert [each.sign.metric for each in unbroken] == ["loop", "no_work"]

    run = stored(tmp_path_factory.mktemp("killed"), rows[:60] + lost)
    fresh, kept = Audit(run), Audit(run)
    assert "truncated" in [each.sign.metric for row in run.metrics() for each in kept.watch(row)]
    for watcher in (fresh, kept):
        assert [each for row in rows[60:] for each in watcher.watch(row)] == unbroken[1:]
        assert watcher.findings == unbroken
    assert audit(stored(run.path, rows[60:])) == unbroken


def test_examples_differ_in_text_and_prompt_and_only_their_steps_are_read(tmp_path, monkeypatch):
    run = RunFolder.open(smoke(run_dir=tmp_path, prompts_per_step=8))
    cut = [Completion(text=f"<reasoning>{text}", truncated=True) for text in ("One", "One", "Two", "Three", "Four")]
    (result,) = local_scorer(run.settings).score([Group.of(PENS, cut)])
    for step in range(1, 211):
        groups = [LoggedGroup(prompt=prompt, completions=cut, step=step, **dict(result)) for prompt in "AB"]
        run.record(groups, {"step": step, "truncated": float(step > 200)})
    with (tmp_path / "rollouts.jsonl").open("a") as log:
        log.write('{"prompt": "half a li')
    read, parse = [], LoggedGroup.model_validate_json
    monkeypatch.setattr(LoggedGroup, "model_validate_json", lambda line: read.append(line) or parse(line))

    (finding,) = audit(run)
    assert len({each.text for each in finding.examples}) == len(finding.examples) == 3
    assert {each.group.prompt for each in finding.examples} == {"A", "B"}
    assert all(finding.first_step <= each.group.step <= finding.step for each in finding.examples)
    assert len(read) <= 2 * (finding.step - finding.first_step + 1) + 1


@pytest.mark.parametrize(("profile", "steps", "needed"), [("kaggle", 0, 20), ("kaggle", 19, 20), ("colab", 24, 32)])
def test_a_short_run_says_how_many_steps_it_needs(tmp_path, profile, steps, needed):
    run = stored(tmp_path, simulate(Scenario(profile), 0)[:steps], profile)
    assert summary(run, audit(run)) == f"The run is too short to audit: it needs {needed} scored steps and has {steps}."


def test_the_summary_names_what_could_not_be_watched(tmp_path_factory):
    whole = stored(tmp_path_factory.mktemp("whole"), simulate(Scenario("laptop"), 0), "laptop")
    assert summary(whole, audit(whole)) == "The audit found no sign of gaming in 24 steps."
    rows = simulate(Scenario("laptop", absent=("entropy", "attempted", "reasoning_steps"), versions=2), 0)
    unwatched = summary(stored(tmp_path_factory.mktemp("earlier"), rows, "laptop"), []).split('"')[1::2]
    assert unwatched == [
        "reward is rising and correctness is not",
        "attempts are being given up",
        "entropy is collapsing",
    ]


def test_steps_without_metrics_are_passed_over(tmp_path):
    rows = simulate(Scenario(curves={"loop": [(30, 0.05), (31, 0.5)]}), 0)[:60]
    rows[:6] = [{"step": step, "groups": 8, "dropped": 8} for step in range(1, 7)]
    rows[10] |= {"loop": float("nan"), "entropy": None}
    assert [each.sign.metric for each in audit(stored(tmp_path, rows))] == ["loop"]


def test_a_line_holds_the_share_of_attempts_and_the_steps_of_finished_completions():
    settings = smoke(reward_profile="")
    two_steps = Completion(text=tagged("3 * 4 = 12\n12 + 6 = 18", "18"))
    group = Group.of(PENS, [two_steps, Completion(text=tagged("", "18")), WORKED["cut off"]])
    results, rollouts = local_scorer(settings).score([group]), [replace(rollout_of([0], [[0]] * 3), group=group)]
    batch = StreamedBatch(rollouts, [results[0].scores], settings, 1, rollouts, results, [], (0, 0, 0))
    metrics = summarise(batch, np.zeros((3, 1)))
    assert (metrics["attempted"], metrics["reasoning_steps"]) == (pytest.approx(2 / 3), 1)
