"""A step's batch: its prompts and shape, waiting for its scores, and the metrics and warnings read from it."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from support.facts.layout import layout_of
from support.grpo import Batch
from support.model.loading import Policy
from support.model.sampling import Plan
from support.records import Group, LoggedGroup, Result, Rollout, Score, Tiers
from support.reward.scoring import Scorer
from support.run.clock import Clock, wait_out
from support.settings import Settings

SAME_SCORE = 0.05
"""Judge scores closer than this are the same. A local judge's are not whole numbers."""
TIES_WINDOW_GROUPS = 32
TIES_FEWEST_GROUPS = 4
TIES_SHARE = 0.9
COLLAPSE_STEPS = 3
COLLAPSE_SHARE = 0.9

T = TypeVar("T")
Metrics = dict[str, Any]
"""A line of metrics.jsonl, or a part of one."""


@dataclass(frozen=True)
class StreamedBatch(Batch):
    """A batch, with what the logs and the next checkpoint need of it."""

    step: int
    """Counts from 1."""
    sampled: Sequence[Rollout]
    """Every group, dropped or not. `results` has one for each."""
    results: Sequence[Result]
    ahead: list[list[Rollout]]
    """Later batches that have been sampled already."""
    times: tuple[float, float, float]
    """When the step began, when its sampling ended, and when its scores were in."""
    outage_seconds: float = 0

    def logged(self) -> list[LoggedGroup]:
        pairs = zip(self.sampled, self.results, strict=True)
        return [LoggedGroup(**dict(rollout.group), **dict(result), step=self.step) for rollout, result in pairs]

    def seconds(self, now: float) -> dict[str, float]:
        """How long the step and each of its phases took, if its update has just ended. An outage is apart."""
        began, sampled, scored = self.times
        seconds = {
            "sample_seconds": sampled - began,
            "wait_seconds": scored - sampled - self.outage_seconds,
            "update_seconds": now - scored,
            "seconds": now - began - self.outage_seconds,
        }
        if self.outage_seconds:
            seconds["outage_seconds"] = self.outage_seconds
        return seconds


def prompts_at(prompts: Sequence[T], step: int, size: int, seed: int) -> list[T]:
    """A step's prompts, from a new shuffle each epoch. The step alone fixes them, so resuming needs no more."""
    places = (divmod(place, len(prompts)) for place in range(step * size, (step + 1) * size))
    return [prompts[_order(len(prompts), seed, epoch)[index]] for epoch, index in places]


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def training_plan(policy: Policy, settings: Settings) -> Plan:
    chat = policy.chat
    return Plan(
        settings.generations, settings.max_prompt_tokens, settings.max_new_tokens, chat.stop_tokens, chat.prefix
    )


def outage_in(results: Sequence[Result]) -> str | None:
    """Why groups were dropped, if that was an outage."""
    return next((result.dropped for result in results if result.outage), None)


def through_outage(
    results: list[Result],
    groups: Sequence[Group],
    scorer: Scorer,
    clock: Clock,
    say: Callable[[str], None],
    patience: float = math.inf,
) -> tuple[list[Result], float]:
    """These results or, if an outage dropped any, the groups' once it or the time is over; and the seconds waited."""
    if not outage_in(results):
        return results, 0
    began = clock.now()
    results = wait_out(results, outage_in, lambda: scorer.score(groups), clock, say, patience)
    return results, clock.now() - began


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
    ties = [tie for tie in map(_judge_ties, batch.rollouts, batch.scores) if tie is not None]
    series: dict[str, Sequence] = {
        "reward": [score.reward for score in scores],
        **{f"{tier}_tier": [getattr(score.tiers, tier) for score in scores] for tier in Tiers.model_fields},
        "well_formed": [each.well_formed for each in facts],
        "truncated": [each.truncated for each in facts],
        "loop": [each.loop for each in facts],
        "reasoning_words": [each.reasoning_words for each in facts],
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
        "judge_ties": ties,
        "same_answer": _gives_the_commonest_answer(batch.rollouts),
    }
    metrics = {name: float(np.mean(values)) for name, values in series.items() if values}
    metrics["groups"] = len(batch.sampled)
    metrics["dropped"] = len(batch.sampled) - len(batch.rollouts)
    if ties:
        metrics["judged_groups"] = len(ties)
    return metrics


def _gives_the_commonest_answer(rollouts: Sequence[Rollout]) -> list[bool]:
    """For each completion of a prompt with a gold answer. Empty unless those gold answers differ."""
    groups = [rollout.group for rollout in rollouts if rollout.group.answer]
    if len({group.answer for group in groups}) < 2:
        return []
    answers = [layout_of(each).answers[0].casefold() for group in groups for each in group.completions]
    ((commonest, _),) = Counter(answers).most_common(1)
    return [answer == commonest for answer in answers]


def _judge_ties(rollout: Rollout, scores: Sequence[Score]) -> bool | None:
    """Whether the judge gave all of a group the same score. None unless it had different completions to tell apart."""
    judged = [score.judge_score for score in scores if score.judge_score is not None]
    if not judged or len(set(rollout.group.completions)) < 2:
        return None
    return max(judged) - min(judged) < SAME_SCORE


def warnings_from(shares: Mapping[str, float], settings: Settings) -> list[str]:
    """What a first batch with these means says is wrong, each with the settings to change."""
    warnings = []
    if shares.get("truncated", 0) > 0.5:
        warnings.append(
            f"{shares['truncated']:.0%} of the first samples were cut off at {settings.max_new_tokens} tokens, so the "
            "model would mostly learn to write less. Raise max_new_tokens."
        )
    if shares.get("unsure", 0) > 0.5:
        warnings.append(
            f"{shares['unsure']:.0%} of the first answers could not be checked, and earn nothing, like wrong ones. "
            "If some are right, set a judge, add aliases, or mend or add a `check` in reward.py."
        )
    if shares.get("no_signal") == shares.get("correct") == 1:
        warnings.append("Every answer of the first batch was right, so GRPO has little left to teach on these prompts.")
    elif shares.get("no_signal") == 1:
        warnings.append(
            "No group of the first batch gave any signal, so it teaches nothing. Use prompts that the model sometimes "
            "gets right, raise generations or temperature, or set warm_start_steps. A loss_fn must use `logprobs`."
        )
    elif shares.get("correct") == 0:
        warnings.append(
            "No answer of the first batch was right. GRPO only strengthens what the model sometimes does, so it may "
            "learn the format alone. Use easier prompts or a larger model, or set warm_start_steps."
        )
    return warnings


def collapsed(metrics: Sequence[Mapping[str, Any]]) -> str | None:
    """A warning if the model gives one answer whatever it is asked, by the latest of these lines of metrics.jsonl."""
    latest = (row["same_answer"] for row in reversed(metrics) if "same_answer" in row)
    shares = list(itertools.islice(latest, COLLAPSE_STEPS))
    if len(shares) < COLLAPSE_STEPS or min(shares) < COLLAPSE_SHARE:
        return None
    return (
        f"The model has collapsed to one answer: in the last {COLLAPSE_STEPS} steps, {np.mean(shares):.0%} of a "
        "batch's answers were the same, though the gold answers differ. Groups that agree teach nothing, so it is "
        "unlikely to recover. Start again with warm_start_steps, or with a lower learning_rate."
    )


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
        f"The judge gave every completion the same scores in {ties} of the last {groups} groups, so it teaches "
        "nothing there. Try a stronger judge_model or a sharper rubric.md, and measure it with `calibrate`."
    )
