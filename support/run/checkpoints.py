"""Checkpoints in Tunix's layout: `actor/<step>/model_params` holds the adapters as its models name them."""

import functools
import shutil
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from flax import traverse_util
from orbax.checkpoint import v1 as ocp
from pydantic import TypeAdapter, ValidationError

from support.errors import UserError
from support.model.network import Arrays, Network
from support.records import Rollout
from support.run.folder import RunFolder, step_to_keep, steps_for
from support.run.storage import refuse_newer

FORMAT_VERSION = 1
T = TypeVar("T")


class Damaged(UserError):
    """A checkpoint's files cannot be read, or are not what was written."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"The checkpoint {folder} is damaged.")


class State(NamedTuple):
    """What an update changes."""

    adapters: Arrays
    optimizer: Any


@dataclass(frozen=True)
class Progress:
    step: int = 0
    updates: int = 0
    """The schedule's clock. A step that makes no update does not advance it."""
    pending: list[list[Rollout]] = field(default_factory=list)
    """Batches that were sampled and not yet learnt from."""
    log_sizes: dict[str, int] = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)
    """Of each of Orbax's files. It may not notice a changed byte, and meets other damage with pages of tracebacks."""
    format_version: int = FORMAT_VERSION


class Checkpoint(NamedTuple):
    """All that training needs to go on."""

    state: State
    reference: Arrays | None
    """The KL reference's adapters, after a warm start or `start_from`. None is the base model."""
    progress: Progress


_PROGRESS = TypeAdapter(Progress)


def save(run: RunFolder, network: Network, checkpoint: Checkpoint) -> None:
    """Store it, unless that step is stored already. A numbered folder is always whole."""
    state, reference, progress = checkpoint
    run.settle_logs(progress.log_sizes)
    if progress.step in run.saved_steps:
        return
    # From the host, so that a checkpoint names no devices and opens on any.
    items = {
        "model_params": to_tunix(state.adapters, network),
        "adam": _optimizer_paths(jax.device_get(state.optimizer)),
    }
    if reference:
        items["reference"] = to_tunix(reference, network)
    scratch = run.checkpoints.parent / ".unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True, exist_ok=True)
    draft = scratch / uuid.uuid4().hex  # An interrupted save may still be writing to its own.
    run.checkpoints.mkdir(exist_ok=True)
    try:
        ocp.save_checkpointables(draft.absolute(), items)
        files = [file for file in draft.rglob("*") if file.is_file() and file.stat().st_size]
        checksums = {file.relative_to(draft).as_posix(): _checksum(file) for file in files}
        (draft / "progress.json").write_bytes(_PROGRESS.dump_json(replace(progress, checksums=checksums)))
        draft.rename(run.checkpoints / str(progress.step))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def prune(run: RunFolder) -> None:
    """Delete all checkpoints but the latest `checkpoints_kept` and the best."""
    scratch, best = run.checkpoints.parent / ".unfinished", step_to_keep(run)
    for step in run.saved_steps[: -run.settings.checkpoints_kept]:
        if (run.checkpoints / str(step) / "progress.json").exists() and step != best:
            scratch.mkdir(exist_ok=True)
            (run.checkpoints / str(step)).rename(scratch / str(step))
    shutil.rmtree(scratch, ignore_errors=True)


def restore(run: RunFolder, network: Network, shapes: State, say: Callable[[str], None]) -> Checkpoint:
    """The last checkpoint that is whole, here or in the backup, placed as `shapes` says. Damaged ones are set aside."""

    def load(folder: Path) -> Checkpoint:
        progress, stored = _read_progress(folder), _load(folder, "adam")
        leaves = [stored[name] for name in _optimizer_paths(shapes.optimizer)]
        optimizer = place(jax.tree.unflatten(jax.tree.structure(shapes.optimizer), leaves), shapes.optimizer)
        reference = adapters_in(folder, network, "reference") if run.starts_trained else None
        return Checkpoint(State(adapters_in(folder, network), optimizer), reference, progress)

    folders = [copy / "checkpoints/actor" / str(step) for step in run.saved_steps[::-1] for copy in run.copies]
    folder, checkpoint = _first_whole(list(filter(Path.exists, folders)), load, say)
    if folder != folders[0]:
        say(f"Nothing was deleted: what could not be used is in {run.go_back_to(folder)}.")
        save(run, network, checkpoint)  # If it is the backup's.
    return checkpoint


def load_adapters(run: RunFolder, network: Network, step: int | None = None) -> Arrays:
    """The adapters of the last checkpoint, or of this step's."""
    run.require_checkpoint()
    return adapters_in(run.checkpoints / str(run.saved_steps[-1] if step is None else step), network)


def load_chosen(
    run: RunFolder, network: Network, wanted: int | str, say: Callable[[str], None] = print
) -> tuple[int, Arrays]:
    """The step that a number, "best" or "last" means, and its adapters. Those two pass over a damaged checkpoint."""
    folders = [run.checkpoints / str(step) for step in steps_for(run, wanted)]
    folder, adapters = _first_whole(folders, functools.partial(adapters_in, network=network), say)
    return int(folder.name), adapters


def load_reference(run: RunFolder, network: Network, step: int) -> Arrays | None:
    """The adapters as they were before GRPO, if the run had a warm start or `start_from`."""
    if run.starts_trained:
        return adapters_in(run.checkpoints / str(step), network, "reference")
    return None


def adapters_in(folder: Path, network: Network, item: str = "model_params") -> Arrays:
    """The adapters in a checkpoint's folder. Raises Damaged."""
    return _from_tunix(_load(folder, item), network)


def to_tunix(adapters: Arrays, network: Network) -> dict:
    """The adapters as a tree with the names that Tunix's model gives them."""
    flat = {
        ("layers", str(index), *name.split("/"), "value"): layer
        for name, stack in jax.device_get(adapters).items()
        for index, layer in enumerate(stack, network.first_adapted)
    }
    return traverse_util.unflatten_dict(flat)


def place(arrays: Any, shapes: Any) -> Any:
    """These arrays on the devices, sharded as `shapes` are."""
    return jax.device_put(arrays, jax.tree.map(lambda shape: shape.sharding, shapes))


def _first_whole(folders: list[Path], load: Callable[[Path], T], say: Callable[[str], None]) -> tuple[Path, T]:
    """The first of these checkpoints that is not damaged, and what `load` makes of it."""
    faults = []
    for folder in folders:
        try:
            loaded = load(folder)
        except Damaged as fault:
            faults.append(str(fault))
            continue
        if faults:
            say(" ".join([*faults, f"Step {folder.name} is used, from {folder.parent}."]))
        return folder, loaded
    raise UserError(" ".join([*faults, "Restore a copy, or choose another step or a new run folder."]))


def _from_tunix(tree: dict, network: Network) -> Arrays:
    flat = traverse_util.flatten_dict(tree, sep="/")
    layers = range(network.first_adapted, network.config.num_layers)
    shapes = {f"layers/{i}/{n}/value": each.shape[1:] for n, each in network.adapter_shapes.items() for i in layers}
    if shapes != {name: array.shape for name, array in flat.items()}:
        raise UserError("The stored adapters do not fit: they were made with another model, lora_rank or lora_layers.")
    stacks = {name: np.stack([flat[f"layers/{i}/{name}/value"] for i in layers]) for name in network.adapter_shapes}
    return place(stacks, network.adapter_shapes)


def _optimizer_paths(optimizer: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(optimizer)
    return {jax.tree_util.keystr(path, simple=True, separator="_").replace("/", "_"): leaf for path, leaf in leaves}


def _checksum(file: Path) -> int:
    total = 0
    with file.open("rb") as stream:
        while part := stream.read(1 << 20):
            total = zlib.crc32(part, total)
    return total


def _read_progress(folder: Path) -> Progress:
    try:
        progress = _PROGRESS.validate_json((folder / "progress.json").read_bytes())
    except (OSError, ValidationError):
        raise Damaged(folder) from None
    refuse_newer(folder, progress.format_version, FORMAT_VERSION)
    return progress


def _load(folder: Path, item: str) -> dict:
    # A checkpoint that Tunix wrote, given as `start_from`, has no progress.
    checksums = _read_progress(folder).checksums if (folder / "progress.json").exists() else {}
    try:
        if all(_checksum(folder / name) == value for name, value in checksums.items() if name.startswith(f"{item}/")):
            return ocp.load_checkpointables(folder.absolute(), {item: None})[item]
    except MemoryError:
        raise
    except Exception as error:  # Orbax raises many kinds, the bare one among them.
        raise Damaged(folder) from error
    raise Damaged(folder)
