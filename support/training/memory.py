"""Will it fit? The real steps are traced at full size, with no weights and no accelerator.

Nothing is fused, which overstates the peak. XLA's padding and scratch space are not counted, which
understates it: a budget leaves a fifth of the chip for those.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.sharding import AbstractMesh, AxisType

from support.errors import UserError
from support.judge.local import QUESTIONS_AT_ONCE, expected_digit, final_hidden
from support.model import sampling
from support.model.devices import AXES, by_rows
from support.model.files import find_config
from support.model.loading import policy_network
from support.model.logprobs import Rows
from support.model.network import Arrays, Network, Weights, read_architecture
from support.model.sampling import for_decoding
from support.settings import Settings
from support.training import learner

KINDS = ("KV cache", "logits", "activations and copies")

USABLE_SHARE = 0.8
GIB = 1 << 30


def resident_bytes(shapes: Any) -> int:
    """The bytes that sharded inputs take on each chip."""
    return sum(math.prod(s.sharding.shard_shape(s.shape)) * s.dtype.itemsize for s in jax.tree.leaves(shapes))


class Tally:
    """Estimates peak memory for functions of a network, whose batches have these numbers of `rows`."""

    def __init__(self, network: Network, *rows: int, cache_slots: Collection[int] = ()) -> None:
        self._network, self._rows, self._slots = network, rows, cache_slots
        self._known: dict[tuple[int, tuple[bool, ...]], np.ndarray] = {}

    def peak(self, function: Callable[..., Any], *shapes: Any) -> dict[str, int]:
        """Bytes of each kind at the worst moment, beyond the inputs."""
        jaxpr = jax.make_jaxpr(function)(*shapes).jaxpr
        return dict(zip(KINDS, self._walk(jaxpr, (False,) * len(jaxpr.invars)).tolist(), strict=True))

    def _size(self, var: Any) -> np.ndarray:
        """An array's bytes on one chip, under its kind in KINDS.

        A trace does not say how intermediates are split, so their axes are recognised by length.
        """
        network, config, shape = self._network, self._network.config, var.aval.shape
        vocabulary = network.spec.vocabulary
        by_head = len(shape) >= 4 and {config.num_heads, config.num_kv_heads} & set(shape[1:])
        tp = network.mesh.shape["tp"] if by_head or {vocabulary, config.hidden_dim} & set(shape) else 1
        fsdp = network.mesh.shape["fsdp"] if shape and shape[0] in self._rows else 1
        is_cache = any(shape[1:] == (config.num_kv_heads, slots, config.head_dim) for slots in self._slots)
        size = np.zeros(len(KINDS), np.int64)
        size[0 if is_cache else 1 if vocabulary in shape else 2] = (
            math.prod(shape) * var.aval.dtype.itemsize // (tp * fsdp)
        )
        return size

    def _walk(self, jaxpr: Any, spent: Sequence[bool]) -> np.ndarray:
        """The most that memory rises within a call. `spent` marks inputs that the caller is done with."""
        key = id(jaxpr), tuple(spent)
        if key in self._known:
            return self._known[key]
        last_use = {v: i for i, eqn in enumerate(jaxpr.eqns) for v in eqn.invars if isinstance(v, core.Var)}
        last_use |= {v: len(jaxpr.eqns) for v in jaxpr.outvars if isinstance(v, core.Var)}
        owned = {var for var, is_spent in zip(jaxpr.invars, spent, strict=True) if is_spent}
        level = peak = np.zeros(len(KINDS), np.int64)
        for index, eqn in enumerate(jaxpr.eqns):
            dying = {v for v in eqn.invars if isinstance(v, core.Var) and v in owned and last_use[v] == index}
            made = sum(map(self._size, eqn.outvars), np.zeros_like(level))
            rises = [self._walk(inner, self._spent(inner, eqn, dying)) for inner in core.jaxprs_in_params(eqn.params)]
            # The embedding is transposed inside its matrix product, never into a second copy.
            is_view = eqn.primitive.name == "transpose" and eqn.invars[0] not in owned
            if not is_view:
                peak = max([peak, *(level + rise for rise in rises or [made])], key=np.sum)
                owned |= set(eqn.outvars)
                dying |= {var for var in eqn.outvars if var not in last_use}
                level = level + made - sum(map(self._size, dying), np.zeros_like(level))
        self._known[key] = peak
        return peak

    @staticmethod
    def _spent(inner: Any, eqn: Any, dying: set[Any]) -> list[bool]:
        """For each input of an inner call, whether the caller is done with it.

        A call's inputs are the last of its equation's. Of a loop's, only the carry is used up.
        """
        reused = len(eqn.invars) - len(eqn.outvars) if eqn.primitive.name in ("while", "scan") else 0
        spent = [i >= reused and isinstance(v, core.Var) and v in dying for i, v in enumerate(eqn.invars)]
        return spent[len(spent) - len(inner.invars) :]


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


def _mesh(fsdp: int, tp: int) -> AbstractMesh:
    # Named outright: later releases of JAX default to Explicit axes, which Tunix's models cannot run under.
    return AbstractMesh((fsdp, tp), AXES, (AxisType.Auto,) * len(AXES))


def _batch(network: Network, shape: tuple[int, int], dtype: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=by_rows(network.mesh))


def memory_budget(settings: Settings) -> Budget:
    """Each phase's peak memory on one chip, at the longest prompt and completion that the settings allow."""
    network = policy_network(find_config(settings.model), _mesh(*settings.policy_mesh_shape), settings)
    adapter_bytes = resident_bytes(network.adapter_shapes)
    state = learner.state_shapes(network, learner.make_optimizer(settings))
    held = {
        "weights": resident_bytes(network.shapes),
        "adapters and optimiser": resident_bytes(state) + adapter_bytes * settings.may_start_trained,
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
    plan = sampling.Plan(generations, settings.max_prompt_tokens, cap, stop_tokens=(1,))

    def run(weights: Weights, adapters: Arrays) -> Any:
        prompts, lengths = jnp.zeros((rows, plan.rest_widths[-1]), int), jnp.ones(rows, int)
        model = (network, *for_decoding(network, weights, adapters, settings.decodes_merged))
        last, cache = sampling.prefill(*model, prompts, lengths, plan)
        key, lanes = jnp.zeros(2, jnp.uint32), rows * generations // network.mesh.shape["fsdp"]
        state = sampling.begin(network, weights.non_layer, last, cache, key, 1.0, plan)
        return sampling.decode(*model, state, lengths, key, 1.0, 0, lanes, plan)

    tally = Tally(network, rows, rows * generations, cache_slots=(plan.rest_widths[-1], cap))
    return tally.peak(run, network.shapes, network.adapter_shapes)


def _learning(network: Network, settings: Settings) -> dict[str, dict[str, int]]:
    shape = (settings.rows_per_batch, learner.row_widths(settings)[-1])
    rows = Rows(*[_batch(network, shape, jnp.int32)] * len(Rows._fields))

    def reference(weights: Weights, adapters: Arrays, rows: Rows) -> Any:
        logprobs = learner.packed_logprobs(network, weights, rows, settings)
        return logprobs(adapters if settings.may_start_trained else None)

    def train(weights: Weights, adapters: Arrays, rows: Rows) -> Any:
        logprobs, backward = jax.vjp(learner.packed_logprobs(network, weights, rows, settings), adapters)
        return backward(logprobs)

    inputs = (network.shapes, network.adapter_shapes, rows)
    return {
        "reference": Tally(network, settings.rows_per_batch).peak(reference, *inputs),
        "train": Tally(network, settings.rows_per_batch).peak(train, *inputs),
    }


def _judging(settings: Settings) -> dict[str, int]:
    architecture = read_architecture(find_config(settings.judge_name))
    tp = architecture.spec.widest_tp(settings.judge_devices or 1)
    network = Network(architecture, _mesh(1, tp), settings.dtype)

    def rate(weights: Weights, rows: Rows) -> Any:
        hidden = final_hidden(network, weights, rows)
        return expected_digit(network, weights.non_layer, hidden, jnp.arange(QUESTIONS_AT_ONCE), jnp.arange(5))

    rows = Rows(*[_batch(network, (1, settings.judge_max_tokens), jnp.int32)] * len(Rows._fields))
    return {"weights": resident_bytes(network.shapes)} | Tally(network, 1).peak(rate, network.shapes, rows)
