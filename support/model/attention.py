"""The attention kernel that runs inside Tunix's layers. Tests hold it equal to theirs.

Heads come before tokens, in the cache too, so that nothing large is transposed. And no query is
compared with keys far ahead of it, which the mask would hide anyway.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

MAX_QUERY_BLOCKS = 4
MIN_BLOCK_TOKENS = 128
MASKED_SCORE = -1e30


class LayerCache(NamedTuple):
    """Keys and values are [rows, key/value heads, slots, head size]."""

    keys: jax.Array
    values: jax.Array
    next_slot: jax.Array


class Lanes(NamedTuple):
    """Which new tokens a layer computes: identical ones share a lane, and the cache still receives them all.

    A shard's rows of the cache and their new tokens are flattened into one axis of members.
    """

    lane_of: jax.Array
    """[shards, members]: the lane that computes each."""
    member_of: jax.Array
    """[shards, lanes]: a member that each lane stands for."""


def pick(array: jax.Array, indices: jax.Array) -> jax.Array:
    """`array[shard, indices[shard]]` for each shard, so that nothing crosses between chips."""
    return jax.vmap(lambda own, at: own[at])(array, indices)


@functools.partial(jax.jit, static_argnums=1)
def within_window(mask: jax.Array, window: int) -> jax.Array:
    """The mask [rows, query, key] with only the last `window` keys that each query sees.

    A query sees just its own past, in order, in a packed row and in the cache alike. So counting
    what it sees gives the distance in positions, however far apart the keys are stored.
    """
    return mask & (jax.lax.cumsum(mask.astype(jnp.int32), axis=2, reverse=True) <= window)


@dataclass
class Attention:
    """The attention function for one call of one layer. Afterwards, `cache` holds that call's tokens too."""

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
            query, keys, values = (
                pick(x, lanes.lane_of).reshape(*attn_mask.shape[:2], *x.shape[2:]) for x in (query, keys, values)
            )
        rows, tokens, _heads, size = query.shape
        grouped = jnp.moveaxis((query * (scale * self.gain)).reshape(rows, tokens, keys.shape[2], -1, size), 1, 3)
        keys, values = keys.swapaxes(1, 2), values.swapaxes(1, 2)
        if self.cache:
            slot = self.cache.next_slot
            keys = jax.lax.dynamic_update_slice_in_dim(self.cache.keys, keys, slot, 2)
            values = jax.lax.dynamic_update_slice_in_dim(self.cache.values, values, slot, 2)
            self.cache = LayerCache(keys, values, slot + tokens)
            blocks = [(slice(None), slice(None))]
        else:
            count = min(max(tokens // MIN_BLOCK_TOKENS, 1), MAX_QUERY_BLOCKS)
            edges = [tokens * index // count for index in range(count + 1)]
            blocks = [(slice(start, end), slice(end)) for start, end in itertools.pairwise(edges)]
        parts = [
            _attend(
                grouped[..., own, :], keys[:, :, seen], values[:, :, seen], attn_mask[:, own, seen], logits_soft_cap
            )
            for own, seen in blocks
        ]
        mixed = jnp.moveaxis(jnp.concatenate(parts, axis=3), 3, 1).reshape(query.shape)
        return pick(mixed.reshape(*lanes.lane_of.shape, *query.shape[2:]), lanes.member_of) if lanes else mixed


def _attend(query: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array, cap: float | None) -> jax.Array:
    """Masked softmax attention. `query` is [rows, key/value heads, heads that share one, tokens, head size]."""
    by_row_and_head = ((0, 1), (0, 1))
    # Not einsum, which may swap its operands and transpose the result.
    scores = jax.lax.dot_general(query, keys, (([4], [3]), by_row_and_head)).astype(jnp.float32)
    if cap:
        scores = jnp.tanh(scores / cap) * cap
    # Added, not selected, so that the backward pass stores no mask.
    scores += jnp.where(mask, 0, MASKED_SCORE)[:, None, None]
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    mixed = jax.lax.dot_general(weights.astype(values.dtype), values, (([4], [2]), by_row_and_head))
    return (mixed / weights.sum(axis=-1, keepdims=True)).astype(values.dtype)
