"""A run's manifest.json, in any of its formats, and finding the stored run that a folder goes on from."""

import json
import uuid
from pathlib import Path
from typing import Any

from support.data.generated import ONE_STEP_EXAMPLE
from support.errors import UserError
from support.redaction import redacted
from support.run.storage import refuse_newer, write_whole
from support.settings import RETIRED, Settings

FORMAT_VERSION = 5
COMMAND_LINE, SIZED = "the command line", "the prompts"
Manifest = dict[str, Any]
SetBy = dict[str, dict[str, Any]]
"""For the command line and each notebook, the settings that it set. The latest comes last."""


def new_manifest() -> Manifest:
    identity = {"program": "show-your-work", "format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
    return identity | {"settings": {}, "set_by": {}}


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest in this folder, in the current format, or None if there is none."""
    file = folder / "manifest.json"
    if not file.exists():
        return None
    try:
        manifest = json.loads(file.read_bytes())
        version = manifest["format_version"] if manifest["program"] == "show-your-work" else None
    except (ValueError, KeyError, TypeError):
        version = None
    if version is None:
        raise UserError(f"{file} is not the manifest of a Show Your Work run. Choose another run folder.")
    refuse_newer(folder, version, FORMAT_VERSION)
    if version < 3:
        manifest = _from_version_2(manifest)
    if version < 4:
        manifest = _from_version_3(manifest)
    return _from_version_4(manifest) if version < 5 else manifest


def _from_version_4(manifest: Manifest) -> Manifest:
    """Its prompts had set only token limits."""
    set_by = {SIZED if by == "the prompts' lengths" else by: values for by, values in manifest["set_by"].items()}
    return manifest | {"set_by": set_by, "format_version": FORMAT_VERSION}


def _from_version_3(manifest: Manifest) -> Manifest:
    """Its worked example had one step, however many its problems had."""
    settings = manifest["settings"]
    if settings.get("worked_example") and max(settings["difficulties"]) > 1:
        settings["example_question"], settings["example_reply"] = ONE_STEP_EXAMPLE
    return manifest


def _from_version_2(manifest: Manifest) -> Manifest:
    """From version 1 or 2, which had retired settings and no validation split, and did not say who had set what."""
    settings, overrides = manifest["settings"], manifest.pop("overrides", {})
    retired = manifest.get("retired_settings", {}) | {name: settings.pop(name) for name in RETIRED if name in settings}
    settings["validation_count"] = 0
    given = {name: value for name, value in overrides.items() if name not in (*RETIRED, "run_dir")}
    return manifest | {"retired_settings": retired, "set_by": {COMMAND_LINE: given}}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    # Settings hide their own secrets. These were read from an earlier release's manifest, which did not.
    set_by = {source: redacted(values) for source, values in manifest["set_by"].items()}
    safe = manifest | {"settings": redacted(manifest["settings"]), "set_by": set_by}
    write_whole(folder / "manifest.json", json.dumps(safe, indent=1, ensure_ascii=False))


def saved_steps(folder: Path) -> list[int]:
    """The steps of the run's checkpoints, in order."""
    return sorted(int(path.name) for path in folder.glob("checkpoints/actor/*") if path.name.isdecimal())


def origin(settings: Settings) -> Path | None:
    """The folder of the run that these settings go on from, or None for a new run.

    A folder that has only been opened gives way to one that has a checkpoint. Raises UserError if
    `continue_from` or `backup_dir` could not be honoured.
    """
    places = list(filter(None, (settings.folder, settings.backup_folder)))
    if len({place.resolve() for place in places}) < len(places):
        raise UserError(f"backup_dir is the run folder itself, {places[0]}: name a folder that will outlast it.")
    stored = {place: manifest for place in places if (manifest := read_manifest(place))}
    started = next((place for place in stored if saved_steps(place)), None)
    if not settings.continue_from:
        return started or next(iter(stored), None)
    if started and stored[started]["settings"]["continue_from"] == settings.continue_from:
        return started  # It has been copied, and may be gone.
    source, manifest = find_run(Path(settings.continue_from).expanduser(), "continue_from")
    if started and (manifest["id"] != stored[started]["id"] or saved_steps(source)[-1] > saved_steps(started)[-1]):
        raise UserError(
            f"{started} has checkpoints of its own, so it cannot go on from {source}. "
            "Choose a new folder (run_dir, or --out), or remove continue_from."
        )
    return started or source


def find_run(place: Path, setting: str) -> tuple[Path, Manifest]:
    """The one run at or below this folder, since Kaggle's mount paths vary. Of its copies, the furthest on."""
    folders = sorted(path.parent for path in place.rglob("manifest.json") if saved_steps(path.parent))
    found = {folder: manifest for folder in folders if (manifest := read_manifest(folder))}
    if (count := len({manifest["id"] for manifest in found.values()})) != 1:
        raise UserError(f"{setting} must lead to one run with a checkpoint, and {place} holds {count}.")
    return max(found.items(), key=lambda run: saved_steps(run[0])[-1])
