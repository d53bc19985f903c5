"""The warm start: supervised steps on worked solutions, before GRPO."""

from collections.abc import Callable

import jax
import numpy as np

from support import grpo
from support.data.mix import same_question_key
from support.data.reader import read_prompts
from support.errors import UserError
from support.facts.layout import read_layout
from support.model.loading import Policy
from support.model.network import Arrays
from support.records import Group, Prompt, Rollout, Sample
from support.reward.examples import tagged
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import TrainingSettings
from support.training.batches import prompts_at
from support.training.learner import Learner


def solution_of(prompt: Prompt) -> str | None:
    """The reply to imitate: a reference that has both blocks, or else the reference and the gold answer in them."""
    if not prompt.reference:
        return None
    if read_layout(prompt.reference).well_formed:
        return prompt.reference
    return tagged(prompt.reference, prompt.answer) if prompt.answer else None


def warm_start(run: RunFolder, policy: Policy, adapters: Arrays, clock: Clock, say: Callable[[str], None]) -> Arrays:
    """The adapters after `warm_start_steps`, each on as many solutions as a GRPO step samples."""
    settings, chat = run.settings, policy.chat
    learner = Learner(policy, settings.model_copy(update={"temperature": 1.0, "beta": 0}))

    def rollout(prompt: Prompt) -> Rollout:
        return written(prompt, chat.ask(prompt), chat.reply(solution_of(prompt) or ""))

    def fits(each: Rollout) -> bool:
        return (
            len(each.prompt_tokens) <= settings.max_prompt_tokens
            and len(each.samples[0].tokens) <= settings.max_new_tokens
        )

    solved = [prompt for prompt in _prompts(run) if solution_of(prompt)]
    usable = [prompt for prompt in solved if fits(rollout(prompt))]
    if not usable:
        raise UserError(
            "warm_start_steps needs worked solutions that fit max_prompt_tokens and max_new_tokens, and "
            f"{len(solved)} prompts have one of any length. `show-your-work teach` writes them."
        )
    say(f"Warm start on {len(usable):,} solutions; {len(solved) - len(usable):,} more are over the token limits.")

    state = learner.start(adapters)
    no_advantages = np.zeros((settings.samples_per_step, settings.max_new_tokens))
    for step in range(settings.warm_start_steps):
        if clock.left() <= 0:
            raise UserError("The time limit came during the warm start. Lower warm_start_steps.")
        rollouts = list(map(rollout, prompts_at(usable, step, settings.samples_per_step, settings.seed)))
        rate = settings.warm_start_learning_rate * (1 - step / settings.warm_start_steps)
        state, metrics = learner.update(state, rollouts, no_advantages, supervised_loss, rate)
        if "non_finite" in metrics:
            raise UserError("A gradient of the warm start is not finite. Lower warm_start_learning_rate.")
    return state.adapters


def supervised_loss(logprobs: jax.Array, tokens: grpo.Tokens, settings: TrainingSettings) -> jax.Array:
    """The negative log-likelihood of every token, whatever its advantage."""
    return -(tokens.weights * logprobs).sum()


def written(prompt: Prompt, prompt_tokens: list[int], tokens: list[int]) -> Rollout:
    """A group of one completion that no policy sampled. Only its tokens mean anything."""
    return Rollout(Group.of(prompt, [""]), prompt_tokens, [Sample(tokens, [0.0] * len(tokens), stopped=True)], [])


def _prompts(run: RunFolder) -> list[Prompt]:
    """Those of `warm_start_file`, less any that the run is measured on, or else the run's training prompts."""
    if not run.settings.warm_start_file:
        return run.prompts("train")
    kept_apart = {same_question_key(prompt) for split in ("heldout", "validation") for prompt in run.prompts(split)}
    rows = read_prompts(run.settings.warm_start_file).rows
    return [prompt for _, prompt in rows if same_question_key(prompt) not in kept_apart]
