"""Choose a step's prompts, and sample a group of completions for each."""

import functools

import numpy as np

from support.model.loading import Policy
from support.model.network import Arrays
from support.model.sampling import Plan, sample
from support.records import Group, Prompt, Rollout
from support.settings import Settings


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
