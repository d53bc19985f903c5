"""The GRPO update. Tests hold its gradient equal to that of Tunix's `grpo_loss_fn`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tunix.rl.common import compute_kl_divergence

from support.model.devices import by_rows, everywhere
from support.model.loading import Policy
from support.model.logprobs import below_adapters, target_logprobs
from support.model.network import Arrays, Network, Weights
from support.model.packing import Rows, Tree, pack, widths_up_to
from support.settings import Settings

ROW_WIDTHS = 4
LEAST_ROW_TOKENS = 384
"""Rows hold at least this much, so that short groups share one and its opening."""


def row_widths(settings: Settings) -> list[int]:
    return widths_up_to(max(settings.row_tokens, LEAST_ROW_TOKENS), ROW_WIDTHS)


@dataclass(frozen=True)
class Lesson:
    """A group, ready to learn from. The lists hold an array for each completion, with a value a token."""

    tree: Tree
    advantages: list[np.ndarray]
    sampled_logprobs: list[np.ndarray] | None
    """None for text that no policy sampled. With advantages of 1, the update is then plain SFT."""


class State(NamedTuple):
    adapters: Arrays
    optimizer: Any


class Targets(NamedTuple):
    """Aligned with `Rows.targets`."""

    weights: Any
    advantages: Any
    sampled_logprobs: Any


class LossSettings(NamedTuple):
    temperature: float
    clip: float
    beta: float
    on_policy: bool


@jax.jit
def grpo_loss(
    logprobs: jax.Array, reference_logprobs: jax.Array, targets: Targets, knobs: LossSettings
) -> tuple[jax.Array, dict[str, jax.Array]]:
    sampled = jnp.where(knobs.on_policy, jax.lax.stop_gradient(logprobs), targets.sampled_logprobs)
    ratio = jnp.exp(jnp.clip(logprobs - sampled, -20, 20))
    plain = ratio * targets.advantages
    clipped = jnp.clip(ratio, 1 - knobs.clip, 1 + knobs.clip) * targets.advantages
    # The gradient of Tunix's default estimator does not depend on the reference model at all.
    kl = compute_kl_divergence(logprobs, reference_logprobs, "low_var_kl")
    loss = jnp.sum(targets.weights * (knobs.beta * kl - jnp.minimum(plain, clipped)))
    real = targets.weights > 0
    return loss, {"loss": loss, "kl": jnp.sum(kl * real), "clipped": jnp.sum((clipped < plain) * real)}


def batch_gradient(
    network: Network,
    weights: Weights,
    adapters: Arrays,
    reference: Arrays | None,
    rows: Rows,
    targets: Targets,
    knobs: LossSettings,
    chunk: int,
) -> tuple[Arrays, dict[str, jax.Array]]:
    below = below_adapters(network, weights, rows)

    def logprobs(adapters: Arrays | None) -> jax.Array:
        return target_logprobs(network, weights, adapters, rows, below, knobs.temperature, chunk)

    anchor = logprobs(reference) if knobs.beta else targets.sampled_logprobs
    return jax.grad(lambda adapters: grpo_loss(logprobs(adapters), anchor, targets, knobs), has_aux=True)(adapters)


def make_optimizer(settings: Settings) -> optax.GradientTransformation:
    """AdamW without its learning rate, which the loop supplies from the stored schedule."""
    return optax.chain(
        optax.clip_by_global_norm(settings.max_grad_norm),
        optax.scale_by_adam(),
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
        """`reference` holds the KL reference's adapters; None means the base model."""
        settings, network, weights = self.settings, self.policy.network, self.policy.weights
        imitating = lessons[0].sampled_logprobs is None
        # On a batch one update old, a tight clip silences just the tokens that the last update moved the right way.
        clip = settings.late_clip if settings.overlaps else settings.clip
        knobs = LossSettings(
            1.0 if imitating else settings.temperature, clip, 0.0 if imitating else settings.beta, imitating
        )
        completions = sum(len(lesson.advantages) for lesson in lessons)
        if not knobs.beta:
            lessons = [lesson for lesson in lessons if any(each.any() for each in lesson.advantages)]
        shares = [[self._shares(len(each)) / completions for each in lesson.advantages] for lesson in lessons]
        total, sums = self._zeros(adapters), []
        for batch in pack([lesson.tree for lesson in lessons], self.widths, settings.rows_per_batch):
            targets = Targets(
                batch.spread(shares),
                batch.spread([lesson.advantages for lesson in lessons]),
                batch.spread([lesson.sampled_logprobs or [] for lesson in lessons]),
            )
            rows, targets = jax.device_put((batch.rows, targets), by_rows(network.mesh))
            part, found = batch_gradient(
                network, weights, adapters, reference, rows, targets, knobs, settings.logit_chunk
            )
            total = self._add(total, part)
            # Reading these waits for the device, so that only one batch's activations are ever queued.
            sums.append(jax.device_get(found))
        tokens = max(1, sum(len(each) for lesson in lessons for each in lesson.advantages))
        summed = {name: sum(float(each[name]) for each in sums) for name in ("loss", "kl", "clipped")}
        metrics = {"loss": summed["loss"], "clipped": summed["clipped"] / tokens}
        return total, metrics | ({"kl": summed["kl"] / tokens} if knobs.beta else {})

    def _shares(self, length: int) -> np.ndarray:
        # Dr. GRPO divides by the fixed cap. Tunix's divides by the padded width, which here varies.
        divisor = self.settings.max_new_tokens if self.settings.algorithm == "dr_grpo" else length
        return np.full(length, 1 / divisor)

    def update(
        self, state: State, lessons: Sequence[Lesson], learning_rate: float, reference: Arrays | None = None
    ) -> tuple[State, dict[str, float]]:
        gradient, metrics = self.gradient(state.adapters, lessons, reference)
        state, norm = self._apply(state, gradient, float(learning_rate))
        return state, metrics | {"grad_norm": float(norm)}
