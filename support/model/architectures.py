"""Translate a Hugging Face config.json into one of Tunix's models."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from jax.sharding import PartitionSpec
from tunix.models.gemma import model as gemma
from tunix.models.gemma import params_safetensors as gemma_params
from tunix.models.gemma3 import model as gemma3
from tunix.models.gemma3 import params_safetensors as gemma3_params
from tunix.models.llama3 import model as llama
from tunix.models.llama3 import params as llama_params

from support.errors import UserError

MLP = ("gate_proj", "up_proj", "down_proj")


@dataclass(frozen=True, eq=False)
class Architecture:
    model_class: type
    config: Any
    load: Callable[..., Any]
    vocabulary: int
    context_limit: int
    projections: tuple[str, ...] = ()
    """Tunix's names for the modules that take LoRA. Empty for a model that can only judge."""
    windows: tuple[int | None, ...] = (None,)
    """The attention window of each layer in the repeating pattern. None sees everything."""


def read_architecture(hf: dict[str, Any], shard_weights: bool = False) -> Architecture:
    """The Tunix model for a parsed config.json. Raises UserError for a model that is not supported."""
    kind = hf.get("model_type")
    builders = {"gemma2": _gemma2, "gemma3": _gemma3, "gemma3_text": _gemma3, "llama": _llama}
    if kind not in builders:
        raise UserError(f"A model of type {kind!r} is not supported. Use Gemma 2, SmolLM2 or, to judge, Gemma 3.")
    return builders[kind](hf.get("text_config", hf), not shard_weights)


def _sizes(hf: dict[str, Any]) -> dict[str, int]:
    return {
        "num_layers": hf["num_hidden_layers"],
        "embed_dim": hf["hidden_size"],
        "hidden_dim": hf["intermediate_size"],
        "num_heads": hf["num_attention_heads"],
        "num_kv_heads": hf["num_key_value_heads"],
        "head_dim": hf.get("head_dim") or hf["hidden_size"] // hf["num_attention_heads"],
    }


def _sharding(kind: Any, replicate: bool) -> Any:
    """Tunix's default sharding, but when weights are replicated, so are the norms'.

    Tunix splits even a norm's few weights, which costs two exchanges between chips at every norm.
    """
    default = kind.get_default_sharding(is_sampling=replicate)
    return replace(default, rms_norm_weight=PartitionSpec(None)) if replicate else default


def _require_plain_query_scale(hf: dict[str, Any]) -> None:
    if hf["query_pre_attn_scalar"] != hf["head_dim"]:
        raise UserError("Gemma's 27B models scale their queries differently, and are not supported.")


def _gemma2(hf: dict[str, Any], replicate: bool) -> Architecture:
    _require_plain_query_scale(hf)
    config = gemma.ModelConfig(
        **_sizes(hf),
        num_embed=hf["vocab_size"],
        final_logit_softcap=hf["final_logit_softcapping"],
        attn_logits_soft_cap=hf["attn_logit_softcapping"],
        use_post_attn_norm=True,
        use_post_ffw_norm=True,
        # Tunix's sliding mask takes a token's index for its position, which padding and packing both
        # break. No sequence may outgrow the window (context_limit), so every layer can be global.
        attention_types=(gemma.AttentionType.GLOBAL,) * hf["num_hidden_layers"],
        shd_config=_sharding(gemma.ShardingConfig, replicate),
    )
    return Architecture(
        gemma.Gemma,
        config,
        gemma_params.create_model_from_safe_tensors,
        hf["vocab_size"],
        context_limit=hf["sliding_window"],
        projections=("q_einsum", "kv_einsum", "attn_vec_einsum", *MLP),
    )


def _gemma3(text_config: dict[str, Any], replicate: bool) -> Architecture:
    # Google's published configs leave out whatever equals transformers' default.
    defaults = {"vocab_size": 262_208, "head_dim": 256, "query_pre_attn_scalar": 256}
    hf: dict[str, Any] = defaults | {"num_attention_heads": 8, "num_key_value_heads": 4} | text_config
    _require_plain_query_scale(hf)
    scaling = hf.get("rope_scaling") or hf.get("rope_parameters", {}).get("full_attention", {})
    config = gemma3.ModelConfig(
        **_sizes(hf),
        num_embed=hf["vocab_size"],
        sliding_window_size=hf["sliding_window"],
        global_base_frequency=1_000_000,
        global_scale_factor=scaling.get("factor", 1.0),
        shd_config=_sharding(gemma3.ShardingConfig, replicate),
    )
    return Architecture(
        gemma3.Gemma3,
        config,
        gemma3_params.create_model_from_safe_tensors,
        hf["vocab_size"],
        context_limit=hf.get("max_position_embeddings", 131_072),
        windows=(hf["sliding_window"],) * 5 + (None,),
    )


def _llama(hf: dict[str, Any], replicate: bool) -> Architecture:
    rope = hf.get("rope_parameters") or hf
    if hf.get("rope_scaling") or rope.get("rope_type", "default") != "default":
        raise UserError("This Llama model scales its rotary positions, which Tunix does not implement.")
    config = llama.ModelConfig(
        **_sizes(hf),
        vocab_size=hf["vocab_size"],
        rope_theta=rope["rope_theta"],
        norm_eps=hf["rms_norm_eps"],
        weight_tying=hf["tie_word_embeddings"],
        shd_config=_sharding(llama.ShardingConfig, replicate),
    )
    return Architecture(
        llama.Llama3,
        config,
        llama_params.create_model_from_safe_tensors,
        hf["vocab_size"],
        context_limit=hf["max_position_embeddings"],
        projections=("q_proj", "k_proj", "v_proj", "o_proj", *MLP),
    )
