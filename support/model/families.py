"""The model families, and what a config.json asks for. It refuses what we would compute wrongly, and needs no JAX.

To add a family, add an entry to `FAMILIES`; docs/models.md has the steps.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from support.errors import UserError

Config = Mapping[str, Any]
"""A parsed config.json."""

_PUBLISHERS = {"google", "meta-llama", "metaresearch", "qwen", "qwen-lm", "huggingfacetb"}

FULL, SLIDING = "full_attention", "sliding_attention"
_SIZES = {
    "num_layers": "num_hidden_layers",
    "embed_dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
}
"""Tunix's name for each size, and config.json's. `PUBLISHED` lists sizes in this order."""
_NO_EXPERTS = {"num_experts": None, "num_local_experts": None}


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
_GEMMA = {
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
}
_GEMMA_LAYERS = {
    "hidden_activation": "gelu_pytorch_tanh",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
    "attention_bias": False,
    "use_bidirectional_attention": False,
}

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


def _config(kind: str, *sizes: int, **more: Any) -> dict[str, Any]:
    keys = (*_SIZES.values(), "vocab_size", "max_position_embeddings")
    return {"model_type": kind, "tie_word_embeddings": True, **dict(zip(keys, sizes, strict=True)), **more}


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
"""For checks made before any download. A model is always loaded by its own config.json."""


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


class Rope(NamedTuple):
    """Rotary positions. Pair `i` of a head turns by `position / (theta ** (2 * i / head_dim) * stretch[i])`."""

    theta: float
    stretch: tuple[float, ...] = ()
    """Empty if positions are not scaled."""


class LayerSpec(NamedTuple):
    rope: Rope
    window: int | None
    """How many of the latest tokens a query sees, itself included. None is all."""


@dataclass(frozen=True, eq=False)
class Spec:
    """What one config.json describes."""

    family: Family
    fields: dict[str, Any]
    """Those of Tunix's `ModelConfig`."""
    layers: tuple[LayerSpec, ...]
    vocabulary: int
    context_limit: int
    query_gain: float
    """What attention scores are multiplied by, beside the usual `head_dim ** -0.5`."""
    logit_cap: float | None

    def widest_tp(self, devices: int) -> int:
        """The longest tensor-parallel axis that divides both `devices` and everything that is split along it."""
        return math.gcd(devices, self.fields["num_kv_heads"], self.fields["hidden_dim"], self.vocabulary)

    def require_tp(self, tp: int) -> None:
        """Raises UserError if the model cannot be split `tp` ways."""
        if self.widest_tp(tp) != tp:
            raise UserError(
                f"mesh_tp ({tp}) must divide the model's {self.fields['num_kv_heads']} key/value heads, its MLP's "
                f"width and its vocabulary. Set it to {self.widest_tp(tp)}, or leave the mesh unset."
            )


def read_spec(config: Config, to_train: bool = False, name: str = "This model") -> Spec:
    """What a parsed config.json describes. Raises UserError, with the reason, for a model that is not supported."""
    try:
        return _read(config, to_train)
    except UserError as error:
        reason = str(error)
    except KeyError as error:
        reason = f"its config.json lacks {error}."
    except (TypeError, AttributeError, ZeroDivisionError):
        reason = "its config.json has a value of the wrong kind."
    raise UserError(f"{name} is not supported: {reason}")


def _read(config: Config, to_train: bool) -> Spec:
    if config.get("quantization_config") or config.get("quantization"):
        raise UserError("its weights are quantised. Use the model's unquantised variant.")
    if config.get("model_type") == "gemma3":
        if to_train:
            raise UserError("Gemma 3 with a vision tower (4B and up) can judge, but cannot be trained. Train the 1B.")
        return _read({**config["text_config"], "model_type": "gemma3_text"}, to_train)
    family = FAMILIES.get(config.get("model_type", ""))
    if not family:
        titles = ", ".join(each.title for each in FAMILIES.values())
        raise UserError(f"its model_type is {config.get('model_type')!r}. The families that run are {titles}.")
    if classes := [each for each in config.get("architectures") or [] if not each.endswith("ForCausalLM")]:
        raise UserError(f"it is a {classes[0]}, and only a causal language model writes text.")
    hf = {**family.defaults, **config}
    for key, needed in {**family.requires, **_NO_EXPERTS}.items():
        if hf.get(key) not in (needed, None):
            raise UserError(f"its {key} is {hf[key]!r}, and {family.title} is computed only with {needed!r}.")
    hf["num_key_value_heads"] = hf.get("num_key_value_heads") or hf["num_attention_heads"]
    hf["head_dim"] = hf.get("head_dim") or hf["hidden_size"] // hf["num_attention_heads"]
    return Spec(
        family,
        {field: hf[key] for field, key in _SIZES.items()} | family.fields(hf),
        _layers(hf, family),
        hf["vocab_size"],
        hf[family.context],
        math.sqrt(hf["head_dim"] / hf["query_pre_attn_scalar"]) if "query_pre_attn_scalar" in family.defaults else 1.0,
        hf["final_logit_softcapping"] if "final_logit_softcapping" in family.defaults else None,
    )


def _layers(hf: Config, family: Family) -> tuple[LayerSpec, ...]:
    count, period = hf["num_hidden_layers"], hf.get("sliding_window_pattern", 1)
    kinds = hf.get("layer_types") or [SLIDING if (index + 1) % period else FULL for index in range(count)]
    windows: dict[str, int | None] = {FULL: None}
    if "sliding_window" in family.defaults:
        windows[SLIDING] = hf["sliding_window"] if hf["sliding_window"] < hf[family.context] else None
    if others := sorted(set(kinds) - set(windows)):
        raise UserError(f"it has {others[0]} layers, which are not computed for {family.title}.")
    if len(kinds) != count:
        raise UserError(f"it has {count} layers and {len(kinds)} layer_types.")
    ropes = {kind: _rope(hf, _rope_parameters(hf, family, kind)) for kind in set(kinds)}
    return tuple(LayerSpec(ropes[kind], windows[kind]) for kind in kinds)


def _rope_parameters(hf: Config, family: Family, kind: str) -> dict[str, Any]:
    """One kind of layer's `rope_parameters`, from that key or from those that transformers wrote before version 5."""
    new, old = hf.get("rope_parameters") or {}, hf.get("rope_scaling") or {}
    if "rope_local_base_freq" not in family.defaults:
        return {"rope_theta": hf.get("rope_theta", 10_000)} | (old or new)
    if kind == SLIDING:
        return {"rope_theta": hf["rope_local_base_freq"]} | (new.get(kind) or {})
    return {"rope_theta": hf["rope_theta"]} | (new.get(kind) or {}) | old


def _rope(hf: Config, given: Config) -> Rope:
    theta, pairs = float(given["rope_theta"]), hf["head_dim"] // 2
    if (given.get("partial_rotary_factor") or hf.get("partial_rotary_factor") or 1) != 1:
        raise UserError("it rotates only a part of each head (partial_rotary_factor).")
    match given.get("rope_type") or given.get("type") or "default":
        case "default":
            return Rope(theta)
        case "linear":
            return Rope(theta, (given["factor"],) * pairs)
        case "llama3":
            key = "original_max_position_embeddings"
            context = hf.get(key) or given.get(key) or hf["max_position_embeddings"]
            turns = [context / (2 * math.pi * theta ** (pair / pairs)) for pair in range(pairs)]
            return Rope(theta, tuple(_llama3_stretch(each, given) for each in turns))
        case other:
            raise UserError(f"its rotary positions are scaled by {other!r}, and only linear and llama3 are computed.")


def _llama3_stretch(turns: float, given: Config) -> float:
    """Pairs that turn often within the original context are left alone, slow ones stretched, and the rest blended."""
    low, high = given["low_freq_factor"], given["high_freq_factor"]
    kept: float
    if turns <= low:
        kept = 0
    elif turns >= high:
        kept = 1
    else:
        kept = (turns - low) / (high - low)
    return 1 / (kept + (1 - kept) / given["factor"])
