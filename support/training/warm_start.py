"""Optional supervised steps on worked solutions, before GRPO."""

import numpy as np

from support.clock import Clock
from support.errors import UserError
from support.model.network import Arrays
from support.model.packing import Tree
from support.records import Prompt
from support.reward.examples import tagged
from support.training.learner import Learner, Lesson
from support.training.rollouts import prompts_at


def warm_start(learner: Learner, adapters: Arrays, prompts: list[Prompt], clock: Clock) -> Arrays:
    """Each step sees as many solutions as a GRPO step samples. The rate falls in a line to zero."""
    settings, chat = learner.settings, learner.policy.chat

    def solution(prompt: Prompt) -> list[int]:
        return [*chat.encode(tagged(prompt.reference or "", prompt.answer or "")), chat.stop_tokens[0]]

    solved = [
        each for each in prompts if each.answer and each.reference and len(solution(each)) <= settings.max_new_tokens
    ]
    if not solved:
        raise UserError("warm_start_steps needs prompts with an answer and a worked reference that fit max_new_tokens.")
    state = learner.start(adapters)
    for step in range(settings.warm_start_steps):
        if clock.left() <= 0:
            raise UserError("The time limit came during the warm start. Lower warm_start_steps.")
        batch = prompts_at(solved, step, settings.samples_per_step, settings.seed)
        trees = [Tree(chat.ask(prompt), [solution(prompt)]) for prompt in batch]
        lessons = [Lesson(tree, [np.ones(len(tree.branches[0]))], None) for tree in trees]
        rate = settings.warm_start_learning_rate * (1 - step / settings.warm_start_steps)
        state, _ = learner.update(state, lessons, rate)
    return state.adapters
