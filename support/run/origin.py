"""Find the stored run that a run folder goes on from: itself, its backup, or the one in `continue_from`."""

from pathlib import Path

from support.errors import UserError
from support.run.manifest import Manifest, read_manifest
from support.settings import Settings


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
