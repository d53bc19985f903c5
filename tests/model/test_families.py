import functools
import json
import math
import shutil

import jax
import numpy as np
import pytest
from scipy import special

from support.errors import UserError
from support.grpo import grpo_loss, padded
from support.judge.local import Rater
from support.model.export import export_adapter, import_adapter
from support.model.files import model_folder, read_config
from support.model.loading import load_policy
from support.model.logprobs import PrefixTree, below_adapters, pack, target_logprobs
from support.model.sampling import Plan, sample
from support.run.choices import choose
from support.training import memory
from support.training.learner import Learner
from tests.helpers import logits_of, random_adapters, rollout_of, same, smoke

# The prefix alone is longer than tiny-gemma3-1b's window, and the shortest rest is shorter.
PREFIX = (2, 9, 8, 7, 6, 5, 11)
PROMPTS = [[*PREFIX, *range(30, 39)], [*PREFIX, 40]]
PLAN = Plan(3, 16, 8, tuple(range(100, 115)), PREFIX)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "tp"), [("tiny-qwen2", 2), slow("tiny-gemma3-1b", 1), slow("tiny-llama3", 2), slow("tiny-qwen3", 2)]
)
def test_a_family_takes_a_step_in_bfloat16_and_its_export_reads_back(model, tp, tmp_path):
    settings = smoke(model=model, mesh_tp=tp, dtype="bfloat16", beta=0, max_prompt_tokens=16, max_new_tokens=8)
    policy = load_policy(settings)
    learner = Learner(policy, settings)
    start = learner.start(random_adapters(policy.network))
    rollouts = [
        rollout_of(prompt, [each.tokens for each in group], [each.logprobs for each in group])
        for prompt, group in zip(PROMPTS, sample(policy, start.adapters, PROMPTS, PLAN, 0.9), strict=True)
    ]
    advantages = padded([[1.0] * len(each.tokens) for rollout in rollouts for each in rollout.samples], 8)
    state, metrics = learner.update(start, rollouts, advantages, grpo_loss, 1e-3)
    assert metrics["logprob_gap"] < 0.05
    for name, array in state.adapters.items():
        assert np.mean(np.abs(np.array(array) - np.array(start.adapters[name])) > 1e-4) > 0.9, name
    export_adapter(policy, state.adapters, settings, tmp_path)
    assert same(import_adapter(policy.network, tmp_path), state.adapters)


@pytest.mark.parametrize("merge", [False, slow(True)])
def test_the_sliding_window_is_the_same_in_the_cache_in_a_packed_row_and_alone(merge):
    policy = load_policy(smoke(model="tiny-gemma3-1b", mesh_tp=1, merge_for_decoding=merge))
    network, adapters = policy.network, random_adapters(policy.network)
    groups = sample(policy, adapters, PROMPTS, PLAN, 0.9)
    trees = [PrefixTree(prompt, [each.tokens for each in group]) for prompt, group in zip(PROMPTS, groups, strict=True)]
    (batch,) = pack(trees * 2, [80], 2)
    below = below_adapters(network, policy.weights, batch.rows)
    packed = np.ravel(target_logprobs(network, policy.weights, adapters, batch.rows, below, 0.9, 16))
    for index, (prompt, group) in enumerate(zip(PROMPTS * 2, groups * 2, strict=True)):
        for each, places in zip(group, batch.places[index], strict=True):
            row = np.array([(prompt + each.tokens + [0] * 24)[:24]] * 2)
            alone = special.log_softmax(logits_of(network, policy.weights, adapters, row)[0] / 0.9, axis=-1)
            wanted = alone[len(prompt) - 1 + np.arange(len(each.tokens)), each.tokens]
            np.testing.assert_allclose([each.logprobs, packed[places]], [wanted, wanted], atol=1e-4)


def test_a_single_key_value_head_is_not_split_along_fsdp():
    policy = load_policy(smoke(model="tiny-gemma3-1b", mesh_tp=1))
    assert all(array.is_fully_replicated for array in jax.tree.leaves(policy.weights))


def llama_logits(folder, **change):
    shutil.copytree(model_folder("tiny-llama3"), folder)
    (folder / "config.json").write_text(json.dumps(read_config(folder) | change))
    policy = load_policy(smoke(model=folder, mesh_fsdp=1, mesh_tp=1))
    return logits_of(policy.network, policy.weights, None, np.arange(24)[None])


def test_llama_uses_its_own_rope_theta_and_scaling(tmp_path):
    usual = llama_logits(tmp_path / "usual")
    for name, value in (("rope_theta", 10), ("rope_scaling", None)):
        assert np.abs(llama_logits(tmp_path / name, **{name: value}) - usual).max() > 1e-2


def test_weights_that_do_not_fit_their_config_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"do not fit its config\.json.*lm_head"):
        llama_logits(tmp_path / "untied", tie_word_embeddings=False)


def test_a_local_judge_takes_as_many_of_its_devices_as_its_heads_allow():
    rater = Rater("tiny-qwen2", smoke(judge="local", judge_max_tokens=128))
    assert list(rater.network.mesh.devices.flat) == jax.devices()[4:6]
    assert 1 < rater.rate([("A text. ", ["Is it good?"])])[0][0][0] < 5


@pytest.mark.parametrize(
    ("profile", "model", "parameters"),
    [
        slow("kaggle", "google/gemma-3-1b-it", 999_885_952),
        slow("kaggle", "Qwen/Qwen2.5-0.5B-Instruct", 494_032_768),
        ("colab", "Qwen/Qwen3-0.6B", 596_049_920),
        slow("colab", "meta-llama/Llama-3.2-1B-Instruct", 1_235_814_400),
    ],
)
def test_each_family_fits_at_full_size(profile, model, parameters, tmp_path):
    settings = choose(profile, {"model": model, "run_dir": str(tmp_path)}).settings
    budget = memory.memory_budget(settings)
    budget.check()
    assert math.isclose(budget.phases["train"]["weights"] * 2**30, 2 * parameters / settings.mesh_tp, rel_tol=1e-3)


def test_a_model_too_large_for_its_chip_is_refused(tmp_path):
    settings = choose("colab", {"model": "Qwen/Qwen3-4B", "run_dir": str(tmp_path)}).settings
    with pytest.raises(UserError, match=r"GiB a chip.*smaller model"):
        memory.memory_budget(settings).check()
