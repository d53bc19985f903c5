"""A traced function's peak memory on one chip, found by following which arrays are alive.

Nothing is fused, which overstates the peak. XLA's padding and scratch space are not counted, which
understates it: a budget leaves a fifth of the chip for those.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from support.model.network import Network

KINDS = ("KV cache", "logits", "activations and copies")


def resident_bytes(shapes: Any) -> int:
    """The bytes that sharded inputs take on each chip."""
    return sum(math.prod(s.sharding.shard_shape(s.shape)) * s.dtype.itemsize for s in jax.tree.leaves(shapes))


class Tally:
    """Estimates peak memory for functions of a network, on a batch of `rows`."""

    def __init__(self, network: Network, rows: int, cache_slots: int = -1) -> None:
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
        fsdp = network.mesh.shape["fsdp"] if shape[:1] == (self._rows,) else 1
        is_cache = shape[1:] == (config.num_kv_heads, self._slots, config.head_dim)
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
