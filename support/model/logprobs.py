"""Log-probabilities of groups, packed so that no token is computed twice, and a chunk of logits at a time.

A row is a prefix tree, written depth first: the prefix that all prompts share, then each prompt,
then its completions, of which those that begin alike share that beginning too. A token sees only
its ancestors, and its position is its depth, so it gets what it would in a sequence of its own.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.model.chat import shared_length
from support.model.loading import Policy
from support.model.network import Arrays, Network, Weights

PADDING = -1


class Nodes(NamedTuple):
    """The distinct beginnings of some completions, depth first. Indices count from the first node."""

    tokens: np.ndarray
    depths: np.ndarray
    parents: np.ndarray
    """-1 for a first token, which follows the prompt."""
    subtree_stops: np.ndarray
    paths: list[np.ndarray]
    """For each completion, the node of each of its tokens."""


@dataclass(frozen=True)
class PrefixTree:
    """A prompt and the completions that branch from it."""

    prompt: Sequence[int]
    completions: Sequence[Sequence[int]]

    @functools.cached_property
    def nodes(self) -> Nodes:
        tokens, depths, parents, subtree_stops = np.zeros((4, sum(map(len, self.completions))), np.int32)
        paths, count = {}, 0
        before, path = tuple[int, ...](), np.zeros(0, int)
        for branch in sorted(set(map(tuple, self.completions))):
            shared = shared_length([(*before, -1), (*branch, -2)])
            new = np.arange(count, count + len(branch) - shared)
            count += len(new)
            before, path = branch, np.concatenate([path[:shared], new])
            tokens[new], depths[new] = branch[shared:], range(shared, len(branch))
            parents[new] = np.append(-1, path)[shared:-1]
            paths[branch], subtree_stops[path] = path, count
        in_order = [paths[tuple(branch)] for branch in self.completions]
        return Nodes(tokens[:count], depths[:count], parents[:count], subtree_stops[:count], in_order)

    def __len__(self) -> int:
        return len(self.prompt) + len(self.nodes.tokens)


class Rows(NamedTuple):
    """Every field is [rows, width]."""

    tokens: Any
    positions: Any
    subtree_stops: Any
    """The index after a token's last descendant. The mask comes from this, never from a token's id."""
    targets: Any
    """The completions' tokens, moved to the front so that logits are computed for them alone."""
    sources: Any
    """For each target, the index of the token that predicts it; PADDING after the last."""


@dataclass(frozen=True)
class Packed:
    """The rows of one pass of the model."""

    rows: Rows
    places: dict[int, list[np.ndarray]]
    """By tree and completion, where each token lies in the flattened `targets`."""


def pack(trees: Sequence[PrefixTree], widths: Sequence[int], rows_per_batch: int) -> list[Packed]:
    """The trees in as few passes as they fit, each as narrow as `widths` allows. A tree is never split.

    The longest goes first, each into the emptiest row of the first pass with room, so that rows end alike.
    """
    if not trees:
        return []
    shared = shared_length([tree.prompt for tree in trees])
    sizes = [len(tree) - shared for tree in trees]
    layouts: list[list[list[int]]] = []

    def length(members: list[int]) -> int:
        return shared + sum(sizes[index] for index in members)

    for index in sorted(range(len(trees)), key=lambda index: -sizes[index]):
        emptiest = (min(layout, key=length) for layout in layouts)
        row = next((members for members in emptiest if length([*members, index]) <= widths[-1]), None)
        if row is None:
            layouts.append([[index], *([] for _ in range(rows_per_batch - 1))])
        else:
            row.append(index)
    return [_lay_out(trees, layout, shared, fitting(widths, max(map(length, layout)))) for layout in layouts]


def widths_up_to(longest: int, count: int) -> list[int]:
    """A few evenly spaced widths. Each is a shape to compile, so more is not better."""
    unit = 128 if longest >= 1024 else 8
    return sorted({math.ceil(longest * n / (count * unit)) * unit for n in range(1, count + 1)})


def fitting(widths: Sequence[int], length: int) -> int:
    """The narrowest of these ascending widths that holds `length`."""
    if length > widths[-1]:
        raise ValueError(f"{length} tokens do not fit the widest compiled shape, {widths[-1]}")
    return next(width for width in widths if width >= length)


@jax.jit
def attention_mask(rows: Rows) -> jax.Array:
    """[rows, query, key]: true where the key is the query or one of its ancestors."""
    width = rows.tokens.shape[1]
    return jnp.tri(width, dtype=bool) & (jnp.arange(width)[:, None] < rows.subtree_stops[:, None, :])


def below_adapters(network: Network, weights: Weights, rows: Rows) -> jax.Array:
    """The input of the first adapted layer, which the policy and its reference share."""
    x = network.embed(weights.non_layer, rows.tokens)
    return network.run_layers(range(network.first_adapted), weights, None, x, rows.positions, attention_mask(rows))[0]


def target_logprobs(
    network: Network,
    weights: Weights,
    adapters: Arrays | None,
    rows: Rows,
    below: jax.Array,
    temperature: float,
    chunk: int,
) -> jax.Array:
    """[rows, width]: the log-probability of each of `rows.targets`. Differentiable in the adapters."""
    layers = network.by_layer(adapters) if adapters else None
    adapted = range(network.first_adapted, network.config.num_layers)
    hidden, _ = network.run_layers(adapted, weights, layers, below, rows.positions, attention_mask(rows))
    return _read_out(network, weights.non_layer, hidden, rows, temperature, chunk)


def next_token_logits(policy: Policy, adapters: Arrays, tokens: Sequence[int], last: int) -> jax.Array:
    """[last, vocabulary]: after each of a text's last few tokens, the logits of the next. The plain, slow way."""
    network, shape = policy.network, (policy.network.mesh.shape["fsdp"], len(tokens))
    ids, positions = (jnp.asarray(np.broadcast_to(row, shape)) for row in (tokens, range(len(tokens))))
    mask = positions[:, :, None] >= positions[:, None, :]
    hidden, _ = network.hidden(policy.weights, network.by_layer(adapters), ids, positions, mask)
    return jax.jit(network.logits)(policy.weights.non_layer, hidden[:, -last:])[0]


def _lay_out(trees: Sequence[PrefixTree], layout: list[list[int]], shared: int, width: int) -> Packed:
    """One pass, in which each row holds the `shared` prefix and then the trees that `layout` lists for it."""
    rows = Rows(*np.zeros((len(Rows._fields), len(layout), width), np.int32))
    places = {}
    rows.subtree_stops[:] = np.arange(width) + 1
    rows.sources[:] = PADDING
    rows.tokens[:, :shared], rows.positions[:, :shared] = trees[0].prompt[:shared], range(shared)
    rows.subtree_stops[:, :shared] = width
    for row, members in enumerate(layout):
        start, target = shared, 0
        for index in members:
            prompt, nodes = trees[index].prompt, trees[index].nodes
            first, count = start + len(prompt) - shared, len(nodes.tokens)
            own = row, slice(start, first + count)
            rows.tokens[own] = np.append(prompt[shared:], nodes.tokens)
            rows.positions[own] = np.append(range(shared, len(prompt)), len(prompt) + nodes.depths)
            rows.subtree_stops[own] = first + np.append([count] * (first - start), nodes.subtree_stops)
            rows.targets[row, target : target + count] = nodes.tokens
            rows.sources[row, target : target + count] = first + nodes.parents
            places[index] = [row * width + target + path for path in nodes.paths]
            start, target = first + count, target + count
    return Packed(rows, places)


@functools.partial(jax.jit, static_argnames=("network", "chunk"))
def _read_out(
    network: Network, non_layer: Arrays, hidden: jax.Array, rows: Rows, temperature: float, chunk: int
) -> jax.Array:
    hidden = jnp.take_along_axis(hidden, jnp.maximum(rows.sources, 0)[..., None], axis=1)
    # The head is frozen, so all the backward pass needs of a token's logits is one gradient vector.
    # Taking it while the chunk is at hand means that logits are neither stored nor recomputed.
    over_chunks = functools.partial(_over_chunks, network, chunk)
    head = jax.custom_vjp(lambda *inputs: over_chunks(False, *inputs)[0])
    head.defvjp(
        functools.partial(over_chunks, True),
        lambda gradients, upstream: ((gradients * upstream[..., None]).astype(gradients.dtype), None, None, None),
    )
    return jnp.where(rows.sources != PADDING, head(hidden, non_layer, rows, temperature), 0)


def _over_chunks(
    network: Network,
    chunk: int,
    with_gradients: bool,
    hidden: jax.Array,
    non_layer: Arrays,
    rows: Rows,
    temperature: float,
) -> tuple[jax.Array, jax.Array]:
    chunk = min(chunk or hidden.shape[1], hidden.shape[1])

    def of_chunk(part: jax.Array, targets: jax.Array) -> jax.Array:
        logits = network.logits(non_layer, part) / temperature
        # A masked sum, since a gather would collect the sharded vocabulary on every device.
        chosen = jnp.where(jnp.arange(logits.shape[-1]) == targets[..., None], logits, 0).sum(axis=-1)
        return chosen - jax.nn.logsumexp(logits, axis=-1)

    def fill(index: jax.Array, filled: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        part, targets = (jax.lax.dynamic_slice_in_dim(x, index * chunk, chunk, 1) for x in (hidden, rows.targets))
        values, pull_back = jax.vjp(lambda part: of_chunk(part, targets), part)
        write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=index * chunk, axis=1)
        gradients = write(filled[1], *pull_back(jnp.ones_like(values))) if with_gradients else filled[1]
        return write(filled[0], values), gradients

    chunks_in_use = -(-(rows.sources != PADDING).sum(axis=1).max() // chunk)
    return jax.lax.fori_loop(0, chunks_in_use, fill, (jnp.zeros(hidden.shape[:2]), jnp.zeros_like(hidden)))
