"""Checkpoints in Tunix's layout: `actor/<step>/model_params` holds the adapters as its models name them."""

import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util
from orbax.checkpoint import v1 as ocp
from pydantic import TypeAdapter

from support.errors import UserError
from support.model.network import Arrays, Network
from support.records import Rollout
from support.run.folder import RunFolder
from support.run.storage import refuse_newer

FORMAT_VERSION = 1


class State(NamedTuple):
    """What an update changes."""

    adapters: Arrays
    optimizer: Any


@dataclass(frozen=True)
class Progress:
    step: int = 0
    updates: int = 0
    """The schedule's clock. A step that makes no update does not advance it."""
    planned_steps: int | None = None
    pending: list[list[Rollout]] = field(default_factory=list)
    """Batches that were sampled and not yet learnt from."""
    log_sizes: dict[str, int] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


class Checkpoint(NamedTuple):
    """All that training needs to go on."""

    state: State
    reference: Arrays | None
    """The KL reference's adapters, after a warm start. None is the base model."""
    progress: Progress


_PROGRESS = TypeAdapter(Progress)


def _to_tunix(adapters: Arrays, network: Network) -> dict:
    flat = {
        ("layers", str(index), *name.split("/"), "value"): layer
        for name, stack in jax.device_get(adapters).items()
        for index, layer in enumerate(stack, network.first_adapted)
    }
    return traverse_util.unflatten_dict(flat)


def _from_tunix(tree: dict, network: Network) -> Arrays:
    flat, layers = (traverse_util.flatten_dict(tree, sep="/"), range(network.first_adapted, network.config.num_layers))
    stacks = {name: np.stack([flat[f"layers/{i}/{name}/value"] for i in layers]) for name in network.adapter_shapes}
    return _place(stacks, network.adapter_shapes)


def _place(arrays: Any, shapes: Any) -> Any:
    return jax.device_put(arrays, jax.tree.map(lambda shape: shape.sharding, shapes))


def _optimizer_paths(optimizer: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(optimizer)
    return {jax.tree_util.keystr(path, simple=True, separator="_").replace("/", "_"): leaf for path, leaf in leaves}


def save(run: RunFolder, network: Network, checkpoint: Checkpoint) -> None:
    """Store it, drop the oldest and bring the backup up to date. A numbered folder is always whole."""
    state, reference, progress = checkpoint
    run.settle_logs(progress.log_sizes)
    if progress.step in run.saved_steps:
        return
    # From the host, so that a checkpoint names no devices and opens on any.
    items = {
        "model_params": _to_tunix(state.adapters, network),
        "adam": _optimizer_paths(jax.device_get(state.optimizer)),
    }
    scratch = run.checkpoints.parent / ".unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True, exist_ok=True)
    draft = scratch / uuid.uuid4().hex  # An interrupted save may still be writing to its own.
    run.checkpoints.mkdir(exist_ok=True)
    ocp.save_checkpointables(
        draft.absolute(), items | ({"reference": _to_tunix(reference, network)} if reference else {})
    )
    (draft / "progress.json").write_bytes(_PROGRESS.dump_json(progress))
    draft.rename(run.checkpoints / str(progress.step))
    for step in run.saved_steps[: -run.settings.checkpoints_kept]:
        if (run.checkpoints / str(step) / "progress.json").exists():
            (run.checkpoints / str(step)).rename(scratch / str(step))
    shutil.rmtree(scratch, ignore_errors=True)
    run.back_up()


def read_progress(folder: Path) -> Progress:
    progress = _PROGRESS.validate_json((folder / "progress.json").read_bytes())
    refuse_newer(folder, progress.format_version, FORMAT_VERSION)
    return progress


def _load(folder: Path, item: str) -> dict:
    return ocp.load_checkpointables(folder.absolute(), {item: None})[item]


def restore(run: RunFolder, network: Network, shapes: State) -> Checkpoint:
    """The last checkpoint, placed on the devices as `shapes` says."""
    folder = run.checkpoints / str(run.saved_steps[-1])
    progress, stored = read_progress(folder), _load(folder, "adam")
    leaves = [stored[name] for name in _optimizer_paths(shapes.optimizer)]
    optimizer = _place(jax.tree.unflatten(jax.tree.structure(shapes.optimizer), leaves), shapes.optimizer)
    return Checkpoint(State(load_adapters(run, network), optimizer), load_warm_start(run, network), progress)


def load_adapters(run: RunFolder, network: Network, step: int | None = None) -> Arrays:
    """The adapters of the last checkpoint, or of this step's."""
    _require_checkpoint(run)
    folder = run.checkpoints / str(run.saved_steps[-1] if step is None else step)
    return _from_tunix(_load(folder, "model_params"), network)


def load_warm_start(run: RunFolder, network: Network) -> Arrays | None:
    """The adapters as they were before GRPO, if the run had a warm start."""
    folder = run.checkpoints / str(run.saved_steps[-1])
    return _from_tunix(_load(folder, "reference"), network) if (folder / "reference").exists() else None


def require_trained(run: RunFolder) -> None:
    """Raise UserError if the last checkpoint is still the base model, because training was cut short."""
    _require_checkpoint(run)
    as_planned = (run.manifest.get("ending") or {}).get("reason") in ("finished", "time")
    if not (as_planned or run.saved_steps[-1] or run.settings.warm_start_steps):
        raise UserError(f"There is no trained model yet. {run.unfinished()}")


def _require_checkpoint(run: RunFolder) -> None:
    if not run.saved_steps:
        raise UserError(
            f"{run.path} has no checkpoint yet. Run 05_grpo_training.ipynb with the same profile and run_dir."
        )
