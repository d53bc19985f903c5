"""Load a checkpoint onto a mesh, and give it fresh adapters."""

import math
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
from flax import nnx

from support.errors import UserError
from support.model.chat import Chat
from support.model.devices import AnyMesh, policy_mesh
from support.model.families import read_spec
from support.model.files import find_config, model_folder, read_config
from support.model.network import Arrays, Network, Weights, read_architecture
from support.settings import Settings

POLICY_SETTINGS = (
    *("model", "dtype", "lora_rank", "lora_alpha", "lora_layers"),
    *("template", "system_prompt", "tags", "worked_example", "example_question", "example_reply"),
)
"""Those that decide what a loaded policy computes, and what it is shown."""


@dataclass(frozen=True)
class Policy:
    """The frozen base model. Adapters are passed beside it, so that one copy serves as reference too."""

    network: Network
    weights: Weights
    chat: Chat
    folder: Path
    settings: Settings
    """Those that it was loaded under."""


def load_policy(settings: Settings) -> Policy:
    """The settings' model on their mesh, downloaded if need be."""
    read_spec(find_config(settings.model), True, settings.model)  # Refuse it before its weights are fetched.
    mesh = policy_mesh(settings)
    folder = model_folder(settings.model)
    network = policy_network(read_config(folder), mesh, settings)
    return Policy(network, load_weights(network, folder), Chat.for_policy(settings), folder, settings)


def policy_network(config: dict, mesh: AnyMesh, settings: Settings) -> Network:
    """The network with its adapters attached. Raises UserError if the settings' lengths exceed its context."""
    architecture = read_architecture(config, settings.shard_weights, to_train=True)
    network = Network(architecture, mesh, settings.dtype, settings.remat)
    longest = settings.max_prompt_tokens + max(settings.max_new_tokens, settings.eval_max_new_tokens)
    if longest > architecture.spec.context_limit:
        raise UserError(
            f"A prompt and its completion may reach {longest} tokens, and this model is run up to "
            f"{architecture.spec.context_limit}. Lower max_prompt_tokens or max_new_tokens."
        )
    network.attach_lora(settings.lora_rank, settings.lora_alpha, settings.lora_layers)
    return network


def load_weights(network: Network, folder: Path) -> Weights:
    """The folder's weights, sharded as `network.shapes`. Raises UserError if they are not those of its config."""
    try:
        model = network.architecture.load(str(folder), network.config, network.mesh, network.dtype)
    except (ValueError, OSError) as error:
        raise UserError(
            f"The weights in {folder} are damaged, or do not fit its config.json: {str(error)[:300]}"
        ) from None
    loaded = {"/".join(map(str, path)): leaf.get_value() for path, leaf in nnx.to_flat_state(nnx.state(model))}
    layers = [{name: loaded[f"layers/{i}/{name}"] for name in names} for i, names in enumerate(network.shapes.layers)]
    weights = Weights({name: loaded[name] for name in network.shapes.non_layer}, layers)
    return jax.device_put(weights, jax.tree.map(lambda shape: shape.sharding, network.shapes))


def fresh_adapters(network: Network, seed: int) -> Arrays:
    """As qwix starts them: A is He-uniform and B is zero, so the model is unchanged."""
    random = np.random.default_rng(seed)
    adapters = {}
    for name, shape in network.adapter_shapes.items():
        bound = math.sqrt(6 / math.prod(shape.shape[1:-1])) if name.endswith("_a") else 0
        adapters[name] = jax.device_put(random.uniform(-bound, bound, shape.shape).astype(np.float32), shape.sharding)
    return adapters
