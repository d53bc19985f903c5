"""Tiny random checkpoints in the hub's format, which the `smoke` profile loads like any other."""

import json
import os
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs
import safetensors.numpy
import tokenizers
from tokenizers import decoders, pre_tokenizers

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
# So short an original context leaves one pair of a head alone, blends one and stretches two.
_LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 32.0,
    "original_max_position_embeddings": 64,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
CONFIGS: dict[str, dict[str, Any]] = {
    "tiny-gemma2": _GEMMA
    | {"model_type": "gemma2", "num_hidden_layers": 2, "sliding_window": 4096}
    | {"final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
    "tiny-gemma3": _GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 6, "sliding_window": 16}
    | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "tiny-llama": _SIZES | {"model_type": "llama", "num_hidden_layers": 2, "rope_theta": 100_000},
    # Like Gemma 3 1B, it has one key/value head.
    "tiny-gemma3-1b": _GEMMA
    | {"model_type": "gemma3_text", "num_hidden_layers": 2, "num_key_value_heads": 1}
    | {"sliding_window": 6, "sliding_window_pattern": 2, "query_pre_attn_scalar": 12},
    "tiny-llama3": _SIZES
    | {"model_type": "llama", "num_hidden_layers": 2, "rope_theta": 500, "rope_scaling": _LLAMA3_SCALING},
    "tiny-qwen2": _SIZES | {"model_type": "qwen2", "num_hidden_layers": 2, "num_key_value_heads": 2, "rope_theta": 1e6},
    "tiny-qwen3": _SIZES | {"model_type": "qwen3", "num_hidden_layers": 2, "tie_word_embeddings": False},
}


def checkpoint(name: str) -> Path:
    """The cached folder of a model in CONFIGS, written on first use or when its config has changed."""
    folder = cache_folder(f"models/{name}")
    with filelock.FileLock(folder / "lock"):
        written = folder / "config.json"
        if not written.exists() or written.read_text() != json.dumps(CONFIGS[name]):
            write_random(folder, CONFIGS[name])
    return folder


def cache_folder(name: str) -> Path:
    """A folder for what can be rebuilt. It lies outside the run folder, whose size Kaggle limits."""
    folder = Path(os.environ.get("SYW_CACHE_DIR") or platformdirs.user_cache_path("show-your-work")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_random(folder: Path, config: dict[str, Any], scale: float = 0.15, dtype: Any = np.float32) -> None:
    """Write seeded random weights, a byte tokenizer and `config` to `folder`."""
    random, is_gemma = np.random.default_rng(0), config["model_type"].startswith("gemma")
    # Gemma's norms multiply by one plus their weight, the others' by their weight.
    weights = {
        name: random.normal(name.endswith("norm.weight") and not is_gemma, scale, shape).astype(dtype)
        for name, shape in _shapes(config).items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    # transformers rebuilds any Qwen 2 tokenizer as byte-level, whatever tokenizer.json says.
    write_tokenizer(folder, byte_level=config["model_type"] == "qwen2")
    (folder / "config.json").write_text(json.dumps(config))


def write_tokenizer(folder: Path, byte_level: bool = False) -> None:
    """Write a tokenizer with one token a byte: as Gemma's own falls back to or, with `byte_level`, as Qwen's spells."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet()) if byte_level else [f"<0x{n:02X}>" for n in range(256)]
    pieces = SPECIAL_TOKENS + alphabet
    pieces += [" " * n for n in range(2, 2 + _SIZES["vocab_size"] - len(pieces))]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=not byte_level))
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.Sequence(
        [decoders.ByteLevel() if byte_level else decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE, **names}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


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
    if config["model_type"].startswith("gemma"):
        layer |= {"pre_feedforward_layernorm": (width,), "post_feedforward_layernorm": (width,)}
    if config["model_type"] in ("gemma3_text", "qwen3"):
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    layer = {f"{name}.weight": shape for name, shape in layer.items()}
    if config["model_type"] == "qwen2":
        layer |= {f"self_attn.{x}_proj.bias": (queries if x == "q" else keys,) for x in "qkv"}
    table, indices = (config["vocab_size"], width), range(config["num_hidden_layers"])
    return (
        {"model.embed_tokens.weight": table, "model.norm.weight": (width,)}
        | {f"model.layers.{index}.{name}": shape for index in indices for name, shape in layer.items()}
        | ({} if config["tie_word_embeddings"] else {"lm_head.weight": table})
    )
