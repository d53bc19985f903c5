"""Have the base and the trained model answer the same prompts, greedily."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from support.evaluation.heldout import Item
from support.model.loading import Policy, fresh_adapters
from support.model.network import Arrays
from support.model.sampling import Plan, sample
from support.records import Completion, Prompt
from support.run.clock import Clock
from support.settings import Settings


def evaluation_plan(policy: Policy, settings: Settings) -> Plan:
    cap = settings.eval_max_new_tokens or settings.max_new_tokens
    return Plan(1, settings.max_prompt_tokens, cap, policy.chat.stop_tokens, policy.chat.prefix)


def answer(
    policy: Policy, adapters: Arrays, prompts: Sequence[Prompt], settings: Settings, clock: Clock | None = None
) -> Iterator[Completion]:
    """One completion a prompt, until the clock's deadline. It is greedy, or training would gain by less noise."""
    shards = policy.network.mesh.shape["fsdp"]
    size = min(settings.eval_batch, len(prompts) + -len(prompts) % shards)
    for batch in itertools.batched(prompts, size):
        if clock and clock.left() <= 0:
            return
        tokens = [policy.chat.ask(prompt) for prompt in batch]
        groups = sample(policy, adapters, tokens + tokens[:1] * (size - len(batch)), evaluation_plan(policy, settings))
        yield from (policy.chat.read(group[0])[0] for group in groups[: len(batch)])


def answer_with_both(
    policy: Policy, trained: Arrays, prompts: Sequence[Prompt], settings: Settings, clock: Clock | None = None
) -> list[Item]:
    """Both models' answers to each prompt. They take turns by batch, so running out of time still leaves pairs."""
    before = answer(policy, fresh_adapters(policy.network, 0), prompts, settings, clock)
    return list(map(Item, prompts, before, answer(policy, trained, prompts, settings)))


def with_warm_start(policy: Policy, warmed: Arrays, items: list[Item], settings: Settings, clock: Clock) -> list[Item]:
    """The items with the warm-started model's answers too, for as many as time allows."""
    answers = answer(policy, warmed, [item.prompt for item in items], settings, clock) if items else []
    return [dataclasses.replace(item, warmed=each) for item, each in itertools.zip_longest(items, answers)]
