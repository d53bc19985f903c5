"""Lay groups out so that no token is computed twice and little is padding.

A row is a prefix tree, written depth first: the prefix that all prompts share, then each prompt,
then its completions, of which those that begin alike share that beginning too. A token sees only
its ancestors, and its position is its depth, so it gets what it would in a sequence of its own.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.model.chat import shared_length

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
            new = np.arange(count, count := count + len(branch) - shared)
            before, path = branch, np.concatenate([path[:shared], new])
            tokens[new], depths[new] = branch[shared:], range(shared, len(branch))
            parents[new] = np.append(-1, path)[shared:-1]
            paths[branch], subtree_stops[path] = path, count
        arrays = (array[:count] for array in (tokens, depths, parents, subtree_stops))
        return Nodes(*arrays, [paths[tuple(branch)] for branch in self.completions])  # type: ignore[call-arg,arg-type]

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


def widths_up_to(longest: int, count: int) -> list[int]:
    """A few evenly spaced widths. Each is a shape to compile, so more is not better."""
    unit = 128 if longest >= 1024 else 8
    return sorted({-(-longest * n // (count * unit)) * unit for n in range(1, count + 1)})


def fitting(widths: Sequence[int], length: int) -> int:
    """The narrowest of these ascending widths that holds `length`."""
    if length > widths[-1]:
        raise ValueError(f"{length} tokens do not fit the widest compiled shape, {widths[-1]}")
    return next(width for width in widths if width >= length)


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


def _lay_out(trees: Sequence[PrefixTree], layout: list[list[int]], shared: int, width: int) -> Packed:
    rows, places = Rows(*np.zeros((len(Rows._fields), len(layout), width), np.int32)), {}
    rows.subtree_stops[:], rows.sources[:] = np.arange(width) + 1, PADDING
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


@jax.jit
def attention_mask(rows: Rows) -> jax.Array:
    """[rows, query, key]: true where the key is the query or one of its ancestors."""
    width = rows.tokens.shape[1]
    return jnp.tri(width, dtype=bool) & (jnp.arange(width)[:, None] < rows.subtree_stops[:, None, :])
