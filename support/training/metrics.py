"""A step's line in metrics.jsonl. A figure that the step cannot give is left out, never zero."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from support.facts.layout import layout_of
from support.records import Rollout, Score, Tiers
from support.training.batches import StreamedBatch

SAME_MARKS = 0.05
"""Mean marks closer than this are the same. A local judge's marks are not whole numbers."""
TIES_WINDOW_GROUPS, TIES_FEWEST_GROUPS, TIES_SHARE = 32, 4, 0.9


def summarise(batch: StreamedBatch, advantages: np.ndarray) -> dict[str, float]:
    """The batch's means. `advantages` is [all scored completions, max_new_tokens], as the update used them."""
    scores = [score for group in batch.scores for score in group]
    lengths = [len(sample.tokens) for rollout in batch.rollouts for sample in rollout.samples]
    facts = [score.facts for score in scores]
    completions = [each for rollout in batch.rollouts for each in rollout.group.completions]
    # With cut-offs and loops among them, learning to stop would look like reasoning in fewer steps.
    finished = [
        completion for completion, each in zip(completions, facts, strict=True) if not (each.truncated or each.loop)
    ]
    # A completion's last token always has the advantage of its outcome.
    changed = [np.abs(row[:n] - row[n - 1]) > 1e-6 for row, n in zip(advantages, lengths, strict=True)]
    series: dict[str, Sequence] = {
        "reward": [score.reward for score in scores],
        **{f"{tier}_tier": [getattr(score.tiers, tier) for score in scores] for tier in Tiers.model_fields},
        **{
            name: [getattr(each, name) for each in facts]
            for name in ("well_formed", "truncated", "loop", "reasoning_words")
        },
        "no_work": [each.work in ("empty", "copied") for each in facts],
        "attempted": [bool(each.attempted and each.answered) for each in facts if each.attempted is not None],
        "reasoning_steps": [len(layout_of(each).steps) for each in finished],
        "false_work": [each.right_by_false_work for each in facts if each.correct],
        "correct": [each.correct for each in facts if each.correct is not None],
        "unsure": [each.unsure for each in facts if each.correct is not None],
        "tokens": lengths,
        "entropy": [each.entropy for rollout in batch.sampled for each in rollout.samples if each.entropy is not None],
        "distinct": [len(set(rollout.group.completions)) / len(rollout.samples) for rollout in batch.sampled],
        "credit_changed": np.concatenate([[], *changed]).tolist(),
    }
    judged = [ties for ties in map(_judge_ties, batch.rollouts, batch.scores) if ties is not None]
    series["judge_ties"] = judged
    means = {name: float(np.mean(values)) for name, values in series.items() if values}
    counts = {"groups": len(batch.sampled), "dropped": len(batch.sampled) - len(batch.rollouts)}
    return means | counts | ({"judged_groups": len(judged)} if judged else {})


def _judge_ties(rollout: Rollout, scores: Sequence[Score]) -> bool | None:
    """Whether the judge gave all of a group the same marks. None unless it had different completions to tell apart."""
    marks = [score.judge_score for score in scores if score.judge_score is not None]
    if not marks or len(set(rollout.group.completions)) < 2:
        return None
    return max(marks) - min(marks) < SAME_MARKS


def tied_judge(metrics: Sequence[Mapping[str, Any]]) -> str | None:
    """A warning if the judge has stopped telling completions apart, by the latest of these lines of metrics.jsonl."""
    groups = ties = 0
    for row in reversed(metrics):
        groups += row.get("judged_groups", 0)
        ties += round(row.get("judge_ties", 0) * row.get("judged_groups", 0))
        if groups >= TIES_WINDOW_GROUPS:
            break
    if groups < TIES_FEWEST_GROUPS or ties < TIES_SHARE * groups:
        return None
    return (
        f"The judge gave every completion the same marks in {ties} of the last {groups} groups, so it teaches "
        "nothing there. Try a stronger judge_model or a sharper rubric.md, and measure it with `calibrate`."
    )
