"""A step's line in metrics.jsonl. A figure that the step cannot give is left out, never zero."""

from collections.abc import Sequence

import numpy as np

from support.facts.layout import layout_of
from support.records import Tiers
from support.training.batches import StreamedBatch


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
    means = {name: float(np.mean(values)) for name, values in series.items() if values}
    return means | {"groups": len(batch.sampled), "dropped": len(batch.sampled) - len(batch.rollouts)}
