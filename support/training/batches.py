"""The stream of scored batches. Overlap, outages, deadlines and timing live here, so that the loop has none.

With a slow scorer, the next batch is sampled while this one is scored, so a batch is at most one
update old. The loss's importance weight corrects for that.
"""

import functools
import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from support.errors import StopRun
from support.grpo import Batch
from support.records import Group, LoggedGroup, Result, Rollout
from support.reward.scoring import Scorer
from support.run.checkpoints import Progress
from support.run.clock import Clock
from support.run.outage import wait_out
from support.settings import Settings

RECENT_STEPS = 5
DROP_WINDOW_GROUPS = 64
MAX_DROPPED_SHARE = 0.5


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
