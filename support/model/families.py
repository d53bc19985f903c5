"""The model families that can be run, one entry each. Imports neither JAX nor Tunix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Config = Mapping[str, Any]
"""A parsed config.json."""


@dataclass(frozen=True)
class Family:
    title: str
    model: str
    loader: str
    """The class, and the module that reads its weights, under `tunix.models`."""
    fields: Callable[[Config], dict[str, Any]]
    """What Tunix's `ModelConfig` needs beside the sizes."""
    defaults: Config = field(default_factory=dict)
    """What transformers assumes for a key that config.json leaves out."""
    requires: Config = field(default_factory=dict)
    """What Tunix's layers take for granted. A config that says otherwise is refused."""
    context: str = "max_position_embeddings"
    """The key of the longest sequence that is run."""


def _llama_fields(tying: str) -> Callable[[Config], dict[str, Any]]:
    return lambda hf: {"vocab_size": hf["vocab_size"], "norm_eps": hf["rms_norm_eps"], tying: hf["tie_word_embeddings"]}


def _gemma2_fields(hf: Config) -> dict[str, Any]:
    caps = {"final_logit_softcap": hf["final_logit_softcapping"], "attn_logits_soft_cap": hf["attn_logit_softcapping"]}
    return caps | {"num_embed": hf["vocab_size"], "use_post_attn_norm": True, "use_post_ffw_norm": True}


_LLAMA = {"rms_norm_eps": 1e-6, "tie_word_embeddings": False, "max_position_embeddings": 2048}
_QWEN = _LLAMA | {"max_position_embeddings": 32_768}
_GEMMA = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_GEMMA |= {"query_pre_attn_scalar": 256, "sliding_window": 4096}
_GEMMA_LAYERS = {"hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "tie_word_embeddings": True}
_GEMMA_LAYERS |= {"attention_bias": False, "use_bidirectional_attention": False}

FAMILIES = {
    "gemma2": Family(
        "Gemma 2",
        "gemma.model.Gemma",
        "gemma.params_safetensors",
        _gemma2_fields,
        _GEMMA | {"vocab_size": 256_000, "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
        _GEMMA_LAYERS,
        # No sequence outgrows the window, so no layer needs one.
        context="sliding_window",
    ),
    "gemma3_text": Family(
        "Gemma 3",
        "gemma3.model.Gemma3",
        "gemma3.params_safetensors",
        lambda hf: {"num_embed": hf["vocab_size"], "sliding_window_size": hf["sliding_window"]},
        _GEMMA
        | {"vocab_size": 262_208, "max_position_embeddings": 131_072, "sliding_window_pattern": 6}
        | {"rope_theta": 1_000_000, "rope_local_base_freq": 10_000, "final_logit_softcapping": None},
        _GEMMA_LAYERS | {"attn_logit_softcapping": None},
    ),
    "llama": Family(
        "Llama 3 (and SmolLM2)",
        "llama3.model.Llama3",
        "llama3.params",
        _llama_fields("weight_tying"),
        _LLAMA,
        {"hidden_act": "silu", "attention_bias": False, "mlp_bias": False},
    ),
    "qwen2": Family(
        "Qwen 2.5",
        "qwen2.model.Qwen2",
        "qwen2.params",
        _llama_fields("use_tied_embedding"),
        _QWEN,
        {"hidden_act": "silu", "use_sliding_window": False},
    ),
    "qwen3": Family(
        "Qwen 3",
        "qwen3.model.Qwen3",
        "qwen3.params",
        _llama_fields("use_tied_embedding"),
        _QWEN | {"head_dim": 128},
        {"hidden_act": "silu", "use_sliding_window": False, "attention_bias": False},
    ),
}
"""By config.json's `model_type`."""
