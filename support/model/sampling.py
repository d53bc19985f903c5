"""Sample a group of completions for each prompt.

A group is one row of the KV cache: the prompt is read and stored once, and each decoding step
appends one token for every member, masked so that members do not see each other.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.errors import UserError
from support.model.attention import LayerCache
from support.model.chat import Chat, shared_length
from support.model.devices import by_rows
from support.model.loading import Policy
from support.model.merging import for_decoding
from support.model.network import Arrays, Cache, Network, Weights
from support.model.packing import fitting, widths_up_to
from support.records import Completion, Span

PREFILL_WIDTHS = 2


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    """Ends with the stop token if the model stopped, so that stopping is trained too."""
    logprobs: list[float]
    stopped: bool

    def read(self, chat: Chat) -> tuple[Completion, list[Span]]:
        """The completion, and the span of each token in its text. The stop token's span is empty."""
        text, spans = chat.decode(self.tokens[:-1] if self.stopped else self.tokens)
        return Completion(text=text, truncated=not self.stopped), spans + [(len(text), len(text))] * self.stopped


class Plan(NamedTuple):
    """What fixes the compiled shapes."""

    generations: int
    max_prompt_tokens: int
    max_new_tokens: int
    stop_tokens: tuple[int, ...]
    opening: tuple[int, ...] = ()

    @property
    def rest_widths(self) -> list[int]:
        return widths_up_to(self.max_prompt_tokens - len(self.opening), PREFILL_WIDTHS)

    @property
    def first_slot(self) -> int:
        return len(self.opening) + self.rest_widths[-1]

    @property
    def slots(self) -> int:
        return self.first_slot + self.generations * self.max_new_tokens


def sample(
    policy: Policy,
    adapters: Arrays,
    prompts: Sequence[Sequence[int]],
    plan: Plan,
    temperature: float = 0.0,
    seed: Sequence[int] = (0,),
    limit: int | None = None,
) -> list[list[Sample]]:
    """Temperature 0 is greedy. The number of prompts must be a multiple of the mesh's fsdp axis.

    `limit` stops short of the plan's `max_new_tokens`, in the same compiled program.
    """
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    if lengths.max() > plan.max_prompt_tokens:
        raise UserError(f"A prompt has {lengths.max()} tokens, and max_prompt_tokens is {plan.max_prompt_tokens}.")
    shared = shared_length([[*plan.opening, -1], *prompts])
    plan = plan._replace(opening=plan.opening[:shared])
    width = shared + fitting(plan.rest_widths, int(lengths.max()) - shared)
    padded = np.array([[*prompt[shared:], *[0] * (width - len(prompt))] for prompt in prompts], np.int32)
    model = (policy.network, *for_decoding(policy.network, policy.weights, adapters, policy.decodes_merged))
    padded, lengths = jax.device_put((padded, lengths), by_rows(policy.network.mesh))
    key = np.random.SeedSequence(seed).generate_state(2)
    last, cache = prefill(*model, padded, lengths, plan)
    drawn, _ = decode(*model, last, cache, lengths, key, float(temperature), limit or plan.max_new_tokens, plan)
    tokens, logprobs, counts = jax.device_get(drawn)
    return [
        [
            Sample(ids[:count].tolist(), values[:count].tolist(), ids[count - 1] in plan.stop_tokens)
            for ids, values, count in zip(*group, strict=True)
        ]
        for group in zip(tokens, logprobs, counts, strict=True)
    ]


def prefill(
    network: Network, weights: Weights, adapters: list[Arrays], rests: jax.Array, lengths: jax.Array, plan: Plan
) -> tuple[jax.Array, Cache]:
    """The hidden state at each prompt's last token, and a cache with room for the completions.

    The opening is read once for all prompts. `rests` holds what follows it, padded on the right.
    """
    (rows, width), shared, shards = rests.shape, len(plan.opening), network.mesh.shape["fsdp"]
    cache = [_empty_cache(network, shards, shared + width)] * len(adapters)
    if shared:
        opening = jnp.asarray(np.tile(np.array(plan.opening, np.int32), (shards, 1)))
        positions, mask = _causal(shards, 0, shared, shared + width)
        _, cache = network.hidden(weights, adapters, opening, positions, mask, cache)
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


class _Decoding(NamedTuple):
    drawn: jax.Array
    """How many tokens each member has. The last is not in the cache yet."""
    cache: Cache
    tokens: jax.Array
    logprobs: jax.Array
    counts: jax.Array
    running: jax.Array


@functools.partial(jax.jit, static_argnames=("network", "plan"), donate_argnames="cache")
def decode(
    network: Network,
    weights: Weights,
    adapters: list[Arrays],
    last: jax.Array,
    cache: Cache,
    lengths: jax.Array,
    key: jax.Array,
    temperature: float,
    limit: int,
    plan: Plan,
) -> tuple[tuple[jax.Array, jax.Array, jax.Array], Cache]:
    """Tokens and log-probabilities [prompts, generations, tokens], and how many of each are real.

    The cache is returned only so that its donated memory is written in place.
    """
    members, first = plan.generations, plan.first_slot
    shape = (last.shape[0], members)
    slots = jnp.arange(plan.slots)
    in_prompt = slots < lengths[:, None, None]
    mine = (slots >= first) & ((slots - first) % members == jnp.arange(members)[:, None])

    def draw_next(state: _Decoding, hidden: jax.Array) -> _Decoding:
        logits = network.logits(weights.ends, hidden)
        token, logprob = draw(jax.random.fold_in(key, state.drawn), logits, temperature)
        return _Decoding(
            state.drawn + 1,
            state.cache,
            state.tokens.at[:, :, state.drawn].set(token),
            state.logprobs.at[:, :, state.drawn].set(logprob),
            state.counts + state.running,
            state.running & ~jnp.isin(token, jnp.array(plan.stop_tokens, int)),
        )

    def advance(state: _Decoding) -> _Decoding:
        mask = in_prompt | (mine & (slots < first + state.drawn * members))
        positions = jnp.broadcast_to(lengths[:, None] + state.drawn - 1, shape)
        latest = state.tokens[:, :, state.drawn - 1]
        hidden, cache = network.hidden(weights, adapters, latest, positions, mask, state.cache)
        return draw_next(state._replace(cache=cache), hidden)

    empty = _Decoding(
        jnp.int32(0),
        cache,
        jnp.zeros((*shape, plan.max_new_tokens), int),
        jnp.zeros((*shape, plan.max_new_tokens)),
        jnp.zeros(shape, int),
        jnp.ones(shape, bool),
    )
    start = draw_next(empty, jnp.repeat(last, members, axis=1))
    end = jax.lax.while_loop(lambda state: (state.drawn < limit) & state.running.any(), advance, start)
    return (end.tokens, end.logprobs, end.counts), end.cache


def draw(key: jax.Array, logits: jax.Array, temperature: float) -> tuple[jax.Array, jax.Array]:
    """A token from the whole distribution, and its log-probability.

    A block of the vocabulary is drawn first, then a token within it. That is the same distribution
    for a few hundred random numbers in place of one for every token.
    """
    scaled = logits / jnp.where(temperature > 0, temperature, 1)
    blocks = scaled.reshape(*scaled.shape[:-1], -1, math.gcd(scaled.shape[-1], 256))
    peaks = blocks.max(axis=-1)
    masses = peaks + jnp.log(jnp.exp(blocks - peaks[..., None]).sum(axis=-1))

    def choose(key: jax.Array, odds: jax.Array, greedy: jax.Array) -> jax.Array:
        return jnp.where(temperature > 0, jax.random.categorical(key, odds), greedy.argmax(axis=-1))

    outer, inner = jax.random.split(key)
    block = choose(outer, masses, peaks)
    within = jnp.take_along_axis(blocks, block[..., None, None], axis=-2)[..., 0, :]
    offset = choose(inner, within, within)
    chosen = jnp.take_along_axis(within, offset[..., None], axis=-1)[..., 0]
    return block * blocks.shape[-1] + offset, chosen - jax.nn.logsumexp(masses, axis=-1)
