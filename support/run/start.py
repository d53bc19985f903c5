"""Find the adapters that `start_from` names, and check that they fit. It does not start JAX."""

import json
from dataclasses import dataclass
from pathlib import Path

from support.errors import UserError
from support.run.folder import RunFolder
from support.run.manifest import read_manifest
from support.run.origin import find_run
from support.run.selection import steps_for
from support.settings import Settings

PROVENANCE = "training.json"
"""In an exported folder: the run, step and base model that it came from."""


@dataclass(frozen=True)
class Start:
    folder: Path
    """A checkpoint, or an adapter in PEFT's format."""
    is_peft: bool
    lora_alpha: float | None = None
    model_fingerprint: str | None = None
    run: RunFolder | None = None
    """These three are None where the folder does not say."""


def find_start(settings: Settings) -> Start:
    """Where the first adapters lie. For a run, that is its best checkpoint. Raises UserError if they cannot serve."""
    place = Path(settings.start_from).expanduser().absolute()
    if (place / "adapter_config.json").is_file():
        return _exported(place, settings)
    if (place / "model_params").is_dir():
        home = place.parent.parent.parent
        run = RunFolder.read(home) if place.parent.name == "actor" and read_manifest(home) else None
    elif any(place.rglob("manifest.json")):
        run = RunFolder.read(find_run(place, "start_from")[0])
        place = run.checkpoints / str(steps_for(run, "best")[0])
    else:
        hint = "Unzip it first." if place.suffix == ".zip" else "An adapter's folder has an adapter_config.json."
        raise UserError(f"start_from must be a run, a checkpoint or an adapter, and {place} is none of them. {hint}")
    if not run:
        return Start(place, False)
    _require_rank(settings, run.settings.lora_rank)
    return Start(place, False, run.settings.lora_alpha, run.manifest.get("model_fingerprint"), run)


def _exported(folder: Path, settings: Settings) -> Start:
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        rank, alpha = config["r"], config["lora_alpha"]
        provenance = json.loads((folder / PROVENANCE).read_bytes()) if (folder / PROVENANCE).exists() else {}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"start_from: {folder} does not hold the config of a LoRA adapter.") from None
    if used := [name for name in ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern") if config.get(name)]:
        raise UserError(f"start_from takes plain LoRA adapters, and {folder} has {used[0]}.")
    _require_rank(settings, rank)
    return Start(folder, True, alpha, provenance.get("model_fingerprint"))


def _require_rank(settings: Settings, lora_rank: int) -> None:
    if lora_rank != settings.lora_rank:
        raise UserError(f"The adapters in start_from have another rank. Set lora_rank={lora_rank}.")
