"""Our gradient and our checkpoints, held against stock Tunix."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import qwix
from flax import nnx
from transformers import AutoTokenizer
from tunix.generate.sampler import CacheConfig, Sampler
from tunix.models.llama3 import model as llama
from tunix.rl import rl_cluster
from tunix.rl.grpo.drgrpo_learner import DrGRPOConfig, DrGRPOLearner
from tunix.rl.grpo.grpo_learner import GRPOConfig, GRPOLearner
from tunix.rl.rollout.base_rollout import RolloutConfig
from tunix.sft.checkpoint_manager import CheckpointManager

from support.grpo import outcome_advantages, padded
from support.model.loading import load_policy
from support.model.sampling import Plan, sample
from support.reward.adapters import tunix_reward
from support.reward.scoring import LocalScorer
from support.run import checkpoints
from support.run.folder import RunFolder
from support.training.learner import Learner
from tests.helpers import logits_of, own_logprobs, random_adapters, rollout_of, shipped_rules, smoke

pytestmark = pytest.mark.slow


def stock_models(policy, settings, adapters=None):
    network, architecture = policy.network, policy.network.architecture
    base = architecture.load(str(policy.folder), network.config, network.mesh, jnp.float32)
    pattern = f".*({'|'.join(architecture.projections)})"
    provider = qwix.LoraProvider(module_path=pattern, rank=settings.lora_rank, alpha=settings.lora_alpha)
    actor = qwix.apply_lora_to_model(base, provider, **base.get_model_input(), rngs=nnx.Rngs(0))
    for name, layer, variable in variables(actor) if adapters else []:
        variable.set_value(jax.device_put(np.array(adapters[name])[layer], variable.get_value().sharding))
    return base, actor


@contextlib.contextmanager
def stock_rope(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(llama, "apply_rope", functools.partial(llama.apply_rope, rope_theta=100_000))
        yield


def variables(actor):
    flat = nnx.to_flat_state(nnx.state(actor, nnx.LoRAParam))
    return [("/".join(path[2:]), path[1], variable) for path, variable in flat]


@pytest.mark.parametrize(
    ("model", "mesh", "algorithm"),
    [("tiny-gemma2", (2, 4), "grpo"), ("tiny-llama", (1, 1), "grpo"), ("tiny-llama", (1, 1), "dr_grpo")],
)
def test_the_gradient_equals_grpo_learners(model, mesh, algorithm, monkeypatch):
    settings = smoke(model=model, mesh_fsdp=mesh[0], mesh_tp=mesh[1], algorithm=algorithm, beta=0.5, noise_floor=0)
    policy = load_policy(settings)
    adapters = random_adapters(policy.network)
    base, actor = stock_models(policy, settings, adapters)
    roles = [rl_cluster.Role.ACTOR, rl_cluster.Role.REFERENCE, rl_cluster.Role.ROLLOUT]
    tokenizer = AutoTokenizer.from_pretrained(policy.folder)
    engine = rl_cluster.RLCluster(
        actor=actor,
        reference=base,
        tokenizer=tokenizer,
        cluster_config=rl_cluster.ClusterConfig(
            role_to_mesh=dict.fromkeys(roles, policy.network.mesh),
            training_config=rl_cluster.RLTrainingConfig(
                actor_optimizer=optax.sgd(1.0), eval_every_n_steps=9, max_steps=1
            ),
            rollout_config=RolloutConfig(
                max_tokens_to_generate=16, max_prompt_length=16, kv_cache_size=32, eos_tokens=list(range(100, 112))
            ),
        ),
    )
    kind, config = (GRPOLearner, GRPOConfig) if algorithm == "grpo" else (DrGRPOLearner, DrGRPOConfig)
    ours_as_reward, rewards, examples = (tunix_reward(LocalScorer(shipped_rules(), profile="smoke"), list, 99), [], [])

    def reward(prompts, completions, answer):
        rewards.extend(np.add(ours_as_reward(prompts, completions, answer=answer), np.arange(8) % 3))
        return list(rewards)

    stock = kind(engine, config(num_generations=4, beta=0.5, kl_loss_mode="low_var_kl"), reward)
    make_example = stock._generate_and_compute_advantage
    stock._generate_and_compute_advantage = lambda *a, **k: examples.append(make_example(*a, **k)) or examples[-1]
    with stock_rope(monkeypatch), policy.network.mesh:
        stock.train([{"prompts": np.array(["What is 1+1?", "What now?"]), "answer": np.array(["2", "3"])}])

    (example,) = jax.device_get(examples)
    rows = [ids[mask].tolist() for ids, mask in zip(example.completion_ids, example.completion_mask, strict=True)]
    assert len(set(map(len, rows))) > 2
    rollouts, by_token, learner = [], [], Learner(policy, settings)
    for at in (0, 4):
        prompt, advantages = (
            example.prompt_ids[at][example.prompt_mask[at]].tolist(),
            outcome_advantages(rewards[at : at + 4], 0, settings),
        )
        kept = [(row, a) for row, a in zip(rows[at : at + 4], advantages, strict=True) if row]
        logprobs = [own_logprobs(policy, adapters, prompt, row) for row, _ in kept]
        rollouts.append(rollout_of(prompt, [row for row, _ in kept], logprobs))
        by_token += [[a] * len(row) for row, a in kept]
    gradient, _ = learner.gradient(adapters, rollouts, padded(by_token, 16))
    for name, layer, variable in variables(engine.actor_trainer.model):
        wanted = np.array(adapters[name][layer]) - np.array(variable.get_value())
        assert np.abs(wanted).max() > 1e-3
        np.testing.assert_allclose(gradient[name][layer], wanted, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("model", "mesh", "merge"), [("tiny-gemma2", (2, 4), False), ("tiny-llama", (1, 1), True)])
def test_greedy_decoding_equals_tunixs_sampler(model, mesh, merge, monkeypatch):
    settings = smoke(model=model, mesh_fsdp=mesh[0], mesh_tp=mesh[1], merge_for_decoding=merge)
    policy, texts = load_policy(settings), ["What is 1+1?", "What now?"]
    adapters, config = random_adapters(policy.network), policy.network.config
    cache = CacheConfig(32, config.num_layers, config.num_kv_heads, config.head_dim)
    stock = Sampler(stock_models(policy, settings, adapters)[1], AutoTokenizer.from_pretrained(policy.folder), cache)
    with stock_rope(monkeypatch), policy.network.mesh:
        wanted = stock(texts, 12, max_prompt_length=16, eos_tokens=[1], return_logprobs=True)
    prompts = [[2, *policy.chat.encode(text)] for text in texts]
    groups = sample(policy, adapters, prompts, Plan(2, 16, 12, (1,), prefix=tuple(prompts[0][:3])))
    for group, tokens, logprobs in zip(groups, wanted.tokens, wanted.logprobs, strict=True):
        assert [each.tokens for each in group] == [tokens.tolist()] * 2
        np.testing.assert_allclose([each.logprobs for each in group], [logprobs] * 2, atol=1e-4)


@pytest.mark.parametrize("loader", ["orbax", "tunix"])
def test_a_checkpoint_restores_into_plain_tunix(policy, tmp_path, loader):
    run, adapters = RunFolder.open(smoke(run_dir=tmp_path)), random_adapters(policy.network)
    state = Learner(policy, run.settings).start(adapters)
    checkpoints.save(run, policy.network, checkpoints.Checkpoint(state, None, checkpoints.Progress(step=7)))
    _, actor = stock_models(policy, run.settings)
    if loader == "orbax":
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), nnx.state(actor, nnx.LoRAParam)
        )
        nnx.update(actor, ocp.StandardCheckpointer().restore(tmp_path / "checkpoints/actor/7/model_params", shapes))
    else:
        assert CheckpointManager(str(run.checkpoints)).maybe_restore(actor, restore_only_lora_params=True)[0] == 7
    tokens = np.arange(24).reshape(2, 12)
    mask = np.broadcast_to(np.tri(12, dtype=bool), (2, 12, 12))
    found = nnx.jit(lambda model: model(tokens, np.tile(np.arange(12), (2, 1)), None, mask)[0])(actor)
    np.testing.assert_allclose(found, logits_of(policy.network, policy.weights, adapters, tokens), atol=1e-4)
