"""Log-probabilities of packed completions, without ever holding more than a chunk of logits."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from support.model.loading import Policy
from support.model.network import Arrays, Network, Weights
from support.model.packing import PADDING, Rows, attention_mask


def next_token_logits(policy: Policy, adapters: Arrays, tokens: Sequence[int], last: int) -> jax.Array:
    """[last, vocabulary]: after each of a text's last few tokens, the logits of the next. The plain, slow way."""
    network, shape = policy.network, (policy.network.mesh.shape["fsdp"], len(tokens))
    ids, positions = (jnp.asarray(np.broadcast_to(row, shape)) for row in (tokens, range(len(tokens))))
    mask = positions[:, :, None] >= positions[:, None, :]
    hidden, _ = network.hidden(policy.weights, network.by_layer(adapters), ids, positions, mask)
    return jax.jit(network.logits)(policy.weights.non_layer, hidden[:, -last:])[0]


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


@functools.partial(jax.jit, static_argnames=("network", "chunk"))
def _read_out(
    network: Network, non_layer: Arrays, hidden: jax.Array, rows: Rows, temperature: float, chunk: int
) -> jax.Array:
    hidden = jnp.take_along_axis(hidden, jnp.maximum(rows.sources, 0)[..., None], axis=1)
    # The head is frozen, so all the backward pass needs of a token's logits is one slope vector.
    # Taking it while the chunk is at hand means that logits are neither stored nor recomputed.
    over_chunks = functools.partial(_over_chunks, network, chunk)
    head = jax.custom_vjp(lambda *inputs: over_chunks(False, *inputs)[0])
    head.defvjp(
        functools.partial(over_chunks, True),
        lambda slopes, upstream: ((slopes * upstream[..., None]).astype(slopes.dtype), None, None, None),
    )
    return jnp.where(rows.sources != PADDING, head(hidden, non_layer, rows, temperature), 0)


def _over_chunks(
    network: Network,
    chunk: int,
    with_slopes: bool,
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
        slopes = write(filled[1], *pull_back(jnp.ones_like(values))) if with_slopes else filled[1]
        return write(filled[0], values), slopes

    chunks_in_use = -(-(rows.sources != PADDING).sum(axis=1).max() // chunk)
    return jax.lax.fori_loop(0, chunks_in_use, fill, (jnp.zeros(hidden.shape[:2]), jnp.zeros_like(hidden)))
