"""Tiny random checkpoints in the hub's format, which the `smoke` profile loads like any other."""

import json
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy
import tokenizers

from support.model.cache_folder import cache_folder

SPECIAL_TOKENS = ["<pad>", "<eos>", "<bos>", "<start_of_turn>", "<end_of_turn>"]
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}<start_of_turn>"
    "{{ 'model' if turn.role == 'assistant' else turn.role }}\n{{ turn.content }}<end_of_turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)
_SIZES: dict[str, Any] = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "rms_norm_eps": 1e-6,
    "pad_token_id": 0,
    "eos_token_id": 1,
    "bos_token_id": 2,
}
_GEMMA = _SIZES | {"query_pre_attn_scalar": 8, "hidden_activation": "gelu_pytorch_tanh"}
CONFIGS: dict[str, dict[str, Any]] = {
    "tiny-gemma2": _GEMMA
    | {"model_type": "gemma2", "num_hidden_layers": 2, "sliding_window": 4096}
    | {"final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
    "tiny-gemma3": _GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 6, "sliding_window": 16}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "tiny-llama": _SIZES | {"model_type": "llama", "num_hidden_layers": 2, "rope_theta": 100_000},
}


def checkpoint(name: str) -> Path:
    """The cached folder of a model in CONFIGS, written on first use or when its config has changed."""
    folder = cache_folder(f"models/{name}")
    with filelock.FileLock(folder / "lock"):
        written = folder / "config.json"
        if not written.exists() or written.read_text() != json.dumps(CONFIGS[name]):
            write_random(folder, CONFIGS[name])
    return folder


def write_random(folder: Path, config: dict[str, Any], scale: float = 0.15, dtype: Any = np.float32) -> None:
    """Write seeded random weights, a byte tokenizer and `config` to `folder`."""
    random, is_llama = np.random.default_rng(0), config["model_type"] == "llama"
    # Llama's norms multiply by their weight, Gemma's by one plus it.
    weights = {
        f"model.{name}.weight": random.normal(is_llama and len(shape) == 1, scale, shape).astype(dtype)
        for name, shape in _shapes(config).items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    _write_tokenizer(folder)
    (folder / "config.json").write_text(json.dumps(config))


def _shapes(config: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    width, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer: dict[str, tuple[int, ...]] = {
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    if config["model_type"] != "llama":
        layer |= {"pre_feedforward_layernorm": (width,), "post_feedforward_layernorm": (width,)}
    if config["model_type"] == "gemma3_text":
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    return {"embed_tokens": (config["vocab_size"], width), "norm": (width,)} | {
        f"layers.{index}.{name}": shape for index in range(config["num_hidden_layers"]) for name, shape in layer.items()
    }


def _write_tokenizer(folder: Path) -> None:
    """Write a tokenizer with one token a byte, as Gemma's own falls back to."""
    pieces = SPECIAL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)]
    pieces += [" " * n for n in range(2, 2 + _SIZES["vocab_size"] - len(pieces))]
    model = tokenizers.models.BPE({piece: index for index, piece in enumerate(pieces)}, [], byte_fallback=True)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.decoder = tokenizers.decoders.Sequence([tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()])
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE, **names}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
