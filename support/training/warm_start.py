"""Optional supervised steps on worked solutions, before GRPO."""

import jax
import numpy as np

from support import grpo
from support.errors import UserError
from support.model.loading import Policy
from support.model.network import Arrays
from support.records import Group, Prompt, Rollout, Sample
from support.reward.examples import tagged
from support.run.clock import Clock
from support.settings import Settings, TrainingSettings
from support.training.learner import Learner
from support.training.rollouts import prompts_at


def supervised_loss(logprobs: jax.Array, tokens: grpo.Tokens, settings: TrainingSettings) -> jax.Array:
    """The negative log-likelihood of every token, whatever its advantage."""
    return -(tokens.weights * logprobs).sum()


def written(prompt: Prompt, prompt_tokens: list[int], tokens: list[int]) -> Rollout:
    """A group of one completion that no policy sampled. Only its tokens mean anything."""
    return Rollout(Group.of(prompt, [""]), prompt_tokens, [Sample(tokens, [0.0] * len(tokens), stopped=True)], [])


def warm_start(policy: Policy, settings: Settings, adapters: Arrays, prompts: list[Prompt], clock: Clock) -> Arrays:
    """The adapters after `warm_start_steps`, each on as many solutions as a GRPO step samples."""
    learner, chat = Learner(policy, settings.model_copy(update={"temperature": 1.0, "beta": 0})), policy.chat

    def solution(prompt: Prompt) -> list[int]:
        return chat.reply(tagged(prompt.reference or "", prompt.answer or ""))

    solved = [
        each for each in prompts if each.answer and each.reference and len(solution(each)) <= settings.max_new_tokens
    ]
    if not solved:
        raise UserError("warm_start_steps needs prompts with an answer and a worked reference that fit max_new_tokens.")
    state, no_advantages = learner.start(adapters), np.zeros((settings.samples_per_step, settings.max_new_tokens))
    for step in range(settings.warm_start_steps):
        if clock.left() <= 0:
            raise UserError("The time limit came during the warm start. Lower warm_start_steps.")
        batch = prompts_at(solved, step, settings.samples_per_step, settings.seed)
        rollouts = [written(prompt, chat.ask(prompt), solution(prompt)) for prompt in batch]
        rate = settings.warm_start_learning_rate * (1 - step / settings.warm_start_steps)
        state, figures = learner.update(state, rollouts, no_advantages, supervised_loss, rate)
        if "non_finite" in figures:
            raise UserError("A gradient of the warm start is not finite. Lower warm_start_learning_rate.")
    return state.adapters
