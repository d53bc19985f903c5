"""Have a model answer prompts that it is not trained on."""

import itertools
from collections.abc import Iterator, Sequence

from support.model.loading import Policy
from support.model.network import Arrays
from support.model.sampling import Plan, sample
from support.records import Completion, Prompt
from support.run.clock import Clock
from support.settings import Settings


def evaluation_plan(policy: Policy, settings: Settings, generations: int = 1) -> Plan:
    cap = settings.eval_max_new_tokens or settings.max_new_tokens
    return Plan(generations, settings.max_prompt_tokens, cap, policy.chat.stop_tokens, policy.chat.prefix)


def _in_batches(policy: Policy, prompts: Sequence[Prompt], most: int) -> Iterator[tuple[list[list[int]], int]]:
    """The prompts' tokens in batches of one size, each with how many of its rows are not filler."""
    size = min(most, len(prompts) + -len(prompts) % policy.network.mesh.shape["fsdp"])
    for batch in itertools.batched(prompts, max(size, 1)):
        tokens = [policy.chat.ask(prompt) for prompt in batch]
        yield tokens + tokens[:1] * (size - len(batch)), len(batch)


def answer(
    policy: Policy, adapters: Arrays, prompts: Sequence[Prompt], settings: Settings, clock: Clock | None = None
) -> Iterator[Completion]:
    """One completion a prompt, until the clock's deadline. It is greedy, or training would gain by less noise."""
    for tokens, count in _in_batches(policy, prompts, settings.eval_batch):
        if clock and clock.left() <= 0:
            return
        groups = sample(policy, adapters, tokens, evaluation_plan(policy, settings))
        yield from (policy.chat.read(group[0])[0] for group in groups[:count])


def draw(
    policy: Policy, adapters: Arrays, prompts: Sequence[Prompt], settings: Settings, samples: int
) -> Iterator[list[Completion]]:
    """This many completions a prompt, at training's temperature, in batches no larger than training's."""
    plan = evaluation_plan(policy, settings, min(samples, settings.generations))
    for index, (tokens, count) in enumerate(_in_batches(policy, prompts, settings.prompts_per_step)):
        rounds = [
            sample(policy, adapters, tokens, plan, settings.temperature, (settings.seed, index, drawn, 1))
            for drawn in range(0, samples, plan.generations)
        ]
        for groups in list(zip(*rounds, strict=True))[:count]:
            yield [policy.chat.read(each)[0] for each in itertools.islice(itertools.chain(*groups), samples)]
