"""Our changes to the models of Tunix 0.1.8. Two of its functions are replaced on import."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import jax
from flax import nnx
from tunix.models.gemma import model as gemma
from tunix.models.llama3 import model as llama
from tunix.utils import sharding_utils

_rope_theta: ContextVar[int] = ContextVar("rope_theta", default=1_000_000)
_apply_rope = llama.apply_rope


@contextmanager
def rope_theta(theta: int) -> Iterator[None]:
    """Tunix's Llama ignores `config.rope_theta`, which ruins SmolLM2's logits. Trace it inside this."""
    token = _rope_theta.set(theta)
    try:
        yield
    finally:
        _rope_theta.reset(token)


def _rope_with_theta(inputs: jax.Array, positions: jax.Array, head_dim: int) -> jax.Array:
    return _apply_rope(inputs, positions, head_dim, _rope_theta.get())


def _shard_on_any_platform(x: jax.Array, axes: tuple[str | None, ...]) -> jax.Array:
    """Tunix skips activation sharding on a CPU, which would hide from our tests what fails on a TPU."""
    if jax.sharding.get_abstract_mesh().empty:
        return x
    return jax.lax.with_sharding_constraint(x, jax.sharding.PartitionSpec(*axes))


def contract_in_stored_order(layer: nnx.Module) -> None:
    """`jnp.einsum` contracts axes alphabetically, so "NH" transposes a weight for every token decoded."""
    for _, module in nnx.iter_modules(layer):
        if hasattr(module, "einsum_str"):
            module.einsum_str = module.einsum_str.replace("N", "A")


llama.apply_rope = _rope_with_theta
gemma.shard = llama.shard = sharding_utils.shard = _shard_on_any_platform
