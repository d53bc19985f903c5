"""A step's line in metrics.jsonl. A figure that the step cannot give is left out, never zero."""

from collections.abc import Sequence

import numpy as np

from support.grpo import group_accuracy, outcome_advantages
from support.records import Result, Tiers
from support.settings import Settings
from support.training.learner import Lesson
from support.training.rollouts import Rollout


def summarise(
    rollouts: Sequence[Rollout], results: Sequence[Result], lessons: Sequence[Lesson], settings: Settings
) -> dict[str, float]:
    scored = [result for result in results if not result.dropped]
    scores = [score for result in scored for score in result.scores]
    facts = [score.facts for score in scores]
    outcomes = [
        outcome_advantages([score.reward for score in result.scores], group_accuracy(result.scores), settings)
        for result in scored
    ]
    changed = [
        np.abs(tokens - outcome) > 1e-6
        for lesson, group in zip(lessons, outcomes, strict=True)
        for tokens, outcome in zip(lesson.advantages, group, strict=True)
    ]
    series: dict[str, Sequence] = {
        "reward": [score.reward for score in scores],
        **{f"{tier}_tier": [getattr(score.tiers, tier) for score in scores] for tier in Tiers.model_fields},
        **{
            name: [getattr(each, name) for each in facts]
            for name in ("well_formed", "truncated", "loop", "reasoning_words")
        },
        "no_work": [each.work in ("empty", "copied") for each in facts],
        "false_work": [each.work in ("false", "invented") for each in facts if each.correct],
        "correct": [each.correct for each in facts if each.correct is not None],
        "tokens": [len(tokens) for tokens in changed],
        "entropy": [each.entropy for rollout in rollouts for each in rollout.samples if each.entropy is not None],
        "distinct": [len(set(rollout.group.completions)) / len(rollout.samples) for rollout in rollouts],
        "credit_changed": np.concatenate([[], *changed]).tolist(),
        "no_signal": [not lesson.has_signal for lesson in lessons],
    }
    means = {name: float(np.mean(values)) for name, values in series.items() if values}
    return means | {"groups": len(results), "dropped": len(results) - len(scored)}
