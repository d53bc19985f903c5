"""Sample a group of completions for each prompt: read the prompts into the KV cache, then decode."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from support.errors import UserError
from support.model.attention import LayerCache
from support.model.chat import shared_length
from support.model.decoding import Decoding, Plan, begin, decode
from support.model.devices import by_rows
from support.model.loading import Policy
from support.model.merging import for_decoding
from support.model.network import Arrays, Cache, Network, Weights
from support.model.packing import fitting
from support.records import Sample


def sample(
    policy: Policy,
    adapters: Arrays,
    prompts: Sequence[Sequence[int]],
    plan: Plan,
    temperature: float = 0.0,
    seed: Sequence[int] = (0,),
    rehearse: bool = False,
) -> list[list[Sample]]:
    """A group of samples for each prompt. Temperature 0 is greedy.

    The number of prompts must be a multiple of the mesh's fsdp axis.
    `rehearse` runs every compiled program that these prompts could need, and draws only one token.
    """
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    if lengths.max() > plan.max_prompt_tokens:
        raise UserError(f"A prompt has {lengths.max()} tokens, and max_prompt_tokens is {plan.max_prompt_tokens}.")
    shared = shared_length([[*plan.prefix, -1], *prompts])
    plan = plan._replace(prefix=plan.prefix[:shared])
    width = shared + fitting(plan.rest_widths, int(lengths.max()) - shared)
    padded = np.array([[*prompt[shared:], *[0] * (width - len(prompt))] for prompt in prompts], np.int32)
    model = (policy.network, *for_decoding(policy.network, policy.weights, adapters, policy.decodes_merged))
    padded, lengths = jax.device_put((padded, lengths), by_rows(policy.network.mesh))
    key = np.random.SeedSequence(seed).generate_state(2)
    last, cache = prefill(*model, padded, lengths, plan)
    state = begin(policy.network, policy.weights.non_layer, last, cache, key, float(temperature), plan)
    counts = plan.lane_counts(len(prompts) // policy.network.mesh.shape["fsdp"])

    def run(state: Decoding, lanes: int, fewer: int) -> Decoding:
        return decode(*model, state, lengths, key, float(temperature), fewer, lanes, plan)

    for lanes in counts if rehearse else []:
        state = run(state, lanes, lanes)
    while not rehearse and (needed := int(state.lanes_needed)):
        lanes = fitting(counts, needed)
        state = run(state, lanes, max((count for count in counts if count < lanes), default=0))
    return [
        [
            Sample(ids[:n].tolist(), values[:n].tolist(), int(ids[n - 1]) in plan.stop_tokens, float(entropy / n))
            for ids, values, entropy, n in zip(*group, strict=True)
        ]
        for group in zip(*jax.device_get((state.tokens, state.logprobs, state.entropy, state.counts)), strict=True)
    ]


def prefill(
    network: Network, weights: Weights, adapters: list[Arrays], rests: jax.Array, lengths: jax.Array, plan: Plan
) -> tuple[jax.Array, Cache]:
    """The hidden state at each prompt's last token, and a cache with room for the completions.

    The prefix is read once for all prompts. `rests` holds what follows it, padded on the right.
    """
    (rows, width), shared, shards = rests.shape, len(plan.prefix), network.mesh.shape["fsdp"]
    cache = [_empty_cache(network, shards, shared + width)] * len(adapters)
    if shared:
        prefix = jnp.asarray(np.tile(np.array(plan.prefix, np.int32), (shards, 1)))
        positions, mask = _causal(shards, 0, shared, shared + width)
        _, cache = network.hidden(weights, adapters, prefix, positions, mask, cache)
    cache = [_resize(network, layer, rows, shared + width, shared) for layer in cache]
    positions, mask = _causal(rows, shared, width, shared + width)
    hidden, cache = network.hidden(weights, adapters, rests, positions, mask, cache)
    cache = [_resize(network, layer, rows, plan.slots, plan.first_slot) for layer in cache]
    return _token_at(network, hidden, lengths, shared + 1), cache


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _causal(rows: int, start: int, width: int, slots: int) -> tuple[jax.Array, jax.Array]:
    positions = jnp.broadcast_to(start + jnp.arange(width), (rows, width))
    return positions, jnp.arange(slots) <= positions[..., None]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _empty_cache(network: Network, rows: int, slots: int) -> LayerCache:
    shape = network.cache_shape(rows, slots)
    zeros = jax.lax.with_sharding_constraint(jnp.zeros(shape.shape, shape.dtype), shape.sharding)
    return LayerCache(zeros, zeros, jnp.int32(0))


@functools.partial(jax.jit, static_argnums=(0, 2, 3, 4))
def _resize(network: Network, layer: LayerCache, rows: int, slots: int, next_slot: int) -> LayerCache:
    def grow(array: jax.Array) -> jax.Array:
        room = [(0, 0), (0, 0), (0, slots - array.shape[2]), (0, 0)]
        grown = jnp.pad(jnp.repeat(array, rows // len(array), axis=0), room)
        return jax.lax.with_sharding_constraint(grown, network.cache_shape(rows, slots).sharding)

    return LayerCache(grow(layer.keys), grow(layer.values), jnp.int32(next_slot))


@functools.partial(jax.jit, static_argnums=(0, 3))
def _token_at(network: Network, hidden: jax.Array, lengths: jax.Array, offset: int) -> jax.Array:
    last = jnp.take_along_axis(hidden, lengths[:, None, None] - offset, axis=1)
    return jax.lax.with_sharding_constraint(last, by_rows(network.mesh))
