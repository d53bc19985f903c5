"""Sample a group of completions for each prompt: read the prompts into the KV cache, then decode.

The cache has three segments: the prefix that all prompts share, the rest of each prompt, and each member's
own tokens. So nothing is stored or read twice. Members of a group that have written the same so far share
one lane of the computation, and a member that has stopped takes none.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.errors import UserError
from support.model.chat import shared_length
from support.model.devices import by_rows, everywhere
from support.model.loading import Policy
from support.model.logprobs import fitting, widths_up_to
from support.model.network import Arrays, Cache, Network, Weights
from support.model.tunix_fixes import Lanes, LayerCache, Segment, pick
from support.records import Sample

HEADS_BEFORE_INPUT = ("attn/q_einsum/w", "attn/kv_einsum/w", "attn/qkv_einsum/w")

PREFILL_WIDTHS = 4
LANE_COUNTS = 3
MIN_LANES = 12
"""Below this, reading the weights sets the pace, and fewer lanes would not repay another compilation."""


class Plan(NamedTuple):
    """What fixes the compiled shapes."""

    generations: int
    max_prompt_tokens: int
    max_new_tokens: int
    stop_tokens: tuple[int, ...]
    prefix: tuple[int, ...] = ()

    @property
    def rest_widths(self) -> list[int]:
        return widths_up_to(self.max_prompt_tokens - len(self.prefix), PREFILL_WIDTHS)

    def lane_counts(self, prompts_a_shard: int) -> list[int]:
        """The numbers of lanes to compile for: evenly spaced, up to one a member. Each compiles the whole model."""
        members = prompts_a_shard * self.generations
        counts = {math.ceil(members * part / LANE_COUNTS) for part in range(1, LANE_COUNTS + 1)}
        return sorted(count for count in counts if count >= min(MIN_LANES, members))


class Decoding(NamedTuple):
    """The decoding loop's state. After the first three fields, each starts with [prompts, generations]."""

    drawn: jax.Array
    """How many tokens each member has. The last is not in the cache yet."""
    lanes_needed: jax.Array
    """For the next token, on the fullest shard. 0 when decoding is over."""
    cache: Cache
    tokens: jax.Array
    logprobs: jax.Array
    entropy: jax.Array
    """Summed over a member's tokens."""
    counts: jax.Array
    running: jax.Array
    leader: jax.Array
    """The group's first member that has written the same tokens."""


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
    model = (policy.network, *for_decoding(policy.network, policy.weights, adapters, policy.settings.decodes_merged))
    padded, lengths = jax.device_put((padded, lengths), by_rows(policy.network.mesh))
    key = np.random.SeedSequence(seed).generate_state(2)
    last, cache = prefill(*model, padded, lengths, plan)
    state = begin(policy.network, policy.weights.non_layer, last, cache, key, float(temperature), plan)
    counts = plan.lane_counts(len(prompts) // policy.network.mesh.shape["fsdp"])

    def run(state: Decoding, lanes: int, fewer: int) -> Decoding:
        return decode(*model, state, lengths, key, float(temperature), fewer, lanes, plan)

    if rehearse:
        for lanes in counts:
            state = run(state, lanes, lanes)
    else:
        while needed := int(state.lanes_needed):
            lanes = fitting(counts, needed)
            state = run(state, lanes, max((count for count in counts if count < lanes), default=0))
    return [
        [
            Sample(ids[:n].tolist(), values[:n].tolist(), int(ids[n - 1]) in plan.stop_tokens, float(entropy / n))
            for ids, values, entropy, n in zip(*group, strict=True)
        ]
        for group in zip(*jax.device_get((state.tokens, state.logprobs, state.entropy, state.counts)), strict=True)
    ]


def for_decoding(network: Network, weights: Weights, adapters: Arrays, merge: bool) -> tuple[Weights, list[Arrays]]:
    """The weights and adapters as `Network.hidden` takes them.

    With `merge`, the adapters are folded in, so that a projection is one product and not three, and the
    MLP's kernels are transposed, which a CPU multiplies faster by a few rows.
    """
    by_layer = network.by_layer(adapters)
    if not merge:
        return weights, by_layer
    layers = [own | _merged(network, own, parts) for own, parts in zip(weights.layers, by_layer, strict=True)]
    return weights._replace(layers=layers), [{} for _ in layers]


def prefill(
    network: Network, weights: Weights, adapters: list[Arrays], rests: jax.Array, lengths: jax.Array, plan: Plan
) -> tuple[jax.Array, Cache]:
    """The hidden state at each prompt's last token, and a cache with room for the completions.

    The prefix is read once for all prompts. `rests` holds what follows it, padded on the right.
    """
    rows, width = rests.shape
    shared, shards = len(plan.prefix), network.mesh.shape["fsdp"]
    cache = [LayerCache(())] * len(adapters)
    if shared:
        prefix = jnp.asarray(np.tile(np.array(plan.prefix, np.int32), (shards, 1)))
        positions, mask = _causal(shards, 0, shared)
        _, cache = network.hidden(weights, adapters, prefix, positions, mask, cache)
    positions, mask = _causal(rows, shared, width)
    hidden, cache = network.hidden(weights, adapters, rests, positions, mask, cache)
    return _token_at(network, hidden, lengths, shared + 1), [_with_room(network, layer, plan) for layer in cache]


@functools.partial(jax.jit, static_argnames=("network", "plan"), donate_argnames="cache")
def begin(
    network: Network, non_layer: Arrays, last: jax.Array, cache: Cache, key: jax.Array, temperature: float, plan: Plan
) -> Decoding:
    """Draw each member's first token from `last`, the hidden state at the end of its prompt."""
    shape, shards = (len(last), plan.generations), network.mesh.shape["fsdp"]
    empty = Decoding(
        jnp.int32(0),
        jnp.int32(0),
        cache,
        tokens=jnp.zeros((*shape, plan.max_new_tokens), jnp.int32),
        logprobs=jnp.zeros((*shape, plan.max_new_tokens), jnp.float32),
        entropy=jnp.zeros(shape, jnp.float32),
        counts=jnp.zeros(shape, jnp.int32),
        running=jnp.ones(shape, bool),
        leader=jnp.zeros(shape, jnp.int32),
    )
    logits = network.logits(non_layer, last.reshape(shards, -1, last.shape[-1]))
    lane_of = jnp.tile(jnp.arange(len(last) // shards).repeat(plan.generations), (shards, 1))
    return _with_fixed_sharding(network, _draw_next(empty, logits, lane_of, key, temperature, plan))


@functools.partial(jax.jit, static_argnames=("network", "lanes", "plan"), donate_argnames="state")
def decode(
    network: Network,
    weights: Weights,
    adapters: list[Arrays],
    state: Decoding,
    lengths: jax.Array,
    key: jax.Array,
    temperature: float,
    fewer: int,
    lanes: int,
    plan: Plan,
) -> Decoding:
    """Draw tokens for as long as they need more than `fewer` lanes a shard, and at most `lanes`."""
    shards = network.mesh.shape["fsdp"]
    first_own = len(plan.prefix) + plan.rest_widths[-1]
    slots = jnp.arange(first_own + plan.max_new_tokens)
    in_prompt = slots < lengths.repeat(plan.generations)[:, None, None]

    def advance(state: Decoding) -> Decoding:
        mask = in_prompt | ((first_own <= slots) & (slots < first_own + state.drawn))
        assigned = _assign_lanes(state, shards, lanes)
        positions = jnp.broadcast_to(lengths[:, None] + state.drawn - 1, state.running.shape)
        latest, positions = (
            pick(each.reshape(shards, -1), assigned.member_of)
            for each in (state.tokens[:, :, state.drawn - 1], positions)
        )
        hidden, cache = network.hidden(weights, adapters, latest, positions, mask, state.cache, assigned)
        logits = network.logits(weights.non_layer, hidden)
        return _draw_next(state._replace(cache=cache), logits, assigned.lane_of, key, temperature, plan)

    def fits(state: Decoding) -> jax.Array:
        return (fewer < state.lanes_needed) & (state.lanes_needed <= lanes)

    return _with_fixed_sharding(network, jax.lax.while_loop(fits, advance, state))


def draw(
    key: jax.Array, logits: jax.Array, lane_of: jax.Array, temperature: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """For each of [shards, members], a token from its lane's whole distribution, its log-probability, and the entropy.

    `logits` is [shards, lanes, vocabulary]. A block of the vocabulary is drawn first, then a token
    within it. That is the same distribution for a few hundred random numbers in place of one a token.
    """
    scaled = logits / jnp.where(temperature > 0, temperature, 1)
    blocks = scaled.reshape(*scaled.shape[:-1], -1, math.gcd(scaled.shape[-1], 256))
    peaks = blocks.max(axis=-1)
    odds = jnp.exp(blocks - peaks[..., None])
    masses = peaks + jnp.log(odds.sum(axis=-1))
    total = jax.nn.logsumexp(masses, axis=-1)
    entropy = total - (jnp.exp(peaks - total[..., None]) * (odds * blocks).sum(axis=-1)).sum(axis=-1)

    def choose(key: jax.Array, odds: jax.Array, greedy: jax.Array) -> jax.Array:
        return jnp.where(temperature > 0, jax.random.categorical(key, odds), greedy.argmax(axis=-1))

    outer, inner = jax.random.split(key)
    block = choose(outer, pick(masses, lane_of), pick(peaks, lane_of))
    within = jax.vmap(lambda own, lane, at: own[lane, at])(blocks, lane_of, block)
    offset = choose(inner, within, within)
    chosen = jnp.take_along_axis(within, offset[..., None], axis=-1)[..., 0]
    return block * blocks.shape[-1] + offset, chosen - pick(total, lane_of), pick(entropy, lane_of)


def _draw_next(
    state: Decoding, logits: jax.Array, lane_of: jax.Array, key: jax.Array, temperature: float, plan: Plan
) -> Decoding:
    drawn = draw(jax.random.fold_in(key, state.drawn), logits, lane_of, temperature)
    token, logprob, entropy = (each.reshape(state.running.shape) for each in drawn)
    same_so_far = (state.leader[:, :, None] == state.leader[:, None]) & (token[:, :, None] == token[:, None])
    state = state._replace(
        drawn=state.drawn + 1,
        tokens=state.tokens.at[:, :, state.drawn].set(token),
        logprobs=state.logprobs.at[:, :, state.drawn].set(logprob),
        entropy=state.entropy + entropy * state.running,
        counts=state.counts + state.running,
        running=state.running & ~jnp.isin(token, jnp.array(plan.stop_tokens, int)),
        leader=same_so_far.argmax(axis=-1),
    )
    needed = _leads(state, len(lane_of)).sum(axis=1).max()
    return state._replace(lanes_needed=needed * (state.drawn < plan.max_new_tokens))


def _assign_lanes(state: Decoding, shards: int, lanes: int) -> Lanes:
    """A lane for each member. One that has stopped is given another's, and what it draws there is not counted."""
    leads = _leads(state, shards)
    ranks = jnp.maximum(leads.cumsum(axis=1) - 1, 0).reshape(state.leader.shape)
    lane_of = jnp.take_along_axis(ranks, state.leader, axis=1).reshape(shards, -1)
    return Lanes(lane_of, jnp.argsort(~leads, axis=1, stable=True)[:, :lanes])


def _leads(state: Decoding, shards: int) -> jax.Array:
    """[shards, members]: those that need a lane of their own."""
    return (state.running & (state.leader == jnp.arange(state.leader.shape[1]))).reshape(shards, -1)


def _with_fixed_sharding(network: Network, state: Decoding) -> Decoding:
    """The state under one fixed sharding, so that any compiled loop can follow any other without recompiling."""
    whole: Any = everywhere(network.mesh)
    rows: Any = by_rows(network.mesh)
    split: Any = network.cache_shape(1, 1).sharding
    cache = jax.tree.map(lambda array: split if array.ndim else whole, state.cache)
    return jax.lax.with_sharding_constraint(state, Decoding(whole, whole, cache, *[rows] * 6))


@functools.partial(jax.jit, static_argnums=0)
def _merged(network: Network, layer: Arrays, adapters: Arrays) -> Arrays:
    merged: Arrays = {}
    for name, weight in layer.items():
        if f"{name}_lora_a" in adapters:
            delta = jnp.tensordot(adapters[f"{name}_lora_a"] * network.lora_scale, adapters[f"{name}_lora_b"], 1)
            delta = jnp.moveaxis(delta, 0, -2) if name in HEADS_BEFORE_INPUT else delta
            merged[name] = jax.lax.with_sharding_constraint(
                (weight + delta).astype(weight.dtype), network.shapes.layers[0][name].sharding
            )
        # A transposed kernel is recognised by its shape, so a square one stays as it is.
        if name.endswith("/kernel") and len(set(weight.shape)) == 2:
            merged[name] = (layer | merged)[name].T
    return merged


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _causal(rows: int, start: int, width: int) -> tuple[jax.Array, jax.Array]:
    """The positions and the mask of `width` tokens that follow `start` others."""
    positions = jnp.broadcast_to(start + jnp.arange(width), (rows, width))
    return positions, jnp.arange(start + width) <= positions[..., None]


@functools.partial(jax.jit, static_argnums=(0, 2))
def _with_room(network: Network, layer: LayerCache, plan: Plan) -> LayerCache:
    """The cache with its prompts padded to the one width that decoding is compiled for, and a segment for members."""
    *prefix, rests = layer.segments
    room = [(0, 0), (0, 0), (0, plan.rest_widths[-1] - rests.keys.shape[2]), (0, 0)]
    own = network.cache_shape(len(rests.keys) * plan.generations, plan.max_new_tokens)
    segments = (*prefix, Segment(*(jnp.pad(each, room) for each in rests)), Segment(*[jnp.zeros_like(own)] * 2))
    return LayerCache(jax.lax.with_sharding_constraint(segments, own.sharding), jnp.int32(0))


@functools.partial(jax.jit, static_argnums=(0, 3))
def _token_at(network: Network, hidden: jax.Array, lengths: jax.Array, offset: int) -> jax.Array:
    last = jnp.take_along_axis(hidden, lengths[:, None, None] - offset, axis=1)
    return jax.lax.with_sharding_constraint(last, by_rows(network.mesh))
