"""Score a run's stored rollouts under other rules, and see which rankings change."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from support.records import LoggedGroup
from support.reward.scoring import Scorer


@dataclass(frozen=True)
class Replayed:
    step: int
    prompt: str
    before: list[float]
    after: list[float]
    reordered: bool
    dropped: str | None


def replay(rollouts: Iterable[LoggedGroup], scorer: Scorer) -> Iterator[Replayed]:
    """Each group's rewards, as logged and under this scorer. Groups that the run dropped are skipped."""
    for batch in itertools.batched((group for group in rollouts if not group.dropped), 64):
        for group, result in zip(batch, scorer.score(batch), strict=True):
            before, after = ([score.reward for score in each.scores] for each in (group, result))
            reordered = not result.dropped and _ranks(before) != _ranks(after)
            yield Replayed(group.step, group.prompt, before, after, reordered, result.dropped)


def _ranks(rewards: list[float]) -> list[int]:
    return [sum(other > reward for other in rewards) for reward in rewards]
