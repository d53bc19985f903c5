"""A batch on its way through a step: sampled, read as text, and turned into lessons."""

import functools
from dataclasses import dataclass

import numpy as np

from support.grpo import token_advantages
from support.model.loading import Policy
from support.model.network import Arrays
from support.model.packing import Tree
from support.model.sampling import Plan, Sample, sample
from support.records import Group, Prompt, Result, Span
from support.settings import Settings
from support.training.learner import Lesson


@dataclass(frozen=True)
class Rollout:
    """One prompt's samples. It is plain data, so that a checkpoint can hold those not yet learnt from."""

    group: Group
    prompt_tokens: list[int]
    samples: list[Sample]
    spans: list[list[Span]]


@functools.lru_cache(maxsize=2)
def _order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def prompts_at(prompts: list[Prompt], step: int, size: int, seed: int) -> list[Prompt]:
    """The step alone fixes the batch, so there is no data position to lose."""
    places = (divmod(place, len(prompts)) for place in range(step * size, (step + 1) * size))
    return [prompts[_order(len(prompts), seed, epoch)[index]] for epoch, index in places]


def training_plan(policy: Policy, settings: Settings) -> Plan:
    chat = policy.chat
    return Plan(
        settings.generations, settings.max_prompt_tokens, settings.max_new_tokens, chat.stop_tokens, chat.opening
    )


def roll_out(policy: Policy, adapters: Arrays, prompts: list[Prompt], step: int, settings: Settings) -> list[Rollout]:
    """The random key comes from the seed and the step. Tunix would use one key for every rollout."""
    batch = prompts_at(prompts, step, settings.prompts_per_step, settings.seed)
    tokens = [policy.chat.ask(prompt) for prompt in batch]
    groups = sample(
        policy, adapters, tokens, training_plan(policy, settings), settings.temperature, (settings.seed, step)
    )
    rollouts = []
    for prompt, prompt_tokens, samples in zip(batch, tokens, groups, strict=True):
        distinct = {tuple(each.tokens): each for each in samples}
        read = {tokens: each.read(policy.chat) for tokens, each in distinct.items()}
        completions, spans = zip(*(read[tuple(each.tokens)] for each in samples), strict=True)
        rollouts.append(Rollout(Group.of(prompt, list(completions)), prompt_tokens, samples, list(spans)))
    return rollouts


def lessons_from(rollouts: list[Rollout], results: list[Result], settings: Settings) -> list[Lesson]:
    """A dropped group is left out whole. Tunix would score it 0, and learn from that."""
    return [
        Lesson(
            Tree(rollout.prompt_tokens, [each.tokens for each in rollout.samples]),
            token_advantages([each.text for each in rollout.group.completions], rollout.spans, result.scores, settings),
            [np.array(each.logprobs) for each in rollout.samples],
        )
        for rollout, result in zip(rollouts, results, strict=True)
        if not result.dropped
    ]
