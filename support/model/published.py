"""The sizes of well-known models, so that a mesh and a budget can be made offline, before a licence is accepted.

A model is always loaded by its own config.json.
"""

import re
from typing import Any

_KEYS = (
    *("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"),
    *("head_dim", "vocab_size", "max_position_embeddings"),
)
_PUBLISHERS = {"google", "meta-llama", "metaresearch", "qwen", "qwen-lm", "huggingfacetb"}


def _config(kind: str, *sizes: int, **more: Any) -> dict[str, Any]:
    return {"model_type": kind, "tie_word_embeddings": True, **dict(zip(_KEYS, sizes, strict=True)), **more}


PUBLISHED: dict[str, dict[str, Any]] = {
    "gemma-2-2b": _config("gemma2", 26, 2304, 9216, 8, 4, 256, 256_000, 8192),
    "gemma-3-1b": _config("gemma3_text", 26, 1152, 6912, 4, 1, 256, 262_144, 32_768, sliding_window=512),
    "gemma-3-12b": {
        "model_type": "gemma3",
        "text_config": _config("gemma3_text", 48, 3840, 15_360, 16, 8, 256, 262_208, 131_072, sliding_window=1024),
    },
    "llama-3.2-1b": _config("llama", 16, 2048, 8192, 32, 8, 64, 128_256, 131_072),
    "llama-3.2-3b": _config("llama", 28, 3072, 8192, 24, 8, 128, 128_256, 131_072),
    "qwen2.5-0.5b": _config("qwen2", 24, 896, 4864, 14, 2, 64, 151_936, 32_768),
    "qwen2.5-1.5b": _config("qwen2", 28, 1536, 8960, 12, 2, 128, 151_936, 32_768),
    "qwen2.5-3b": _config("qwen2", 36, 2048, 11_008, 16, 2, 128, 151_936, 32_768),
    "qwen3-0.6b": _config("qwen3", 28, 1024, 3072, 16, 8, 128, 151_936, 40_960),
    "qwen3-1.7b": _config("qwen3", 28, 2048, 6144, 16, 8, 128, 151_936, 40_960),
    "qwen3-4b": _config("qwen3", 36, 2560, 9728, 32, 8, 128, 151_936, 40_960),
    "smollm2-135m": _config("llama", 30, 576, 1536, 9, 3, 64, 49_152, 8192),
}


def published_config(name: str) -> dict[str, Any] | None:
    """The sizes under a publisher's own hub id or Kaggle handle. None for any other, such as a quantised variant's."""
    match name.lower().removeprefix("kaggle:").split("/"):
        case [owner, model] if owner in _PUBLISHERS:
            pass
        case [owner, family, "transformers", variation, *_] if owner in _PUBLISHERS:
            model = variation if variation.startswith(family) else family + variation
        case _:
            return None
    size = re.sub(r"-(it|pt|instruct|base)$", "", model).replace("-", "")
    return next((config for known, config in PUBLISHED.items() if known.replace("-", "") == size), None)
