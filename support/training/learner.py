"""Apply the loss to packed rows, and step the optimiser. Tests hold the gradient equal to Tunix's."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from support import grpo
from support.model.devices import by_rows, everywhere
from support.model.loading import Policy
from support.model.logprobs import below_adapters, target_logprobs
from support.model.network import Arrays, Network, Weights
from support.model.packing import PADDING, Rows, Tree, pack, widths_up_to
from support.settings import Settings

ROW_WIDTHS = 4
LEAST_PASS_TOKENS = 768
"""A device's rows hold at least this much together, so that short groups share one and its opening."""


def row_widths(settings: Settings) -> list[int]:
    return widths_up_to(max(settings.row_tokens, LEAST_PASS_TOKENS // settings.rows_per_device), ROW_WIDTHS)


@dataclass(frozen=True)
class Lesson:
    """A group, ready to learn from. The lists hold an array for each completion, with a value a token."""

    tree: Tree
    advantages: list[np.ndarray]
    sampled_logprobs: list[np.ndarray] | None
    """None for text that no policy sampled. With advantages of 1, the update is then plain SFT."""

    @property
    def has_signal(self) -> bool:
        return any(each.any() for each in self.advantages)


class State(NamedTuple):
    adapters: Arrays
    optimizer: Any


class LossSettings(NamedTuple):
    temperature: float
    clip: float
    beta: float
    on_policy: bool


@jax.jit
def _packed_loss(
    logprobs: jax.Array, reference: jax.Array | None, places: jax.Array, tokens: grpo.Tokens, knobs: LossSettings
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The loss of the completions that lie in these rows, and its figures summed over their tokens."""
    here = places != PADDING

    def unpack(packed: jax.Array) -> jax.Array:
        return jnp.where(here, packed.ravel()[places], 0)

    own = jax.lax.stop_gradient(unpack(logprobs))
    tokens = tokens._replace(
        weights=tokens.weights * here,
        sampled_logprobs=jnp.where(knobs.on_policy | ~here, own, tokens.sampled_logprobs),
        reference_logprobs=own if reference is None else unpack(reference),
    )
    loss, figures = grpo.grpo_loss(unpack(logprobs), tokens, knobs.clip, knobs.beta)
    return loss, {"loss": loss} | {name: jnp.sum(values * here) for name, values in figures.items()}


def batch_gradient(
    network: Network,
    weights: Weights,
    adapters: Arrays,
    reference: Arrays | None,
    rows: Rows,
    places: jax.Array,
    tokens: grpo.Tokens,
    knobs: LossSettings,
    chunk: int,
) -> tuple[Arrays, dict[str, jax.Array]]:
    """`places` says where each of `tokens` lies in the rows' flattened targets, or PADDING if in other rows."""
    below = below_adapters(network, weights, rows)

    def logprobs(adapters: Arrays | None) -> jax.Array:
        return target_logprobs(network, weights, adapters, rows, below, knobs.temperature, chunk)

    anchor = logprobs(reference) if knobs.beta else None
    return jax.grad(lambda own: _packed_loss(logprobs(own), anchor, places, tokens, knobs), has_aux=True)(adapters)


def make_optimizer(settings: Settings) -> optax.GradientTransformation:
    """AdamW without its learning rate, which the loop supplies from the stored schedule."""
    return optax.chain(
        optax.clip_by_global_norm(settings.max_grad_norm),
        optax.scale_by_adam(settings.adam_beta1),
        optax.add_decayed_weights(settings.weight_decay),
    )


def state_shapes(network: Network, optimizer: optax.GradientTransformation) -> State:
    """Adam's moments lie where their adapters do, and its counter on every device."""
    moments = optax.tree_map_params(
        optimizer,
        lambda _, shape: shape,
        jax.eval_shape(optimizer.init, network.adapter_shapes),
        network.adapter_shapes,
        transform_non_params=lambda count: count.update(sharding=everywhere(network.mesh)),
    )
    return State(network.adapter_shapes, moments)


class Learner:
    def __init__(self, policy: Policy, settings: Settings) -> None:
        self.policy, self.settings = policy, settings
        self.widths = row_widths(settings)
        self._optimizer = make_optimizer(settings)
        self.shapes = state_shapes(policy.network, self._optimizer)
        where = jax.tree.map(lambda shape: shape.sharding, self.shapes)
        self.start = jax.jit(lambda adapters: State(adapters, self._optimizer.init(adapters)), out_shardings=where)
        self._zeros = jax.jit(optax.tree.zeros_like, out_shardings=where.adapters)
        self._add = jax.jit(optax.tree.add, out_shardings=where.adapters, donate_argnums=0)
        self._apply = jax.jit(self._step, out_shardings=(where, None))

    def _step(self, state: State, gradient: Arrays, learning_rate: float) -> tuple[State, jax.Array]:
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.adapters)
        adapters = optax.tree.add_scale(state.adapters, -learning_rate, direction)
        return State(adapters, optimizer), optax.tree.norm(gradient)

    def gradient(
        self, adapters: Arrays, lessons: Sequence[Lesson], reference: Arrays | None = None
    ) -> tuple[Arrays, dict[str, float]]:
        """The loss's gradient and figures. `reference` holds the KL reference's adapters; None is the base model.

        A group without signal is not computed, not even for the KL term. It still counts in the mean.
        """
        settings, network, weights = self.settings, self.policy.network, self.policy.weights
        imitating = lessons[0].sampled_logprobs is None
        knobs = LossSettings(
            1.0 if imitating else settings.temperature, settings.clip, 0.0 if imitating else settings.beta, imitating
        )
        lessons = sorted(lessons, key=lambda lesson: not lesson.has_signal)
        trees = [lesson.tree for lesson in lessons if lesson.has_signal]
        lengths = [len(branch) for lesson in lessons for branch in lesson.tree.branches]
        tokens = grpo.Tokens(
            self._table([grpo.token_weights(lengths, settings)]),
            self._table([lesson.advantages for lesson in lessons]),
            self._table([lesson.sampled_logprobs or [] for lesson in lessons]),
            None,
        )
        tokens = jax.device_put(tokens, everywhere(network.mesh))
        total, sums = self._zeros(adapters), Counter[str]()
        for batch in pack(trees, self.widths, settings.rows_per_batch):
            found = [
                batch.places.get(index, [np.zeros(0)] * len(each.advantages)) for index, each in enumerate(lessons)
            ]
            places = jax.device_put(self._table(found, PADDING, np.int32), everywhere(network.mesh))
            rows = jax.device_put(batch.rows, by_rows(network.mesh))
            part, figures = batch_gradient(
                network, weights, adapters, reference, rows, places, tokens, knobs, settings.logit_chunk
            )
            total = self._add(total, part)
            # Reading these waits for the device, so that only one batch's activations are ever queued.
            sums.update(jax.device_get(figures))
        computed = sum(len(branch) for tree in trees for branch in tree.branches)
        means = {name: float(value) / (1 if name == "loss" else computed) for name, value in sums.items()}
        return total, {name: value for name, value in means.items() if knobs.beta or name != "kl"}

    def _table(self, groups: Sequence[Iterable[Any]], fill: int = 0, dtype: type = np.float32) -> np.ndarray:
        """[completions, tokens], padded to a full step's size so that one compiled loss serves every step."""
        rows, settings = [row for group in groups for row in group], self.settings
        table: np.ndarray = np.full((max(len(rows), settings.samples_per_step), settings.max_new_tokens), fill, dtype)
        for out, row in zip(table, rows, strict=False):
            out[: len(row)] = row
        return table

    def update(
        self, state: State, lessons: Sequence[Lesson], learning_rate: float, reference: Arrays | None = None
    ) -> tuple[State, dict[str, float]]:
        gradient, metrics = self.gradient(state.adapters, lessons, reference)
        state, norm = self._apply(state, gradient, float(learning_rate))
        return state, metrics | {"grad_norm": float(norm)}
