"""Write adapters, a merged model and their tokenizer in the hub's formats, and read adapters back.

Tunix's own saver empties its output folder.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from support.errors import UserError
from support.model.files import describe_base, read_config
from support.model.loading import Policy
from support.model.network import Arrays, Network
from support.run.storage import write_whole
from support.settings import Settings

_RENAMED = {
    "q_einsum": ["q_proj"],
    "kv_einsum": ["k_proj", "v_proj"],
    "qkv_einsum": ["q_proj", "k_proj", "v_proj"],
    "attn_vec_einsum": ["o_proj"],
}

# By name, since a config.json or an index of shards would make an adapter's folder look like a whole model.
_VOCABULARY = "tokenizer.json tokenizer.model vocab.json merges.txt added_tokens.json special_tokens_map.json"


def export_adapter(policy: Policy, adapters: Arrays, settings: Settings, folder: Path) -> None:
    """Write the LoRA weights and their config to `folder`, in PEFT's format."""
    tensors, modules = dict[str, np.ndarray](), set()
    for path, a, b in _factors(policy, adapters):
        tensors |= {_peft_name(path, "A"): a, _peft_name(path, "B"): b}
        modules.add(path.rpartition(".")[2])
    _save(tensors, folder / "adapter_model.safetensors")
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": describe_base(settings.model, policy.folder).hub_id or str(policy.folder.resolve()),
        "r": settings.lora_rank,
        "lora_alpha": settings.lora_alpha,
        "target_modules": sorted(modules),
        "layers_to_transform": list(range(policy.network.first_adapted, policy.network.config.num_layers)),
    }
    write_whole(folder / "adapter_config.json", json.dumps(config, indent=1))


def export_model(policy: Policy, adapters: Arrays, folder: Path) -> None:
    """Write the base model with the adapters merged in to `folder` in transformers' format.

    It is float32: much of what a low learning rate teaches is smaller than bfloat16's rounding.
    """
    factors = {f"{path}.weight": (a, b) for path, a, b in _factors(policy, adapters)}
    for shard in sorted(policy.folder.glob("*.safetensors")):
        tensors = {name: tensor.astype(np.float32) for name, tensor in safetensors.numpy.load_file(shard).items()}
        for name in tensors.keys() & factors.keys():
            a, b = factors[name]
            tensors[name] += policy.network.lora_scale * (b @ a)
        _save(tensors, folder / shard.name)
    for index in policy.folder.glob("*.safetensors.index.json"):
        shutil.copyfile(index, folder / index.name)
    changed = {"torch_dtype": "float32", "dtype": "float32", "eos_token_id": policy.chat.stop_tokens}
    write_whole(folder / "config.json", json.dumps(read_config(policy.folder) | changed, indent=1))


def export_chat(policy: Policy, settings: Settings, folder: Path) -> None:
    """Write the tokenizer, a chat template that gives the training prompt, and evaluation's way of decoding."""
    for name in _VOCABULARY.split():
        if (policy.folder / name).exists():
            shutil.copyfile(policy.folder / name, folder / name)
    stored, template = policy.folder / "tokenizer_config.json", policy.chat.as_jinja()
    theirs = json.loads(stored.read_bytes()) if stored.exists() else {}
    # Without a config.json beside it, a tokenizer must name its own class.
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | theirs
    # The template goes in both places: transformers prefers the file, and llama.cpp's converter the config.
    config |= {"chat_template": template, "clean_up_tokenization_spaces": False}
    write_whole(folder / "tokenizer_config.json", json.dumps(config, indent=1))
    write_whole(folder / "chat_template.jinja", template)
    generation = {
        "do_sample": False,
        "repetition_penalty": 1.0,
        "max_new_tokens": settings.eval_max_new_tokens or settings.max_new_tokens,
        "eos_token_id": policy.chat.stop_tokens,
        "pad_token_id": policy.chat.stop_tokens[-1],
    }
    write_whole(folder / "generation_config.json", json.dumps(generation, indent=1))


def import_adapter(network: Network, folder: Path) -> dict[str, np.ndarray]:
    """The adapters that `export_adapter` wrote to this folder. Raises UserError if they do not fit the network."""
    try:
        tensors = safetensors.numpy.load_file(folder / "adapter_model.safetensors")
    except (OSError, safetensors.SafetensorError):
        raise UserError(f"{folder} has no adapter_model.safetensors that can be read.") from None
    stacks = {name: np.zeros(shape.shape, np.float32) for name, shape in network.adapter_shapes.items()}
    misfit = UserError(f"The adapter in {folder} does not fit: it has another model, lora_layers or set of modules.")
    for name, index, paths in _modules(network):
        a, b = stacks[name][index], stacks[name[:-1] + "b"][index]
        try:
            each_a = [tensors.pop(_peft_name(path, "A")) for path in paths]
            each_b = [tensors.pop(_peft_name(path, "B")) for path in paths]
            a[:] = each_a[0].T.reshape(a.shape)
            b[:] = np.concatenate(each_b).T.reshape(b.shape)
        except (KeyError, ValueError):
            raise misfit from None
        if not all(np.array_equal(each_a[0], other) for other in each_a):
            raise UserError(f"The adapter in {folder} does not fit: here k_proj and v_proj must share their A.")
    if tensors:
        raise misfit
    return stacks


def _modules(network: Network) -> Iterator[tuple[str, int, list[str]]]:
    """Each adapted projection of each layer: its A's name and place in the stack, and its names in transformers.

    Gemma's keys and values are one projection here: they share A, and each takes half of B.
    """
    for name in (name for name in network.adapter_shapes if name.endswith("_a")):
        block, module, _ = name.split("/")
        for index, layer in enumerate(range(network.first_adapted, network.config.num_layers)):
            parent = f"model.layers.{layer}.{'self_attn' if block == 'attn' else block}"
            yield name, index, [f"{parent}.{target}" for target in _RENAMED.get(module, [module])]


def _factors(policy: Policy, adapters: Arrays) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each module's name in transformers, its A [rank, in] and its B [out, rank]."""
    stacks = jax.device_get(adapters)
    for name, index, paths in _modules(policy.network):
        a, b = stacks[name][index], stacks[name[:-1] + "b"][index]
        rank = a.shape[-1]
        for path, part in zip(paths, np.split(b.reshape(rank, -1), len(paths), axis=1), strict=True):
            yield path, np.ascontiguousarray(a.reshape(-1, rank).T), np.ascontiguousarray(part.T)


def _peft_name(path: str, factor: str) -> str:
    return f"base_model.model.{path}.lora_{factor}.weight"


def _save(tensors: dict[str, np.ndarray], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # Two merged models at once would pass Kaggle's limit.
    draft = path.with_name(f".{path.name}.draft")
    try:
        safetensors.numpy.save_file(tensors, draft, {"format": "pt"})
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
