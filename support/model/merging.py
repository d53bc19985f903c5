"""A copy of the weights for decoding.

The adapters are folded in, so that a projection is one product and not three, and the MLP's
kernels are transposed, which a CPU multiplies faster by a few rows.
"""

import functools

import jax
import jax.numpy as jnp

from support.model.network import Arrays, Network, Weights

HEADS_BEFORE_INPUT = ("attn/q_einsum/w", "attn/kv_einsum/w", "attn/qkv_einsum/w")


def for_decoding(network: Network, weights: Weights, adapters: Arrays, merge: bool) -> tuple[Weights, list[Arrays]]:
    """The weights and adapters as `Network.hidden` takes them. With `merge`, the adapters are folded in."""
    by_layer = network.by_layer(adapters)
    if not merge:
        return weights, by_layer
    layers = [own | _merged(network, own, parts) for own, parts in zip(weights.layers, by_layer, strict=True)]
    return weights._replace(layers=layers), [{} for _ in layers]


@functools.partial(jax.jit, static_argnums=0)
def _merged(network: Network, layer: Arrays, adapters: Arrays) -> Arrays:
    merged: Arrays = {}
    for name, weight in layer.items():
        if f"{name}_lora_a" in adapters:
            delta = jnp.tensordot(adapters[f"{name}_lora_a"] * network.lora_scale, adapters[f"{name}_lora_b"], 1)
            delta = jnp.moveaxis(delta, 0, -2) if name in HEADS_BEFORE_INPUT else delta
            merged[name] = jax.lax.with_sharding_constraint(weight + delta, network.shapes.layers[0][name].sharding)
        # A transposed kernel is recognised by its shape, so a square one stays as it is.
        if name.endswith("/kernel") and len(set(weight.shape)) == 2:
            merged[name] = (layer | merged)[name].T
    return merged
