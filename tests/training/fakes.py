"""A sampler and a learner that run no model, for the tests about schedules and recovery.

What each returns depends on all that it is given, so a run that resumes wrongly still ends in another state.
"""

import copy
import zlib

import jax
import numpy as np
import pytest

from support.records import Sample
from support.run.checkpoints import State
from support.training import loop, preflight, validation, warm_start
from support.training.learner import Learner

LETTERS = "abcdefghijklmnopqrstuvwxyz "


def digest(*parts):
    return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in parts))


def fake_sample(policy, adapters, prompts, plan, temperature=0.0, seed=(0,)):
    letters = [policy.chat.encode(letter)[0] for letter in LETTERS]
    weights = digest(*jax.tree.leaves(adapters))

    def group(prompt):
        rng = np.random.default_rng([*seed, weights, digest(prompt)])
        lengths = [plan.max_new_tokens - index % 4 for index in range(plan.generations)]
        return [Sample(rng.choice(letters, length).tolist(), [-5.6] * length, False) for length in lengths]

    return [group(prompt) for prompt in prompts]


class FakeLearner(Learner):
    def __init__(self, policy, settings):
        super().__init__(policy, settings)
        moments = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), self.shapes.optimizer)
        self.start = lambda adapters: State(adapters, moments)

    def update(self, state, rollouts, advantages, loss_fn, learning_rate, reference=None):
        tokens = [sample.tokens for rollout in rollouts for sample in rollout.samples]
        change = np.float32(learning_rate * digest(advantages, *tokens) / 2**32)
        adapters = jax.tree.map(lambda array: np.asarray(array) + change, state.adapters)
        optimizer = jax.tree.map(lambda array: np.asarray(np.asarray(array) + 1), state.optimizer)
        return State(adapters, optimizer), {"no_signal": 0, "grad_norm": 1.0, "learning_rate": learning_rate}


@pytest.fixture(scope="module")
def quick_start():
    """Real learners that share their compiled programs, and no search for what the reward pays for."""
    learners = {}

    def learner(policy, settings):
        optimizer = id(policy), settings.max_grad_norm, settings.adam_beta1, settings.weight_decay
        own = Learner(policy, settings)
        shared = copy.copy(learners.setdefault(optimizer, own))
        shared.settings, shared.widths = settings, own.widths
        return shared

    with pytest.MonkeyPatch.context() as patch:
        for module in (loop, warm_start):
            patch.setattr(module, "Learner", learner)
        patch.setattr(preflight, "paying_degradations", lambda *_: [])
        yield patch


@pytest.fixture(scope="module")
def fake_sampler(quick_start):
    """The real learner, on made-up samples."""
    for module in (loop, validation):
        quick_start.setattr(module, "sample", fake_sample)
    quick_start.setattr(preflight, "rehearse_step", lambda *_: None)
    return quick_start


@pytest.fixture(scope="module")
def fake_model(fake_sampler):
    """Neither the real sampler nor the real learner. Scores, logs and checkpoints are real."""
    fake_sampler.setattr(loop, "Learner", FakeLearner)
