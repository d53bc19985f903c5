"""Our changes to the models of Tunix 0.1.8. Their RoPE, attention kernel and sharding are replaced on import."""

import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from tunix.models import reference_attention
from tunix.utils import sharding_utils

from support.model.families import FAMILIES, Rope

Kernel = Callable[..., jax.Array]
_rope: ContextVar[Rope | None] = ContextVar("rope", default=None)
_attention: ContextVar[Kernel] = ContextVar("attention", default=reference_attention.reference_attention)


@contextmanager
def tracing_with(rope: Rope, attention: Kernel) -> Iterator[None]:
    """Make layers traced in this context use this RoPE and attention. Elsewhere, Tunix keeps its own."""
    rope_before, attention_before = _rope.set(rope), _attention.set(attention)
    try:
        yield
    finally:
        _rope.reset(rope_before)
        _attention.reset(attention_before)


def layer_arguments(layer: nnx.Module, x: jax.Array, positions: jax.Array, mask: jax.Array) -> tuple[Any, ...]:
    """What to call a layer with, inside `tracing_with`. Qwen 2's hands its `sin` to RoPE, so that carries positions."""
    if "sin" in inspect.signature(type(layer).__call__).parameters:
        return x, None, mask, positions, None
    return x, positions, None, mask


def _chosen_attention(*arrays: jax.Array, **options: Any) -> jax.Array:
    return _attention.get()(*arrays, **options)


def _chosen_rope(stock: Kernel) -> Kernel:
    """Tunix's Llama ignores `rope_theta` and has no scaling, and its Gemmas fix the base or which layers have which."""

    def apply(inputs: jax.Array, positions: jax.Array, *more: Any, **options: Any) -> jax.Array:
        rope = _rope.get()
        return _rotated(inputs, positions, rope) if rope else stock(inputs, positions, *more, **options)

    return apply


def _rotated(inputs: jax.Array, positions: jax.Array, rope: Rope) -> jax.Array:
    size = inputs.shape[-1]
    timescale = rope.theta ** (2 * jnp.arange(size // 2, dtype=jnp.float32) / size)
    if rope.stretch:
        timescale *= jnp.array(rope.stretch, jnp.float32)
    angles = (positions[..., None] / timescale[None, None])[..., None, :]
    sin, cos, (first, second) = jnp.sin(angles), jnp.cos(angles), jnp.split(inputs, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(inputs.dtype)


def _shard_on_any_platform(x: jax.Array, axes: tuple[str | None, ...]) -> jax.Array:
    """Shard an activation, on a CPU too. Tunix skips it there, which would hide from tests what fails on a TPU."""
    if jax.sharding.get_abstract_mesh().empty:
        return x
    return jax.lax.with_sharding_constraint(x, jax.sharding.PartitionSpec(*axes))


def avoid_transposes(layer: nnx.Module) -> None:
    """Change a layer's matrix products, in place, to equal ones for which XLA transposes nothing large."""
    for _, module in nnx.iter_modules(layer):
        if isinstance(module, nnx.Linear):
            module.dot_general = _matrix_product
        elif hasattr(module, "einsum_str"):
            # `jnp.einsum` contracts axes alphabetically, so "NH" transposes a weight for every token decoded.
            module.einsum_str = module.einsum_str.replace("N", "A")


def _matrix_product(x: jax.Array, kernel: jax.Array, _axes: Any, **options: Any) -> jax.Array:
    """`x` times `kernel`, which is [in, out], or [out, in] in the copy that `merging` makes for decoding.

    With rows and tokens as two axes, XLA copies every activation to transpose it for the adapters' gradient.
    """
    flat, axes = x.reshape(-1, x.shape[-1]), (((1,), (0,)), ((), ()))
    if len(kernel) == x.shape[-1]:
        product = jax.lax.dot_general(flat, kernel, axes, **options)
    else:
        # A CPU repacks the right operand at every call, so that should be the small one. XLA would swap them back.
        fixed = jax.lax.optimization_barrier
        product = fixed(jax.lax.dot_general(kernel, fixed(flat.T), axes, **options)).T
    return product.reshape(*x.shape[:-1], -1)


def _replace_functions() -> None:
    reference_attention.reference_attention = _chosen_attention
    sharding_utils.shard = _shard_on_any_platform
    for path in {family.model.rpartition(".")[0] for family in FAMILIES.values()}:
        names = vars(importlib.import_module(f"tunix.models.{path}"))
        (rope,) = names.keys() & {"apply_rope", "apply_rotary_embedding"}
        names |= {rope: _chosen_rope(names[rope]), "shard": _shard_on_any_platform}


_replace_functions()
