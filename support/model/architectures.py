"""Build Tunix's model for a spec."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

from jax.sharding import PartitionSpec

from support.model.families import Config
from support.model.spec import Spec, read_spec

MLP = ("gate_proj", "up_proj", "down_proj")


@dataclasses.dataclass(frozen=True, eq=False)
class Architecture:
    spec: Spec
    model_class: type
    config: Any
    load: Callable[..., Any]
    projections: tuple[str, ...]
    """Tunix's names for the modules that take LoRA."""
    shard_weights: bool


def read_architecture(hf: Config, shard_weights: bool = False, to_train: bool = False) -> Architecture:
    """The Tunix model for a parsed config.json. Raises UserError for a model that is not supported."""
    spec = read_spec(hf, to_train)
    path, _, name = spec.family.model.rpartition(".")
    module, loader = (importlib.import_module(f"tunix.models.{each}") for each in (path, spec.family.loader))
    where_declared: dict[str, Any] = {"rope_theta": spec.layers[0].rope.theta}
    if hasattr(module, "AttentionType"):
        # Tunix's sliding mask takes a token's index for its position, which padding and packing both break.
        where_declared["attention_types"] = (module.AttentionType.GLOBAL,) * len(spec.layers)
    declared = {field.name for field in dataclasses.fields(module.ModelConfig)}
    config = module.ModelConfig(
        **spec.fields,
        **{field: value for field, value in where_declared.items() if field in declared},
        shd_config=_sharding(module.ShardingConfig, not shard_weights),
    )
    projections = (*_attention_projections(config), *MLP)
    load = loader.create_model_from_safe_tensors
    return Architecture(spec, getattr(module, name), config, load, projections, shard_weights)


def _attention_projections(config: Any) -> tuple[str, ...]:
    """Gemma's layers fuse those projections that have the same shape."""
    if not hasattr(config.shd_config, "qkv_weight_cndh"):
        return "q_proj", "k_proj", "v_proj", "o_proj"
    inputs = ("qkv_einsum",) if config.num_heads == config.num_kv_heads else ("q_einsum", "kv_einsum")
    return *inputs, "attn_vec_einsum"


def _sharding(kind: Any, replicate: bool) -> Any:
    """Tunix's default sharding, but when weights are replicated, so are the norms'.

    Tunix splits even a norm's few weights, which costs two exchanges between chips at every norm.
    """
    default = kind.get_default_sharding(is_sampling=replicate)
    return dataclasses.replace(default, rms_norm_weight=PartitionSpec(None)) if replicate else default
