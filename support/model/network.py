"""Run Tunix's model one compiled layer at a time.

Layers with the same RoPE share one compilation, so a new shape costs a second or two, not a minute.
Weights are plain dictionaries from a path, such as `attn/q_einsum/w`, to an array. Adapters are stacked
along a first axis of layers, which keeps the optimiser down to a dozen arrays.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import qwix
from flax import nnx, traverse_util
from jax.sharding import NamedSharding, PartitionSpec

from support.errors import UserError
from support.model import tunix_fixes
from support.model.devices import AnyMesh
from support.model.families import Config, Rope, Spec, read_spec
from support.model.tunix_fixes import Attention, Lanes, LayerCache, within_window

MLP = ("gate_proj", "up_proj", "down_proj")

Arrays = dict[str, Any]
Cache = list[LayerCache]


class Weights(NamedTuple):
    non_layer: Arrays
    """The embedding, the final norm and the head."""
    layers: list[Arrays]


@dataclasses.dataclass(frozen=True, eq=False)
class Architecture:
    """Tunix's class, config and loader for one model."""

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
    module = importlib.import_module(f"tunix.models.{path}")
    loader = importlib.import_module(f"tunix.models.{spec.family.loader}")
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


class Network:
    """A model's structure on a mesh. It holds no weights, so it can be a static argument of `jax.jit`."""

    def __init__(self, architecture: Architecture, mesh: AnyMesh, dtype: str, remat: bool = False) -> None:
        self.architecture, self.spec, self.config = architecture, architecture.spec, architecture.config
        self.mesh, self.remat = mesh, remat
        self.dtype = jnp.dtype("float32" if dtype == "float32" else "bfloat16")
        """Of the weights."""
        self.activation_dtype = jnp.dtype("float32") if dtype == "mixed" else self.dtype
        if hasattr(self.config, "dtype"):
            # Qwen's layers cast everything to their config's type, which is float32 whatever was loaded.
            self.config = dataclasses.replace(self.config, dtype=self.activation_dtype, param_dtype=self.dtype)
        self.spec.require_tp(mesh.shape["tp"])
        non_layer, layer = self._abstract_model(0), self._abstract_model(1).layers[0]
        tunix_fixes.avoid_transposes(layer)
        if hasattr(layer.attn, "attn_type"):
            # Windows go into our mask, by position. Tunix's go by index, which packing breaks.
            layer.attn.attn_type = type(layer.attn.attn_type).GLOBAL
        self._layer, self._graph, self._non_layer_graph = layer, nnx.graphdef(layer), nnx.graphdef(non_layer)
        self.shapes = Weights(
            self._shapes(non_layer, nnx.Param), [self._shapes(layer, nnx.Param)] * self.config.num_layers
        )
        self.adapter_shapes: Arrays = {}
        self.first_adapted = 0

    def attach_lora(self, rank: int, alpha: float, last_layers: int = 0) -> None:
        """Give every layer, or the last few, LoRA adapters, and set `adapter_shapes`. Raises UserError if it cannot.

        qwix only adapts a top-level call, so it wraps the layer that we call, not the whole model.
        """
        self.first_adapted = max(self.config.num_layers - last_layers, 0) if last_layers else 0
        names = self.architecture.projections
        provider = qwix.LoraProvider(module_path=f".*({'|'.join(names)})", rank=rank, alpha=alpha)

        def adapt(layer: nnx.Module) -> nnx.Module:
            x, at = jnp.zeros((1, 1, self.config.embed_dim)), jnp.zeros((1, 1), int)
            arguments = tunix_fixes.layer_arguments(layer, x, at, at[None] == 0)
            with tunix_fixes.tracing_with(self.spec.layers[0].rope, Attention(None)):
                return qwix.apply_lora_to_model(layer, provider, *arguments, rngs=nnx.Rngs(0))

        adapted = nnx.eval_shape(adapt, self._layer)
        shapes = self._shapes(adapted, nnx.LoRAParam, (self.config.num_layers - self.first_adapted,))
        if len(shapes) != 2 * len(names):
            raise UserError("LoRA does not attach to all of this model's projections.")
        self._adapted_graph, self.lora_scale = nnx.graphdef(adapted), alpha / rank
        # Adapters stay float32 and are cast for each pass: in bfloat16, a step of 3e-6 rounds to nothing.
        self.adapter_shapes = {name: shape.update(dtype=jnp.float32) for name, shape in shapes.items()}

    def cache_shape(self, rows: int, slots: int) -> jax.ShapeDtypeStruct:
        """The shape and sharding of one layer's keys or values. Tunix would create them all on the first device."""
        shape = (rows, self.config.num_kv_heads, slots, self.config.head_dim)
        sharding = NamedSharding(self.mesh, PartitionSpec("fsdp", "tp"))
        return jax.ShapeDtypeStruct(shape, self.activation_dtype, sharding=sharding)

    def hidden(
        self,
        weights: Weights,
        adapters: list[Arrays] | None,
        tokens: jax.Array,
        positions: jax.Array,
        mask: jax.Array,
        cache: Cache | None = None,
        lanes: Lanes | None = None,
    ) -> tuple[jax.Array, Cache]:
        """The last layer's output [rows, tokens, width], and the cache with these tokens appended."""
        x = self.embed(weights.non_layer, tokens)
        return self.run_layers(range(self.config.num_layers), weights, adapters, x, positions, mask, cache, lanes)

    def run_layers(
        self,
        layers: range,
        weights: Weights,
        adapters: list[Arrays] | None,
        x: jax.Array,
        positions: jax.Array,
        mask: jax.Array,
        cache: Cache | None = None,
        lanes: Lanes | None = None,
    ) -> tuple[jax.Array, Cache]:
        """Pass the hidden state `x` through these layers. Returns their output and their caches."""
        windows = {self.spec.layers[index].window for index in layers}
        masks = {each: within_window(mask, each) if each and each < mask.shape[-1] else mask for each in windows}
        appended = []
        for index in layers:
            rope, window = self.spec.layers[index]
            own = adapters[index] if adapters else {}
            past = cache[index] if cache else None
            x, past = self._run_layer(rope, weights.layers[index], own, x, positions, masks[window], past, lanes)
            appended.append(past)
        return x, appended

    @functools.partial(jax.jit, static_argnums=0)
    def by_layer(self, adapters: Arrays) -> list[Arrays]:
        """Unstack float32 adapters into one dictionary a layer, in the model's type, as `hidden` takes them."""
        parts = {name: jnp.unstack(array.astype(self.activation_dtype)) for name, array in adapters.items()}
        adapted = [dict(zip(parts, layer, strict=True)) for layer in zip(*parts.values(), strict=True)]
        return [{} for _ in range(self.first_adapted)] + adapted

    @functools.partial(jax.jit, static_argnums=0)
    def embed(self, non_layer: Arrays, tokens: jax.Array) -> jax.Array:
        # Or a CPU would widen the whole table ahead of a decoding loop.
        non_layer, tokens = jax.lax.optimization_barrier((non_layer, tokens))
        with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
            return _rebuild(self._non_layer_graph, non_layer).embedder.encode(tokens).astype(self.activation_dtype)

    def logits(self, non_layer: Arrays, hidden: jax.Array) -> jax.Array:
        """The logits [rows, tokens, vocabulary] of the last layer's output, in float32 whatever the model's type.

        Tunix rounds the head's product to bfloat16 before it casts, which leaves a logit near 20 good to 0.06.
        """
        normed = _rebuild(self._non_layer_graph, non_layer).final_norm(hidden).astype(self.activation_dtype)
        is_tied = "lm_head/w" not in non_layer
        head, width_axis = (non_layer["embedder/input_embedding"], 1) if is_tied else (non_layer["lm_head/w"], 0)
        logits = jnp.tensordot(normed, head, (-1, width_axis), preferred_element_type=jnp.float32)
        cap = self.spec.logit_cap
        return jnp.tanh(logits / cap) * cap if cap else logits

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def _run_layer(
        self,
        rope: Rope,
        arrays: Arrays,
        adapters: Arrays,
        x: jax.Array,
        positions: jax.Array,
        mask: jax.Array,
        past: LayerCache | None,
        lanes: Lanes | None,
    ) -> tuple[jax.Array, LayerCache | None]:
        def run(adapters: Arrays, x: jax.Array) -> tuple[jax.Array, LayerCache | None]:
            layer = _rebuild(self._adapted_graph if adapters else self._graph, arrays | adapters)
            attention = Attention(past, lanes, self.spec.query_gain)
            with tunix_fixes.tracing_with(rope, attention):
                _, x = layer(*tunix_fixes.layer_arguments(self._layer, x, positions, mask))
            return x, attention.cache

        with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
            # Remat goes around the adapted layer. Set in Tunix's config first, it keeps LoRA from attaching.
            return (jax.checkpoint(run) if self.remat else run)(adapters, x)

    def _abstract_model(self, layers: int) -> Any:
        config = dataclasses.replace(self.config, num_layers=layers)
        return nnx.eval_shape(lambda: self.architecture.model_class(config, rngs=nnx.Rngs(0)))

    def _shapes(self, module: nnx.Module, kind: type, stack: tuple[int, ...] = ()) -> Arrays:
        state = nnx.state(module, kind)
        specs = dict(nnx.to_flat_state(nnx.get_partition_spec(state)))

        def sharding(axes: PartitionSpec) -> NamedSharding:
            # Tunix splits Gemma's single key/value head along fsdp regardless, so it would be gathered for every token.
            kept = [None if axis == "fsdp" and not self.architecture.shard_weights else axis for axis in axes]
            return NamedSharding(self.mesh, PartitionSpec(*[None] * len(stack), *kept))

        return {
            "/".join(path): jax.ShapeDtypeStruct(
                stack + leaf.shape, self.dtype, sharding=sharding(specs[path].get_value())
            )
            for path, leaf in nnx.to_flat_state(state)
        }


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


def _rebuild(graph: nnx.GraphDef, arrays: Arrays) -> Any:
    return nnx.merge(graph, traverse_util.unflatten_dict(arrays, sep="/"))
