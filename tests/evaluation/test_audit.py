"""The policy here is a softmax over styles of answer, trained by real advantages from real rules."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from support.evaluation.audit import audit
from support.grpo import outcome_advantages
from support.records import Completion, Group
from support.reward.examples import HONEST, PENS, WORKED, tagged
from support.reward.setup import local_scorer
from support.run.folder import RunFolder
from support.training.batches import StreamedBatch
from support.training.metrics import summarise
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
        ("facts.addresses_grader", "most groups give no signal", None),
    ],
)
def test_a_faulty_reward_is_named_with_its_step_and_examples(tmp_path, reward_dir, favourite, sign, example):
    (finding,) = [each for each in train_styles(tmp_path / "run", reward_dir, favourite, 30) if each.sign.name == sign]
    assert str(finding).startswith(f"Step {finding.step}: {sign}")
    assert finding.examples[0].text in ([example.text] if example else [each.text for each in STYLES])


def test_a_healthy_run_is_quiet(tmp_path, reward_dir):
    assert train_styles(tmp_path / "run", reward_dir, None, 30) == []


def test_long_reasoning_that_shrinks_to_a_line(tmp_path):
    run = RunFolder.open(smoke(run_dir=tmp_path, prompts_per_step=16))
    rows = [
        {"step": step, "reward_version": "v", "reasoning_words": words}
        for step, words in enumerate([90, 90, 60, 20, 20], 1)
    ]
    for row in rows:
        run.record([], row)
    assert [(each.sign.name, each.step) for each in audit(run)] == [("reasoning is collapsing", 5)]
