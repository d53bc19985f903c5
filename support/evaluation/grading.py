"""Grade held-out answers as training would: by `check` or the key, and by a judge where those cannot say."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from support.errors import StopRun, UserError
from support.evaluation.heldout import Item
from support.evaluation.pairwise import Outage, Pair, Votes, vote_on
from support.judge.client import Judge, make_judge
from support.judge.request import Unavailable
from support.records import Facts, Group, Prompt
from support.reward.remote import RemoteScorer
from support.reward.rules import Rules, read_sources
from support.reward.verdicts import read_group
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.run.outage import wait_out
from support.training.batches import through_outage

SERVICE_BATCH = 32


def grade(run: RunFolder, items: Sequence[Item], clock: Clock, say: Callable[[str], None] = print) -> list[Item]:
    """The items with the facts of each answer and, for open-ended ones, the judge's votes or why there are none."""
    return Grader(run, [item.prompt for item in items], clock, say).grade(items)


class Grader:
    """It waits out an outage until the clock's deadline. A judge that fails leaves reasons, so that the rest stands."""

    def __init__(self, run: RunFolder, prompts: list[Prompt], clock: Clock, say: Callable[[str], None]) -> None:
        self._run, self._clock, self._say = run, clock, say
        self._settings = run.settings.for_evaluation
        self._rules = _rules(run, prompts, say)

    @functools.cached_property
    def _judge(self) -> Judge | str:
        cache = self._run.judge_cache if os.access(self._run.path, os.W_OK) else None
        try:
            return make_judge(self._settings, cache, self._clock) or "no judge: set eval_judge"
        except UserError as error:
            return str(error)

    def grade(self, items: Sequence[Item]) -> list[Item]:
        found = self.facts([Group.of(item.prompt, [*item.answers.values()]) for item in items])
        items = [
            replace(i, facts=dict(zip(i.answers, facts, strict=True))) for i, facts in zip(items, found, strict=True)
        ]
        open_ended = [index for index, item in enumerate(items) if item.facts["base"].correct is None]
        pairs = [(items[index].prompt, items[index].base, items[index].trained) for index in open_ended]
        for index, votes in zip(open_ended, self._votes(pairs) if pairs else [], strict=True):
            items[index] = replace(items[index], votes=votes)
        return items

    def facts(self, groups: Sequence[Group]) -> list[list[Facts]]:
        """Those of each completion of each group."""
        if self._settings.reward_url and self._run.manifest.get("has_check"):  # Only the service has that `check`.
            return self._from_the_service(groups)
        return list(map(self._facts_of, groups))

    def _facts_of(self, group: Group) -> list[Facts]:
        read = functools.partial(read_group, group, group.completions, self._rules)
        readings = read(can_rate=self._settings.judge != "none")

        def settle() -> str | None:
            try:
                readings[:] = read(self._judge, can_rate=True) if isinstance(self._judge, Judge) else readings
            except Unavailable as error:
                return str(error)
            return None

        if any(each.facts.unsure for each in readings):
            with contextlib.suppress(StopRun):
                wait_out(settle(), lambda reason: reason, settle, self._clock, self._say)
        return [each.facts for each in readings]

    def _votes(self, pairs: Sequence[Pair]) -> Sequence[Votes | str]:
        if not isinstance(self._judge, Judge):
            return [self._judge] * len(pairs)
        rubric = self._rules.rubric(self._settings.reward_profile)
        ask = functools.partial(vote_on, self._judge, rubric, pairs)  # The cache has those that it got.
        return wait_out(
            ask(), lambda votes: next((v for v in votes if isinstance(v, Outage)), None), ask, self._clock, self._say
        )

    def _from_the_service(self, groups: Sequence[Group]) -> list[list[Facts]]:
        scorer, found = RemoteScorer(self._settings.reward_url, self._settings.reward_profile, clock=self._clock), []
        for some in itertools.batched(groups, SERVICE_BATCH):
            for result in through_outage(scorer.score(some), some, scorer, self._clock, self._say)[0]:
                if result.dropped:
                    raise UserError(f"The held-out answers need the reward service's `check`, but {result.dropped}.")
                found.append([score.facts for score in result.scores])
        return found


def _rules(run: RunFolder, prompts: list[Prompt], say: Callable[[str], None]) -> Rules:
    """The rules in force, or else those that trained the last step: if they are broken, gone or lack its `check`."""
    last = run.reward_versions / "".join(row["reward_version"] for row in run.metrics()[-1:])
    trained_with = Rules(read_sources(last)) if (last / "reward.py").exists() and not run.settings.reward_url else None
    try:
        rules = LiveRules(run.settings.reward_folder, prompts=prompts).current()[0]
    except UserError as error:
        if not trained_with:
            raise
        say(f"{error}. The rules that trained the run, version {trained_with.version}, grade it.")
        return trained_with
    if trained_with and trained_with.has_check and not rules.has_check:
        return trained_with
    if trained_with and rules.version != trained_with.version:
        say(f"Grading with version {rules.version} of the rules. Training ended with {trained_with.version}.")
    return rules
