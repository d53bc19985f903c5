"""Tunix's own GRPOLearner at its best settings: tight padding and cache, no remat, no top-p sorting."""

import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import qwix
from flax import nnx
from transformers import AutoTokenizer
from tunix.models.llama3 import model as llama
from tunix.rl import rl_cluster
from tunix.rl.grpo.grpo_learner import GRPOConfig, GRPOLearner
from tunix.rl.rollout.base_rollout import RolloutConfig

from benchmarks.contenders import workload as w
from support.model.files import model_folder
from support.model.network import read_architecture

work = w.Workload.given()
gate = w.Gate(work)
groups_a_pass, dtype = w.peer_options()
folder = model_folder(w.MODEL)
architecture = read_architecture(json.loads((folder / "config.json").read_text()))
# Without this it computes another model, whose completions have other lengths.
llama.apply_rope = functools.partial(llama.apply_rope, rope_theta=architecture.config.rope_theta)
mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]).reshape(1, 1), ("fsdp", "tp"))
base = architecture.load(str(folder), architecture.config, mesh, jnp.dtype(dtype))
layers = "|".join(map(str, range(w.LAYERS - work.lora_layers, w.LAYERS)))
adapted = f"layers/({layers})/.*({'|'.join(architecture.projections)})"
provider = qwix.LoraProvider(module_path=adapted, rank=w.RANK, alpha=2 * w.RANK)
actor = qwix.apply_lora_to_model(base, provider, **base.get_model_input(), rngs=nnx.Rngs(0))
assert len(jax.tree.leaves(nnx.state(actor, nnx.LoRAParam))) == 2 * len(architecture.projections) * work.lora_layers
tokenizer = AutoTokenizer.from_pretrained(folder, pad_token="<empty_output>")
# Tunix adds a start token of its own, so its prompts lose their first.
prompts = [tokenizer.decode(tokenizer.encode(text)[1:]) for text in work.prompts]

engine = rl_cluster.RLCluster(
    actor=actor,
    reference=base,
    tokenizer=tokenizer,
    cluster_config=rl_cluster.ClusterConfig(
        role_to_mesh=dict.fromkeys([rl_cluster.Role.ACTOR, rl_cluster.Role.REFERENCE, rl_cluster.Role.ROLLOUT], mesh),
        gc_collect_after_weight_sync=False,
        training_config=rl_cluster.RLTrainingConfig(
            actor_optimizer=optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(w.LEARNING_RATE)),
            eval_every_n_steps=10 * w.MANY_STEPS,
            max_steps=w.MANY_STEPS,
            mini_batch_size=work.prompts_per_step,
            rollout_micro_batch_size=work.prompts_per_step,
            train_micro_batch_size=groups_a_pass,
            compute_logps_micro_batch_size=groups_a_pass,
            # Chunks spare the prompt's logits and recompute the rest, which pays only for a long prompt.
            compute_logps_chunk_size=work.max_new_tokens if work.prompt_tokens > work.max_new_tokens else 0,
        ),
        rollout_config=RolloutConfig(
            max_tokens_to_generate=work.max_new_tokens,
            max_prompt_length=work.prompt_tokens,
            kv_cache_size=work.prompt_tokens + work.max_new_tokens,
            temperature=work.temperature,
            top_p=1.0,
            seed=0,
            eos_tokens=list(work.stop_tokens),
        ),
    ),
)
stock_generate, lengths = gate.timed("sample", engine.generate), []


def generate(*arguments: Any, **options: Any) -> Any:
    engine.cluster_config.rollout_config.seed += 1  # Or every step would draw the same random numbers.
    output = stock_generate(*arguments, **options)
    lengths[:] = [
        min(len(tokens) + 1, work.max_new_tokens) for tokens in output.tokens
    ]  # The others count the stop token.
    return output


engine.generate = generate
reference = engine.get_ref_per_token_logps
engine.get_ref_per_token_logps = lambda **arguments: jax.block_until_ready(reference(**arguments))
config = GRPOConfig(num_generations=work.generations, beta=work.beta, kl_loss_mode="low_var_kl")
learner = GRPOLearner(engine, config, lambda prompts, completions, **_: gate.rewards(lengths))
learner.train(
    [
        {"prompts": np.array(prompts[i : i + work.prompts_per_step])}
        for i in range(0, len(prompts), work.prompts_per_step)
    ]
)
