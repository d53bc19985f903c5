"""Read what a config.json asks for, and refuse what we would compute wrongly. Imports neither JAX nor Tunix."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from support.errors import UserError
from support.model.families import FAMILIES, Config, Family

FULL, SLIDING = "full_attention", "sliding_attention"
_SIZES = {
    "num_layers": "num_hidden_layers",
    "embed_dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
}
_NO_EXPERTS = {"num_experts": None, "num_local_experts": None}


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
    kept = 0 if turns <= low else 1 if turns >= high else (turns - low) / (high - low)
    return 1 / (kept + (1 - kept) / given["factor"])
