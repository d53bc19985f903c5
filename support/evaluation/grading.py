"""Grade held-out answers as training would: by `check` or the key, and by a judge where those cannot say."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from support.errors import StopRun, UserError
from support.evaluation.heldout import Item
from support.evaluation.pairwise import vote_on
from support.judge.client import Judge, make_judge
from support.records import Facts, Group, Prompt
from support.reward.remote import RemoteScorer
from support.reward.rules import Rules, read_sources
from support.reward.verdicts import read_group
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.run.folder import RunFolder

SERVICE_BATCH = 32


def grade(run: RunFolder, items: Sequence[Item], clock: Clock) -> list[Item]:
    """The items with the facts of each answer and, for open-ended ones, the judge's votes or why there are none.

    A judge that fails leaves reasons, so that the rest of the evaluation stands.
    """
    settings = run.settings.with_judge(run.settings.eval_judge, run.settings.eval_judge_model)
    rules = _rules(run, [item.prompt for item in items])

    @functools.cache
    def judge() -> Judge | str:
        try:
            return make_judge(settings, run.judge_cache, clock) or "no judge: set eval_judge"
        except UserError as error:
            return str(error)

    def facts_of(item: Item) -> list[Facts]:
        read = functools.partial(read_group, item.prompt, [*item.answers.values()], rules)
        readings = read(can_rate=settings.judge != "none")
        if any(each.facts.unsure for each in readings) and isinstance(asked := judge(), Judge):
            with contextlib.suppress(StopRun):
                readings = read(asked, can_rate=True)
        return [each.facts for each in readings]

    found = _from_the_service(run, items, clock) or map(facts_of, items)
    items = [
        replace(item, facts=dict(zip(item.answers, facts, strict=True)))
        for item, facts in zip(items, found, strict=True)
    ]
    open_ended = {
        i: (each.prompt, each.base, each.trained) for i, each in enumerate(items) if each.facts["base"].correct is None
    }
    if open_ended:
        asked = judge()
        votes = (
            vote_on(asked, rules.rubric, [*open_ended.values()])
            if isinstance(asked, Judge)
            else [asked] * len(open_ended)
        )
        for index, vote in zip(open_ended, votes, strict=True):
            items[index] = replace(items[index], votes=vote)
    return items


def _rules(run: RunFolder, prompts: list[Prompt]) -> Rules:
    """The rules in force, unless they lack a `check` that the last step was trained with: then that step's."""
    rules = LiveRules(run.settings.reward_folder, run.reward_versions, prompts=prompts).current()[0]
    last = run.reward_versions / "".join(row["reward_version"] for row in run.metrics()[-1:])
    if not (rules.has_check or run.settings.reward_url) and (last / "reward.py").exists():
        trained_with = Rules(read_sources(last))
        return trained_with if trained_with.has_check else rules
    return rules


def _from_the_service(run: RunFolder, items: Sequence[Item], clock: Clock) -> list[list[Facts]] | None:
    """Each item's facts, if the run was trained against a `check` that only its reward service has."""
    if not (run.settings.reward_url and run.manifest.get("has_check")):
        return None
    scorer, found = RemoteScorer(run.settings.reward_url, run.settings.reward_profile, clock=clock), []
    for some in itertools.batched(items, SERVICE_BATCH):
        for result in scorer.score([Group.of(item.prompt, [*item.answers.values()]) for item in some]):
            if result.dropped:
                raise UserError(f"The held-out answers need the reward service's `check`, but {result.dropped}.")
            found.append([score.facts for score in result.scores])
    return found
