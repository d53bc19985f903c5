"""What we replace inside the layers of Tunix 0.1.8: attention, RoPE, sharding and the order of matrix products.

Importing this patches Tunix's modules. Outside `tracing_with`, they keep their own attention and RoPE.
"""

import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax._src.lax.lax import _dot_general_lower
from jax.interpreters import mlir
from tunix.models import reference_attention
from tunix.utils import sharding_utils

from support.model.families import FAMILIES, Rope

MAX_QUERY_BLOCKS = 4
MIN_BLOCK_TOKENS = 128
MASKED_SCORE = -1e30

Kernel = Callable[..., jax.Array]
_rope: ContextVar[Rope | None] = ContextVar("rope", default=None)
_attention: ContextVar[Kernel] = ContextVar("attention", default=reference_attention.reference_attention)


@contextmanager
def tracing_with(rope: Rope, attention: Kernel) -> Iterator[None]:
    """Make layers traced in this context use this RoPE and attention."""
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


def avoid_transposes(layer: nnx.Module) -> None:
    """Change a layer's matrix products, in place, to equal ones for which XLA transposes nothing large."""
    for _, module in nnx.iter_modules(layer):
        if isinstance(module, nnx.Linear):
            module.dot_general = _matrix_product
            module.promote_dtype = lambda arrays, **_: arrays
        elif hasattr(module, "einsum_str"):
            # `jnp.einsum` contracts axes alphabetically, so "NH" transposes a weight for every token decoded.
            module.einsum_str = module.einsum_str.replace("N", "A")


class Segment(NamedTuple):
    """Keys and values, each [owners, key/value heads, slots, head size]. Neighbouring rows share an owner."""

    keys: jax.Array
    values: jax.Array


class LayerCache(NamedTuple):
    """What rows have read, in order: say, one segment for them all, one for each prompt and one for each row."""

    segments: tuple[Segment, ...]
    next_slot: jax.Array | None = None
    """Where new tokens go in the last segment. If None, they make a segment of their own."""


class Lanes(NamedTuple):
    """Which new tokens a layer computes: identical ones share a lane, and the cache still receives them all.

    A member is a row of the cache, with one new token.
    """

    lane_of: jax.Array
    """[shards, members]: the lane that computes each."""
    member_of: jax.Array
    """[shards, lanes]: a member that each lane stands for."""


@dataclass
class Attention:
    """The attention kernel for one call of one layer. Afterwards, `cache` holds that call's tokens too.

    Tests hold it equal to Tunix's. Heads come before tokens, in the cache too, so that nothing large is
    transposed. And no query is compared with keys far ahead of it, which the mask would hide anyway.
    """

    cache: LayerCache | None
    lanes: Lanes | None = None
    gain: float = 1.0
    """Multiplies the layer's own scale. Tunix's Gemmas do not read `query_pre_attn_scalar`."""

    def __call__(
        self,
        query: jax.Array,
        keys: jax.Array,
        values: jax.Array,
        *,
        scale: float,
        attn_mask: jax.Array,
        logits_soft_cap: float | None = None,
        **_: Any,
    ) -> jax.Array:
        """Takes and returns [rows, tokens, heads, head size]. The mask must hide every later token.

        With lanes, those first two axes are shards and lanes, while the mask keeps the cache's rows.
        """
        lanes = self.lanes
        if lanes:
            query, keys, values = (pick(x, lanes.lane_of).reshape(-1, 1, *x.shape[2:]) for x in (query, keys, values))
        rows, tokens, _heads, size = query.shape
        grouped = jnp.moveaxis((query * (scale * self.gain)).reshape(rows, tokens, keys.shape[2], -1, size), 1, 3)
        new = Segment(keys.swapaxes(1, 2), values.swapaxes(1, 2))
        if self.cache:
            self.cache = _appended(self.cache, new)
            mixed = _attend(grouped, self.cache.segments, attn_mask, logits_soft_cap)
        else:
            count = min(max(tokens // MIN_BLOCK_TOKENS, 1), MAX_QUERY_BLOCKS)
            blocks = []
            for start, end in itertools.pairwise(tokens * index // count for index in range(count + 1)):
                seen = Segment(new.keys[:, :, :end], new.values[:, :, :end])
                blocks.append(_attend(grouped[..., start:end, :], [seen], attn_mask[:, start:end], logits_soft_cap))
            mixed = jnp.concatenate(blocks, axis=3)
        mixed = jnp.moveaxis(mixed, 3, 1).reshape(query.shape)
        return pick(mixed.reshape(*lanes.lane_of.shape, *query.shape[2:]), lanes.member_of) if lanes else mixed


@functools.partial(jax.jit, static_argnums=1)
def within_window(mask: jax.Array, window: int) -> jax.Array:
    """The mask [rows, query, key] with only the last `window` keys that each query sees.

    A query sees just its own past, in order, in a packed row and in the cache alike. So counting
    what it sees gives the distance in positions, however far apart the keys are stored.
    """
    return mask & (jax.lax.cumsum(mask.astype(jnp.int32), axis=2, reverse=True) <= window)


def pick(array: jax.Array, indices: jax.Array) -> jax.Array:
    """`array[shard, indices[shard]]` for each shard, so that nothing crosses between chips."""
    return jax.vmap(lambda own, at: own[at])(array, indices)


def _appended(cache: LayerCache, new: Segment) -> LayerCache:
    if cache.next_slot is None:
        return LayerCache((*cache.segments, new))
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=cache.next_slot, axis=2)
    last = jax.tree.map(write, cache.segments[-1], new)
    return LayerCache((*cache.segments[:-1], last), cache.next_slot + new.keys.shape[2])


def _attend(query: jax.Array, segments: Sequence[Segment], mask: jax.Array, cap: float | None) -> jax.Array:
    """Masked softmax attention. `query` is [rows, key/value heads, heads that share one, tokens, head size]."""
    edges = itertools.pairwise(itertools.accumulate((each.keys.shape[2] for each in segments), initial=0))
    parts = [_attend_to(each, query, mask[..., a:b], cap) for each, (a, b) in zip(segments, edges, strict=True)]
    mixed, total, _ = functools.reduce(_joined, parts)
    return (mixed / total).astype(query.dtype)


def _attend_to(segment: Segment, query: jax.Array, mask: jax.Array, cap: float | None) -> list[jax.Array]:
    """The weighted sum of one segment's values, the sum of the weights, and the score that has a weight of 1."""
    owners, by_owner_and_head = len(segment.keys), ((0, 1), (0, 1))
    # An owner's rows go into one product, so that its keys are read once.
    query, mask = (x.reshape(owners, -1, *x.shape[1:]).swapaxes(1, 2) for x in (query, mask[:, None, None]))
    # Not einsum, which may swap its operands and transpose the result.
    scores = jax.lax.dot_general(query, segment.keys, (([5], [3]), by_owner_and_head)).astype(jnp.float32)
    if cap:
        scores = jnp.tanh(scores / cap) * cap
    # Added, not selected, so that the backward pass stores no mask.
    scores += jnp.where(mask, 0, MASKED_SCORE)
    peak = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - peak)
    mixed = jax.lax.dot_general(weights.astype(query.dtype), segment.values, (([5], [2]), by_owner_and_head))
    return [jax.lax.collapse(x.swapaxes(1, 2), 0, 2) for x in (mixed, weights.sum(axis=-1, keepdims=True), peak)]


def _joined(first: list[jax.Array], second: list[jax.Array]) -> list[jax.Array]:
    """What `_attend_to` gives for two segments together."""
    peak = jnp.maximum(first[2], second[2])
    one, other = jnp.exp(first[2] - peak), jnp.exp(second[2] - peak)
    return [one * first[0] + other * second[0], one * first[1] + other * second[1], peak]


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


def _matrix_product(x: jax.Array, kernel: jax.Array, _axes: Any, **options: Any) -> jax.Array:
    """`x` times `kernel`, which is [in, out], or [out, in] in the copy that `for_decoding` makes.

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


def _lower_product(context: Any, lhs: Any, rhs: Any, **options: Any) -> Any:
    """On a CPU, multiply float32 by bfloat16 as a TPU does, by rounding the first. XLA would widen the second."""
    if {operand.dtype.name for operand in context.avals_in} != {"float32", "bfloat16"}:
        return _dot_general_lower(context, lhs, rhs, platform="cpu", **options)

    def product(*operands: jax.Array) -> jax.Array:
        rounded = [operand.astype(jnp.bfloat16) for operand in operands]
        # XLA's fast kernel has a float32 result, and takes no transpose that is folded into it.
        wide = options | {"preferred_element_type": jnp.dtype("float32")}
        result = jax.lax.dot_general_p.bind(*jax.lax.optimization_barrier(rounded), **wide)
        return result.astype(context.avals_out[0].dtype)

    return mlir.lower_fun(product, multiple_results=False)(context, lhs, rhs)


def _replace_functions() -> None:
    mlir.register_lowering(jax.lax.dot_general_p, _lower_product, platform="cpu")
    reference_attention.reference_attention = _chosen_attention
    sharding_utils.shard = _shard_on_any_platform
    for path in {family.model.rpartition(".")[0] for family in FAMILIES.values()}:
        names = vars(importlib.import_module(f"tunix.models.{path}"))
        (rope,) = names.keys() & {"apply_rope", "apply_rotary_embedding"}
        names |= {rope: _chosen_rope(names[rope]), "shard": _shard_on_any_platform}


_replace_functions()
