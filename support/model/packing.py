"""Lay groups out so that no prompt is computed twice and little is padding.

A row reads `[shared opening][prompt 1][completion][completion]...[prompt 2]...`. The mask lets a
token see the opening, its own prompt and its own completion, and positions restart to match, so
every token gets what it would in a sequence of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from support.model.chat import shared_length

PADDING = -1


@dataclass(frozen=True)
class Tree:
    """A prompt and the completions that branch from it."""

    prompt: Sequence[int]
    branches: Sequence[Sequence[int]]

    def __len__(self) -> int:
        return len(self.prompt) + sum(map(len, self.branches))


class Rows(NamedTuple):
    """Every field is [rows, width]."""

    tokens: Any
    positions: Any
    tree: Any
    """0 in the shared opening, then 1, 2, ... Padding is told by this, never by a token's id."""
    branch: Any
    """0 in a prompt, then 1, 2, ..."""
    targets: Any
    """The completions' tokens, moved to the front so that logits are computed for them alone."""
    sources: Any
    """For each target, the index of the token that predicts it; PADDING after the last."""


@dataclass(frozen=True)
class Batch:
    rows: Rows
    members: list[list[int]]
    """For each row, the indices of its trees, in order."""

    def spread(self, values: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """Values given by tree, branch and token, laid out like `targets`."""
        out = np.zeros(self.rows.targets.shape, np.float32)
        for row, members in zip(out, self.members, strict=True):
            flat = np.concatenate([[], *(branch for index in members for branch in values[index])])
            row[: len(flat)] = flat
        return out


def widths_up_to(longest: int, count: int) -> list[int]:
    """A few evenly spaced widths. Each is a shape to compile, so more is not better."""
    unit = 128 if longest >= 1024 else 8
    return sorted({-(-longest * n // (count * unit)) * unit for n in range(1, count + 1)})


def fitting(widths: Sequence[int], length: int) -> int:
    if length > widths[-1]:
        raise ValueError(f"{length} tokens do not fit the widest compiled shape, {widths[-1]}")
    return next(width for width in widths if width >= length)


def pack(trees: Sequence[Tree], widths: Sequence[int], rows_per_batch: int) -> list[Batch]:
    """Longest first, each into the emptiest row of the first batch with room, so that a batch's rows end alike."""
    if not trees:
        return []
    shared = shared_length([tree.prompt for tree in trees])
    layouts: list[list[list[int]]] = []

    def length(members: list[int]) -> int:
        return shared + sum(len(trees[index]) - shared for index in members)

    for index in sorted(range(len(trees)), key=lambda index: -len(trees[index])):
        emptiest = (min(layout, key=length) for layout in layouts)
        row = next((members for members in emptiest if length([*members, index]) <= widths[-1]), None)
        if row is None:
            layouts.append([[index], *([] for _ in range(rows_per_batch - 1))])
        else:
            row.append(index)
    batches = []
    for layout in layouts:
        width = fitting(widths, max(map(length, layout)))
        rows = [_row([trees[index] for index in members], shared, width) for members in layout]
        batches.append(Batch(Rows(*np.stack(rows, axis=1)), layout))
    return batches


def _row(trees: list[Tree], shared: int, width: int) -> np.ndarray:
    cells = [(token, at, 0, 0) for at, token in enumerate(trees[0].prompt[:shared])] if trees else []
    targets = []
    for number, tree in enumerate(trees, 1):
        cells += [(token, at, number, 0) for at, token in enumerate(tree.prompt[shared:], shared)]
        prompt_end = len(cells) - 1
        for branch, tokens in enumerate(tree.branches, 1):
            for offset, token in enumerate(tokens):
                targets.append((token, len(cells) - 1 if offset else prompt_end))
                cells.append((token, len(tree.prompt) + offset, number, branch))
    cells += [(0, 0, PADDING, 0)] * (width - len(cells))
    targets += [(0, PADDING)] * (width - len(targets))
    return np.concatenate([np.array(cells, np.int32).T, np.array(targets, np.int32).T])


@jax.jit
def attention_mask(rows: Rows) -> jax.Array:
    """[rows, query, key]"""

    def on_my_path(ids: jax.Array) -> jax.Array:
        return (ids[:, None, :] == 0) | (ids[:, None, :] == ids[:, :, None])

    return jnp.tri(rows.tokens.shape[1], dtype=bool) & on_my_path(rows.tree) & on_my_path(rows.branch)
