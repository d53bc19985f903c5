"""Will it fit? The real steps are traced at full size, with no weights and no accelerator."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from support.errors import UserError
from support.model import decoding, sampling
from support.model.architectures import read_architecture
from support.model.devices import AXES, by_rows
from support.model.files import find_config
from support.model.loading import policy_network
from support.model.merging import for_decoding
from support.model.network import Arrays, Network, Weights
from support.model.packing import Rows
from support.model.peak_memory import Tally, resident_bytes
from support.model.rater import QUESTIONS_AT_ONCE, expected_digit, final_hidden
from support.settings import Settings
from support.training import learner

USABLE_SHARE = 0.8
GIB = 1 << 30


@dataclass(frozen=True)
class Budget:
    phases: dict[str, dict[str, float]]
    """GiB on one chip at each phase's peak, by what holds it."""
    limit: float

    def check(self) -> None:
        for phase, parts in self.phases.items():
            if sum(parts.values()) > self.limit:
                raise UserError(
                    f"The {phase} phase needs {sum(parts.values()):.1f} GiB a chip, and {self.limit:.1f} are usable. "
                    "Keep remat and logit_chunk on and merge_for_decoding off, lower prompts_per_step, eval_batch, "
                    "rows_per_device or max_new_tokens, choose a smaller model, or correct chip_memory_gib."
                )


def _batch(network: Network, shape: tuple[int, int], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=by_rows(network.mesh))


def memory_budget(settings: Settings) -> Budget:
    """Each phase's peak memory on one chip, at the longest prompt and completion that the settings allow."""
    network = policy_network(find_config(settings.model), AbstractMesh(settings.policy_mesh_shape, AXES), settings)
    adapter_bytes = resident_bytes(network.adapter_shapes)
    state = learner.state_shapes(network, learner.make_optimizer(settings))
    held = {
        "weights": resident_bytes(network.shapes),
        "adapters and optimiser": resident_bytes(state) + adapter_bytes * settings.starts_trained,
    }
    evaluation_cap = settings.eval_max_new_tokens or settings.max_new_tokens
    peaks = {
        "decode": _sampling(
            network, settings, settings.prompts_per_step, settings.generations, settings.max_new_tokens
        ),
        **_learning(network, settings),
        # The new state is built beside the old one, from the gradient and Adam's direction.
        "update": {"activations and copies": resident_bytes(state) + 2 * adapter_bytes},
        "evaluation": _sampling(network, settings, settings.eval_batch, 1, evaluation_cap),
    }
    for phase in ("reference", "train"):
        peaks[phase]["activations and copies"] += adapter_bytes  # The gradient summed so far.
    phases = {phase: held | peak for phase, peak in peaks.items()}
    if settings.judge == "local":
        phases["judge"] = _judging(settings)
        if not settings.judge_devices:
            sharing = phases["judge"]["weights"]
            phases = {name: parts | {"weights": held["weights"] + sharing} for name, parts in phases.items()}
    in_gib = {phase: {name: size / GIB for name, size in parts.items()} for phase, parts in phases.items()}
    return Budget(in_gib, USABLE_SHARE * settings.chip_memory_gib)


def _sampling(network: Network, settings: Settings, rows: int, generations: int, cap: int) -> dict[str, int]:
    plan = decoding.Plan(generations, settings.max_prompt_tokens, cap, stop_tokens=(1,))

    def run(weights: Weights, adapters: Arrays) -> Any:
        prompts, lengths = jnp.zeros((rows, plan.rest_widths[-1]), int), jnp.ones(rows, int)
        model = (network, *for_decoding(network, weights, adapters, settings.decodes_merged))
        last, cache = sampling.prefill(*model, prompts, lengths, plan)
        key, lanes = jnp.zeros(2, jnp.uint32), rows * generations // network.mesh.shape["fsdp"]
        state = decoding.begin(network, weights.non_layer, last, cache, key, 1.0, plan)
        return decoding.decode(*model, state, lengths, key, 1.0, 0, lanes, plan)

    return Tally(network, rows, plan.slots).peak(run, network.shapes, network.adapter_shapes)


def _learning(network: Network, settings: Settings) -> dict[str, dict[str, int]]:
    shape = (settings.rows_per_batch, learner.row_widths(settings)[-1])
    rows = Rows(*[_batch(network, shape, jnp.int32)] * len(Rows._fields))

    def reference(weights: Weights, adapters: Arrays, rows: Rows) -> Any:
        return learner.packed_logprobs(network, weights, rows, settings)(adapters if settings.starts_trained else None)

    def train(weights: Weights, adapters: Arrays, rows: Rows) -> Any:
        logprobs, backward = jax.vjp(learner.packed_logprobs(network, weights, rows, settings), adapters)
        return backward(logprobs)

    inputs = (network.shapes, network.adapter_shapes, rows)
    return {
        "reference": Tally(network, settings.rows_per_batch).peak(reference, *inputs),
        "train": Tally(network, settings.rows_per_batch).peak(train, *inputs),
    }


def _judging(settings: Settings) -> dict[str, int]:
    architecture = read_architecture(find_config(settings.judge_model or settings.local_judge_model))
    tp = architecture.spec.widest_tp(settings.judge_devices or 1)
    network = Network(architecture, AbstractMesh((1, tp), AXES), settings.dtype)

    def rate(weights: Weights, rows: Rows) -> Any:
        hidden = final_hidden(network, weights, rows)
        return expected_digit(network, weights.non_layer, hidden, jnp.arange(QUESTIONS_AT_ONCE), jnp.arange(5))

    rows = Rows(*[_batch(network, (1, settings.judge_max_tokens), jnp.int32)] * len(Rows._fields))
    return {"weights": resident_bytes(network.shapes)} | Tally(network, 1).peak(rate, network.shapes, rows)
