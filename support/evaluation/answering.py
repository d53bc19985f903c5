"""Have the base and the trained model answer the same prompts."""

import dataclasses
import itertools
from collections.abc import Sequence

from support.evaluation.heldout import Item
from support.model.loading import Policy, fresh_adapters
from support.model.network import Arrays
from support.records import Prompt
from support.run.clock import Clock
from support.settings import Settings
from support.training.answering import answer


def answer_with_both(
    policy: Policy, trained: Arrays, prompts: Sequence[Prompt], settings: Settings, clock: Clock | None = None
) -> list[Item]:
    """Both models' greedy answers. They take turns by batch, so running out of time still leaves pairs."""
    before = answer(policy, fresh_adapters(policy.network, 0), prompts, settings, clock)
    return list(map(Item, prompts, before, answer(policy, trained, prompts, settings)))


def with_warm_start(policy: Policy, warmed: Arrays, items: list[Item], settings: Settings, clock: Clock) -> list[Item]:
    """The items with the answers of the model that GRPO started from too, for as many as time allows."""
    answers = answer(policy, warmed, [item.prompt for item in items], settings, clock)
    return [dataclasses.replace(item, warmed=each) for item, each in itertools.zip_longest(items, answers)]
