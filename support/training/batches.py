"""Sample each step's batch, stream it through the scorer, and summarise it. Overlap and outages live here.

With a slow scorer, the next batch is sampled while this one is scored, so a batch is at most one
update old. The loss's importance weight corrects for that.
"""

import functools
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from support.errors import StopRun
from support.facts.layout import layout_of
from support.grpo import Batch
from support.model.loading import Policy
from support.model.network import Arrays
from support.model.sampling import Plan, sample
from support.records import Group, LoggedGroup, Prompt, Result, Rollout, Score, Tiers
from support.reward.scoring import Scorer
from support.run.checkpoints import Progress
from support.run.clock import Clock, wait_out
from support.settings import Settings

RECENT_STEPS = 5
DROP_WINDOW_GROUPS = 64
MAX_DROPPED_SHARE = 0.5

SAME_MARKS = 0.05
"""Mean marks closer than this are the same. A local judge's marks are not whole numbers."""
TIES_WINDOW_GROUPS, TIES_FEWEST_GROUPS, TIES_SHARE = 32, 4, 0.9


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def prompts_at(prompts: list[Prompt], step: int, size: int, seed: int) -> list[Prompt]:
    """A step's prompts, from a new shuffle each epoch. The step alone fixes them, so resuming needs no more."""
    places = (divmod(place, len(prompts)) for place in range(step * size, (step + 1) * size))
    return [prompts[_order(len(prompts), seed, epoch)[index]] for epoch, index in places]


def training_plan(policy: Policy, settings: Settings) -> Plan:
    chat = policy.chat
    return Plan(
        settings.generations, settings.max_prompt_tokens, settings.max_new_tokens, chat.stop_tokens, chat.prefix
    )


def roll_out(policy: Policy, adapters: Arrays, prompts: list[Prompt], step: int, settings: Settings) -> list[Rollout]:
    """A step's rollouts. The random key comes from the seed and the step; Tunix would use one key for all."""
    batch = prompts_at(prompts, step, settings.prompts_per_step, settings.seed)
    tokens = [policy.chat.ask(prompt) for prompt in batch]
    groups = sample(
        policy, adapters, tokens, training_plan(policy, settings), settings.temperature, (settings.seed, step)
    )
    rollouts = []
    for prompt, prompt_tokens, samples in zip(batch, tokens, groups, strict=True):
        distinct = {tuple(each.tokens): each for each in samples}
        read = {tokens: policy.chat.read(each) for tokens, each in distinct.items()}
        completions, spans = zip(*(read[tuple(each.tokens)] for each in samples), strict=True)
        rollouts.append(Rollout(Group.of(prompt, list(completions)), prompt_tokens, samples, list(spans)))
    return rollouts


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
        began, sampled = began + self.outage_seconds, sampled + self.outage_seconds
        phases = {"sample_seconds": sampled - began, "wait_seconds": scored - sampled, "update_seconds": now - scored}
        return (
            phases | {"seconds": now - began} | ({"outage_seconds": self.outage_seconds} if self.outage_seconds else {})
        )


def scored_only(rollouts: Sequence[Rollout], results: Sequence[Result], settings: Settings) -> Batch:
    """The groups that were scored. A dropped one is left out whole; Tunix would score it 0, and learn from that."""
    kept = [index for index, result in enumerate(results) if not result.dropped]
    return Batch([rollouts[index] for index in kept], [results[index].scores for index in kept], settings)


def _outage_in(results: Sequence[Result]) -> str | None:
    return next((result.dropped for result in results if result.outage), None)


def through_outage(
    results: list[Result], groups: Sequence[Group], scorer: Scorer, clock: Clock, say: Callable[[str], None]
) -> tuple[list[Result], float]:
    """These results or, if an outage dropped any, the groups' once it or the time is over; and the seconds waited."""
    if not _outage_in(results):
        return results, 0
    began = clock.now()
    return wait_out(results, _outage_in, functools.partial(scorer.score, groups), clock, say), clock.now() - began


def scored_batches(
    sample: Callable[[int], list[Rollout]],
    scorer: Scorer,
    start: Progress,
    total_steps: Callable[[], int],
    settings: Settings,
    clock: Clock,
    say: Callable[[str], None] = print,
) -> Iterator[StreamedBatch]:
    """One batch for each step after `start`, until the last step or until another would pass the clock's deadline.

    `sample` gives a 0-based step's rollouts under the current policy. In an outage the same batch is
    scored again until it can be, and `say` is told. Raises StopRun if too many groups are dropped.
    """
    durations, drops = deque[float](maxlen=RECENT_STEPS), deque[str | None](maxlen=DROP_WINDOW_GROUPS)
    # A thread for each pending batch, so that one slow verdict does not hold up the next batch's.
    background = ThreadPoolExecutor(1 + settings.overlaps)

    def submit(rollouts: list[Rollout]) -> tuple[list[Rollout], Future[list[Result]]]:
        return rollouts, background.submit(scorer.score, [rollout.group for rollout in rollouts])

    pending, step = deque(map(submit, start.pending)), start.step
    try:
        while step < total_steps() and clock.left() > statistics.median(durations or [0]):
            began = clock.now()
            while len(pending) <= settings.overlaps and step + len(pending) < total_steps():
                pending.append(submit(sample(step + len(pending))))
            sampled, (rollouts, scoring) = clock.now(), pending.popleft()
            groups, step = [rollout.group for rollout in rollouts], step + 1
            results, waited = through_outage(scoring.result(), groups, scorer, clock, say)
            if clock.left() <= 0 or _outage_in(results):
                break
            if waited:  # The next batch will have met it too.
                pending = deque(submit(later) for later, _ in pending)
            yield StreamedBatch(
                **vars(scored_only(rollouts, results, settings)),
                step=step,
                sampled=rollouts,
                results=results,
                ahead=[later for later, _ in pending],
                times=(began, sampled, clock.now()),
                outage_seconds=waited,
            )
            durations.append(clock.now() - began - waited)
            drops.extend(result.dropped for result in results)
            _check_drops(drops, min(DROP_WINDOW_GROUPS, total_steps() * settings.prompts_per_step))
        background.shutdown()
    finally:
        background.shutdown(wait=False, cancel_futures=True)  # An interrupt does not wait for the judge.


def _check_drops(drops: Sequence[str | None], window: int) -> None:
    reasons = list(filter(None, drops))
    if len(reasons) > MAX_DROPPED_SHARE * window:
        raise StopRun(
            f"{len(reasons)} of the last {len(drops)} groups could not be scored ({reasons[-1]}): "
            "put that right and run the same command to go on."
        )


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
