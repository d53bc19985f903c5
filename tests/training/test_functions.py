"""Training with the reader's own advantage_fn and loss_fn."""

import functools

import jax
import numpy as np
import pytest

from support import grpo
from support.errors import UserError
from support.model.loading import fresh_adapters
from support.training.functions import describe
from tests.helpers import same, trainer_for


def reinforce(logprobs, tokens, settings, scale=1.0):
    loss = -scale * (logprobs * tokens.advantages).sum() / tokens.mask.sum()
    return loss, {"longest": tokens.mask.sum(1).max(), "positive": tokens.advantages > 0, "step": 99}


def first_group_only(batch):
    advantages = np.zeros(batch.mask.shape)
    advantages[0, :, :4] = 1
    return advantages


def interrupt_at_2(metrics):
    if metrics["step"] == 2:
        raise KeyboardInterrupt


def test_metrics_the_manifest_and_resuming_follow_the_functions(policy, tmp_path):
    own = {"advantage_fn": first_group_only, "loss_fn": reinforce}
    with pytest.raises(KeyboardInterrupt):
        trainer_for(policy, tmp_path / "run", functions=own).train(interrupt_at_2)
    for functions, message in (
        ({}, "advantage_fn first_group_only, and this is support.grpo.grpo_advantages"),
        (own | {"loss_fn": functools.partial(reinforce, scale=2.0)}, "loss_fn reinforce, and that has been changed"),
    ):
        with pytest.raises(UserError, match=message):
            trainer_for(policy, tmp_path / "run", functions=functions).train()
    resumed, unbroken = (trainer_for(policy, tmp_path / name, functions=own) for name in ("run", "unbroken"))
    resumed.train(), unbroken.train()
    assert same(resumed.state, unbroken.state)
    assert resumed.run.manifest["functions"]["loss_fn"]["source"].startswith("def reinforce(")
    row = resumed.run.metrics()[0]
    assert (row["step"], row["no_signal"], row["longest"], "clipped" in row) == (1, 0.5, 16, False)
    assert 0.25 <= row["positive"] < 1
    assert 0 < row["credit_changed"] < 0.25


def test_a_loss_that_ignores_advantages_still_learns_from_flat_groups(policy, tmp_path):
    functions = {"loss_fn": lambda logprobs, tokens, settings: -(logprobs * tokens.weights).sum()}
    trainer = trainer_for(policy, tmp_path, functions=functions, noise_floor=9, steps=1)
    trainer.train()
    assert trainer.run.metrics()[0]["no_signal"] == 0
    assert not same(trainer.state.adapters, fresh_adapters(policy.network, 0))


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"advantage_fn": lambda batch: batch.rewards.ravel()}, "shape (2, 4), a value a completion"),
        ({"advantage_fn": lambda batch: batch.rewards * np.nan}, "NaN"),
        ({"loss_fn": lambda logprobs, *_: logprobs}, "one number"),
        ({"loss_fn": lambda logprobs, *_: logprobs.sum() * np.nan}, "not finite"),
    ],
)
def test_a_faulty_function_is_named_and_can_be_mended_in_the_same_folder(policy, tmp_path, functions, message):
    ending = trainer_for(policy, tmp_path, functions=functions, steps=6).train()
    assert (ending.reason, ending.steps, message in ending.message) == ("fault", 5 * (message == "not finite"), True)
    assert trainer_for(policy, tmp_path, steps=6).train().reason == "finished"


def test_a_function_that_keeps_a_history_resumes_in_the_same_process(policy, tmp_path):
    history = []
    own = {"advantage_fn": lambda batch: history.append(batch.rewards.mean()) or batch.rewards - np.mean(history)}
    with pytest.raises(KeyboardInterrupt):
        trainer_for(policy, tmp_path, functions=own).train(interrupt_at_2)
    assert (trainer_for(policy, tmp_path, functions=own).train().steps, len(history)) == (4, 4)


def test_a_loss_without_a_gradient_is_not_passed_off_as_training(policy, tmp_path):
    functions, warnings = {"loss_fn": lambda _, tokens, settings: tokens.sampled_logprobs.mean()}, []
    ending = trainer_for(policy, tmp_path, functions=functions, steps=2).train(warn=warnings.append)
    assert ending.message == "Finished 2 steps. None of them gave any signal, so GRPO changed nothing."
    assert "must use `logprobs`" in warnings[-1]


class Scaled:
    def __init__(self, scale):
        self.scale, self.itself = scale, self

    def __call__(self, batch):
        return self.scale * batch.rewards


def typed_at_a_prompt(constant="2", helper="x", body="helper(batch) * SCALE", other="0"):
    namespace = {}
    exec(
        f"SCALE = {constant}\nrewards = {other}\ndef helper(x): return {helper}\ndef own(batch): return {body}",
        namespace,
    )
    return namespace["own"]


def test_a_description_changes_with_whatever_changes_the_function():
    def closing_over(scale):
        return lambda batch: scale * batch.rewards

    def variants():
        yield from (grpo.grpo_loss, reinforce, functools.partial(reinforce, scale=3))
        yield from (Scaled(1), Scaled(2), closing_over(1), closing_over(2), typed_at_a_prompt())
        for change in (
            {"constant": "3"},
            {"constant": "(1, 2)"},
            {"constant": "{1: [2]}"},
            {"constant": "{1: [3]}"},
            {"helper": "-x"},
            {"body": "helper(batch) + SCALE"},
        ):
            yield typed_at_a_prompt(**change)

    described = list(map(describe, variants()))
    assert described == list(map(describe, variants()))
    assert len(set(map(str, described))) == len(described)
    assert describe(jax.jit(reinforce)) == describe(reinforce)
    assert describe(typed_at_a_prompt(body="batch.rewards", other="1")) == describe(
        typed_at_a_prompt(body="batch.rewards")
    )
    assert "my secret" not in str(describe(typed_at_a_prompt(constant="'my secret'")))
