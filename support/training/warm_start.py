"""The warm start: supervised steps on solutions, before GRPO, and whether a run needs one."""

import math
from collections.abc import Callable
from statistics import fmean

import jax
import numpy as np

from support import grpo
from support.data.labels import baselines
from support.data.mix import same_question_key
from support.data.reader import read_prompts
from support.errors import UserError
from support.model.loading import Policy
from support.model.network import Arrays
from support.records import Group, Prompt, Rollout, Sample
from support.reward.scoring import Scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.run.own_task import solutions
from support.sections import TrainingSettings
from support.training.batches import prompts_at
from support.training.learner import Learner
from support.training.validation import answer

SAMPLED_PROMPTS = 64
LEAST_RIGHT = 0.1
EPOCHS, MOST_STEPS = 6, 180
"""Of a warm start that sizes itself."""
SAY_EVERY = 30


def warm_start(
    run: RunFolder, policy: Policy, scorer: Scorer, adapters: Arrays, clock: Clock, say: Callable[[str], None]
) -> Arrays:
    """The adapters after `warm_start_steps`. `auto` is settled here, and the run records what it came to."""
    settings, chat = run.settings, policy.chat
    size = settings.solutions_per_warm_step

    def rollout(prompt: Prompt, solution: str) -> Rollout:
        return written(prompt, chat.ask(prompt), chat.reply(solution))

    def fits(each: Rollout) -> bool:
        return (
            len(each.prompt_tokens) <= settings.max_prompt_tokens
            and len(each.samples[0].tokens) <= settings.max_new_tokens
        )

    solved = solutions(_prompts(run))
    usable = [each for each in solved if fits(rollout(*each))]
    if settings.warm_start_steps == "auto":
        is_needed = usable and _has_too_little_to_start_from(run, policy, scorer, adapters, say)
        steps = min(math.ceil(EPOCHS * len(usable) / size), MOST_STEPS)
        run.note(warm_start_steps=steps if is_needed else 0)
    if not (steps := run.warm_start_steps):
        say("GRPO starts from the model as it is, with no warm start.")
        return adapters
    if not usable:
        raise UserError(
            "warm_start_steps needs worked solutions that fit max_prompt_tokens and max_new_tokens, and "
            f"{len(solved)} prompts have one of any length. `show-your-work teach` writes them."
        )
    left_out = f"; {len(solved) - len(usable):,} more are over the token limits" * (len(solved) > len(usable))
    say(f"Warm start: {steps} steps on {len(usable):,} solutions{left_out}.")
    if bare := sum(not prompt.reference for prompt, _ in usable):
        say(f"{bare:,} of them only state the answer, so they teach no reasoning. `show-your-work teach` writes some.")

    learner = Learner(policy, settings.model_copy(update={"temperature": 1.0, "beta": 0}))
    state = learner.start(adapters)
    no_advantages = np.zeros((size, settings.max_new_tokens))
    for step in range(steps):
        if clock.left() <= 0:
            raise UserError("The time limit came during the warm start. Lower warm_start_steps.")
        rollouts = [rollout(*each) for each in prompts_at(usable, step, size, settings.seed)]
        rate = settings.warm_start_learning_rate * (1 - step / steps)
        state, metrics = learner.update(state, rollouts, no_advantages, supervised_loss, rate)
        if "non_finite" in metrics:
            raise UserError("A gradient of the warm start is not finite. Lower warm_start_learning_rate.")
        if (step + 1) % SAY_EVERY == 0:
            say(f"Warm start: {step + 1} of {steps} steps are done.")
    return state.adapters


def enough_right(guessed: float) -> float:
    """The share of right answers that GRPO needs to start from, where guessing gets this share.

    It strengthens a lucky guess as it does knowledge, so right answers must be more often known than guessed.
    """
    return min(2 * guessed + LEAST_RIGHT, (1 + guessed) / 2)


def supervised_loss(logprobs: jax.Array, tokens: grpo.Tokens, settings: TrainingSettings) -> jax.Array:
    """The negative log-likelihood of every token, whatever its advantage."""
    return -(tokens.weights * logprobs).sum()


def written(prompt: Prompt, prompt_tokens: list[int], tokens: list[int]) -> Rollout:
    """A group of one completion that no policy sampled. Only its tokens mean anything."""
    return Rollout(Group.of(prompt, [""]), prompt_tokens, [Sample(tokens, [0.0] * len(tokens), stopped=True)], [])


def _has_too_little_to_start_from(
    run: RunFolder, policy: Policy, scorer: Scorer, adapters: Arrays, say: Callable[[str], None]
) -> bool:
    """Whether too few of the model's answers to a sample of the training prompts are right. It says how many are."""
    train = run.prompts("train")
    asked = [prompt for prompt in train if prompt.answer][:SAMPLED_PROMPTS]
    answers = answer(policy, adapters, asked, run.settings)
    groups = [Group.of(prompt, [each]) for prompt, each in zip(asked, answers, strict=True)]
    results = scorer.score(groups)
    marks = [bool(score.facts.correct) for result in results for score in result.scores]
    if not marks:
        return False
    found = baselines(train, train)
    guessed = max(found["chance"], found["commonest"])
    say(
        f"The model gets {fmean(marks):.0%} of {len(marks)} training prompts right, and guessing would get "
        f"{guessed:.0%}. GRPO needs about {enough_right(guessed):.0%} to start from."
    )
    return fmean(marks) < enough_right(guessed)


def _prompts(run: RunFolder) -> list[Prompt]:
    """Those of `warm_start_file`, less any that the run is measured on, or else the run's training prompts."""
    if not run.settings.warm_start_file:
        return run.prompts("train")
    kept_apart = {same_question_key(prompt) for split in ("heldout", "validation") for prompt in run.prompts(split)}
    rows = read_prompts(run.settings.warm_start_file).rows
    return [prompt for _, prompt in rows if same_question_key(prompt) not in kept_apart]
