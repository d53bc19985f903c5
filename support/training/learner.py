"""Differentiate a loss with respect to the adapters, and step the optimiser. Tests hold the gradient to Tunix's."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from support import grpo
from support.errors import StopRun
from support.model.devices import by_rows, everywhere
from support.model.loading import Policy
from support.model.logprobs import PADDING, PrefixTree, Rows, below_adapters, pack, target_logprobs, widths_up_to
from support.model.network import Arrays, Network, Weights
from support.records import Rollout
from support.run.checkpoints import State
from support.settings import Settings

ROW_WIDTHS = 4
LEAST_PASS_TOKENS = 768
"""A device's rows hold at least this much together, so that short groups share one and its prefix."""


class Learner:
    """Holds the compiled update. The state is passed in and returned, so a failed update changes nothing."""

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

    def logprobs(self, adapters: Arrays | None, rollout: Rollout) -> jax.Array:
        """[completions, max_new_tokens] for one group, 0 for padding. Differentiable. None is the base model."""
        tree = PrefixTree(rollout.prompt_tokens, [each.tokens for each in rollout.samples])
        ((logprobs, places),) = self._passes([rollout], {0: tree})
        return jnp.where(places != PADDING, logprobs(adapters).ravel()[places], 0)

    def update(
        self,
        state: State,
        rollouts: Sequence[Rollout],
        advantages: np.ndarray,
        loss_fn: grpo.LossFn,
        learning_rate: float,
        reference: Arrays | None = None,
    ) -> tuple[State, dict[str, float]]:
        """The state after one step of AdamW, and metrics to log.

        It is the very same state if no group has signal, or if the gradient is not finite: then `non_finite` is 1.
        """
        gradient, metrics = self.gradient(state.adapters, rollouts, advantages, loss_fn, reference)
        if gradient is None:
            return state, metrics
        after, norm = self._apply(state, gradient, float(learning_rate))
        metrics = {name: value for name, value in metrics.items() if math.isfinite(value)}  # JSON has no NaN.
        if not math.isfinite(norm):
            return state, metrics | {"non_finite": 1}
        return after, metrics | {"grad_norm": float(norm), "learning_rate": learning_rate}

    def gradient(
        self,
        adapters: Arrays,
        rollouts: Sequence[Rollout],
        advantages: np.ndarray,
        loss_fn: grpo.LossFn = grpo.grpo_loss,
        reference: Arrays | None = None,
    ) -> tuple[Arrays | None, dict[str, float]]:
        """The loss's gradient, or None if no group has signal, and metrics to log.

        `advantages` is [all completions, max_new_tokens]. `reference` holds the KL reference's adapters.

        The model takes a few groups a pass, but the loss always sees the whole step, so it may average
        as it likes: tokens that have not been run stand in with the sampler's log-probabilities. A group
        has no signal if the loss is flat in those. It is never run, not even for the KL term.
        """
        tokens = grpo.tokens_of(rollouts, advantages, self.settings)
        logprobs = tokens.sampled_logprobs.copy()
        token_gradients, metrics = _differentiate(loss_fn, logprobs, tokens, self.settings)
        trees = _trees_with_signal(rollouts, token_gradients, self.settings)
        no_signal = {"no_signal": 1 - len(trees) / len(rollouts)}
        if not trees:
            return None, no_signal

        total = self._zeros(adapters)
        computed = np.zeros(tokens.mask.shape, bool)
        for model, places in self._passes(rollouts, trees):
            here = places != PADDING
            computed |= here
            if self.settings.beta:
                tokens.reference_logprobs[here] = np.asarray(model(reference)).ravel()[places[here]]
            packed, backward = jax.vjp(model, adapters)
            logprobs[here] = np.asarray(packed).ravel()[places[here]]
            token_gradients, metrics = _differentiate(loss_fn, logprobs, tokens, self.settings)
            # Completions that begin alike share places, so their gradients add up.
            upstream = np.bincount(places[here], token_gradients[here], packed.size).astype(np.float32)
            (gradient,) = backward(jax.device_put(upstream.reshape(packed.shape), packed.sharding))
            total = jax.block_until_ready(self._add(total, gradient))
            del backward, gradient  # So that only one pass's activations are ever held.

        metrics["logprob_gap"] = np.abs(logprobs - tokens.sampled_logprobs)
        if self.settings.beta:
            metrics["kl"] = np.asarray(grpo.kl_divergence(logprobs, tokens.reference_logprobs))
        means = {}
        for name, values in metrics.items():
            is_per_token = values.shape == computed.shape
            means[name] = float((values[computed] if is_per_token else values).mean())
        return total, means | no_signal

    def _step(self, state: State, gradient: Arrays, learning_rate: float) -> tuple[State, jax.Array]:
        direction, optimizer = self._optimizer.update(gradient, state.optimizer, state.adapters)
        adapters = optax.tree.add_scale(state.adapters, -learning_rate, direction)
        return State(adapters, optimizer), optax.tree.norm(gradient)

    def _passes(
        self, rollouts: Sequence[Rollout], trees: dict[int, PrefixTree]
    ) -> Iterator[tuple[Callable[[Arrays | None], jax.Array], np.ndarray]]:
        """For each pass over these groups' trees, its `packed_logprobs` and where each token of the step lies there."""
        network, settings = self.policy.network, self.settings
        rows_of, groups = _rows_by_group(rollouts), list(trees)
        for packed in pack(list(trees.values()), self.widths, settings.rows_per_batch):
            places = np.full((rows_of[-1].stop, settings.max_new_tokens), PADDING)
            for tree, completions in packed.places.items():
                for row, own in zip(places[rows_of[groups[tree]]], completions, strict=True):
                    row[: len(own)] = own
            rows = jax.device_put(packed.rows, by_rows(network.mesh))
            yield packed_logprobs(network, self.policy.weights, rows, settings), places


def row_widths(settings: Settings) -> list[int]:
    """The widths that an update's packed rows may have."""
    return widths_up_to(max(settings.row_tokens, LEAST_PASS_TOKENS // settings.rows_per_device), ROW_WIDTHS)


def packed_logprobs(
    network: Network, weights: Weights, rows: Rows, settings: Settings
) -> Callable[[Arrays | None], jax.Array]:
    """A function from adapters to the log-probabilities of these rows. The layers below the adapters run once."""
    below = below_adapters(network, weights, rows)
    temperature, chunk = settings.temperature, settings.logit_chunk
    return lambda adapters: target_logprobs(network, weights, adapters, rows, below, temperature, chunk)


def make_optimizer(settings: Settings) -> optax.GradientTransformation:
    """AdamW without its learning rate, which the loop supplies from the schedule."""
    return optax.chain(
        optax.clip_by_global_norm(settings.max_grad_norm),
        optax.scale_by_adam(settings.adam_beta1),
        optax.add_decayed_weights(settings.weight_decay),
    )


def state_shapes(network: Network, optimizer: optax.GradientTransformation) -> State:
    """The shape and sharding of each array of a state. Adam's moments lie where their adapters do."""
    moments = optax.tree_map_params(
        optimizer,
        lambda _, shape: shape,
        jax.eval_shape(optimizer.init, network.adapter_shapes),
        network.adapter_shapes,
        transform_non_params=lambda count: count.update(sharding=everywhere(network.mesh)),
    )
    return State(network.adapter_shapes, moments)


def _rows_by_group(rollouts: Sequence[Rollout]) -> list[slice]:
    stops = itertools.accumulate((len(rollout.samples) for rollout in rollouts), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(stops)))


def _trees_with_signal(
    rollouts: Sequence[Rollout], token_gradients: np.ndarray, settings: Settings
) -> dict[int, PrefixTree]:
    """The groups that have signal, by index. Without a KL term, a completion ends at its last token that has any."""
    trees = {}
    for index, (rollout, rows) in enumerate(zip(rollouts, _rows_by_group(rollouts), strict=True)):
        if token_gradients[rows].any():
            ends = [None if settings.beta else len(np.trim_zeros(row, "b")) for row in token_gradients[rows]]
            kept = [sample.tokens[:end] for sample, end in zip(rollout.samples, ends, strict=True)]
            trees[index] = PrefixTree(rollout.prompt_tokens, kept)
    return trees


def _differentiate(
    loss_fn: grpo.LossFn, logprobs: np.ndarray, tokens: grpo.Tokens, settings: Settings
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The loss's gradient in each log-probability, and its metrics. It is not compiled, so a reader can print in it."""

    def loss(logprobs: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        returned = loss_fn(logprobs, jax.tree.map(jnp.array, tokens), settings)
        value, metrics = returned if isinstance(returned, tuple) else (returned, {})
        if value is None or jnp.ndim(value) or not isinstance(metrics, dict):
            raise StopRun("loss_fn must return one number for the whole step, alone or with a dictionary of figures.")
        return value, metrics | {"loss": value}

    token_gradients, metrics = jax.device_get(jax.grad(loss, has_aux=True)(jnp.array(logprobs)))
    return np.where(tokens.mask, token_gradients, 0), {name: np.asarray(value) for name, value in metrics.items()}
