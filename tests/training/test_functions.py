"""Training with the reader's own advantage_fn and loss_fn, and steps that make no update."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from support import grpo
from support.errors import UserError
from support.model.loading import fresh_adapters
from support.reward.setup import local_scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training.loop import Trainer
from support.training.preflight import describe
from tests.helpers import same, smoke, trainer_for

pytestmark = pytest.mark.usefixtures("fake_sampler")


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
    with pytest.raises(UserError, match=r"advantage_fn first_group_only, and this is support\.grpo\.grpo_advantages"):
        trainer_for(policy, tmp_path / "run").train()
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


def test_an_edited_function_resumes_and_the_run_says_so(policy, tmp_path):
    def own(batch):
        return batch.rewards

    with pytest.raises(KeyboardInterrupt):
        trainer_for(policy, tmp_path, functions={"advantage_fn": own}).train(interrupt_at_2)

    def own(batch):
        return batch.rewards  # With a comment.

    trainer, said = trainer_for(policy, tmp_path, functions={"advantage_fn": own}), []
    assert trainer.train(warn=said.append).steps == 4
    assert sum("was edited after step 2" in line for line in said) == 1
    manifest = trainer.run.manifest
    (earlier,) = manifest["earlier_functions"]
    sources = [each["advantage_fn"]["source"] for each in (earlier, manifest["functions"])]
    assert (earlier["until_step"], ["comment" in source for source in sources]) == (2, [False, True])


def test_a_policy_or_scorer_from_other_settings_is_refused(policy, tmp_path):
    with pytest.raises(UserError, match=r"policy was built under other settings \(lora_alpha\)"):
        trainer_for(policy, tmp_path / "policy", lora_alpha=99)
    run = RunFolder.open(smoke(run_dir=tmp_path / "scorer"))
    with pytest.raises(UserError, match=r"scorer was built under other settings \(reward_profile\)"):
        Trainer(run, policy, local_scorer(smoke(reward_profile="short")), Clock())


def test_a_loss_without_a_gradient_is_not_passed_off_as_training(policy, tmp_path):
    functions, warnings = {"loss_fn": lambda _, tokens, settings: tokens.sampled_logprobs.mean()}, []
    ending = trainer_for(policy, tmp_path, functions=functions, steps=2).train(warn=warnings.append)
    assert ending.message == "Finished 2 steps. None of them gave any signal, so GRPO changed nothing."
    assert "must use `logprobs`" in warnings[-1]


def test_a_step_without_signal_moves_nothing(policy, tmp_path):
    trainer = trainer_for(policy, tmp_path, noise_floor=9, steps=2)
    assert trainer.train().steps == 2
    assert [row["no_signal"] for row in trainer.run.metrics()] == [1, 1]
    assert same(trainer.state.adapters, fresh_adapters(policy.network, 0))


def poisoned(policy, folder, is_bad, **overrides):
    trainer = trainer_for(policy, folder, **overrides)

    def loss_fn(logprobs, tokens, settings):
        loss, figures = grpo.grpo_loss(logprobs, tokens, settings)
        return loss * (jnp.nan if is_bad(trainer.session.progress.step + 1) else 1), figures

    trainer.loss_fn = loss_fn
    return trainer


def test_a_gradient_that_is_not_finite_is_skipped_and_counted(policy, tmp_path):
    trainer = poisoned(policy, tmp_path, lambda step: step == 2)
    assert trainer.train().message == "Finished 4 steps. 1 skipped, as the gradient was not finite."
    rows = trainer.run.metrics()
    assert [row.get("non_finite") for row in rows] == [None, 1, None, None]
    assert trainer.session.progress.updates == sum(row["no_signal"] < 1 for row in rows) - 1 > 1
    assert all(jnp.isfinite(array).all() for array in trainer.state.adapters.values())
    for line in (tmp_path / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_several_stop_the_run_and_resuming_does_not_replay_them(policy, tmp_path):
    def is_bad(step):
        return 2 <= step <= 6

    ending = poisoned(policy, tmp_path, is_bad, steps=8).train()
    assert (ending.reason, ending.steps, "5 of the last 6 gradients" in ending.message) == ("fault", 6, True)
    assert poisoned(policy, tmp_path, is_bad, steps=8).train().reason == "finished"


class Scaled:
    def __call__(self, batch):
        return 2 * batch.rewards


def test_any_callable_is_described_by_its_name_and_source():
    typed = {}
    exec("def own(batch): return batch.rewards", typed)
    assert describe(grpo.grpo_loss) == {"name": "support.grpo.grpo_loss"}
    assert describe(jax.jit(reinforce)) == describe(functools.partial(reinforce, scale=3)) == describe(reinforce)
    assert "2 * batch.rewards" in describe(Scaled())["source"]
    assert describe(typed["own"]) == {"name": "own"}
