"""Our changes to the models of Tunix 0.1.8. Three of its functions are replaced on import."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
from flax import nnx
from tunix.models import reference_attention
from tunix.models.gemma import model as gemma
from tunix.models.llama3 import model as llama
from tunix.utils import sharding_utils

Kernel = Callable[..., jax.Array]
_apply_rope = llama.apply_rope
_rope_theta: ContextVar[int] = ContextVar("rope_theta", default=1_000_000)
_attention: ContextVar[Kernel] = ContextVar("attention", default=reference_attention.reference_attention)


@contextmanager
def tracing_with(rope_theta: int, attention: Kernel) -> Iterator[None]:
    """Make layers traced in this context use this RoPE base and attention. Elsewhere, Tunix keeps its own."""
    theta_before, attention_before = _rope_theta.set(rope_theta), _attention.set(attention)
    try:
        yield
    finally:
        _rope_theta.reset(theta_before)
        _attention.reset(attention_before)


def _chosen_attention(*arrays: jax.Array, **options: Any) -> jax.Array:
    return _attention.get()(*arrays, **options)


def _rope_with_theta(inputs: jax.Array, positions: jax.Array, head_dim: int) -> jax.Array:
    """Apply RoPE with the model's own base. Tunix's Llama ignores `rope_theta`, which ruins SmolLM2's logits."""
    return _apply_rope(inputs, positions, head_dim, _rope_theta.get())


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


llama.apply_rope = _rope_with_theta
reference_attention.reference_attention = _chosen_attention
gemma.shard = llama.shard = sharding_utils.shard = _shard_on_any_platform
