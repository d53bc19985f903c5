"""A run's folder: its manifest, its logs and its lock. The format is described in docs/formats.md."""

import contextlib
import importlib.metadata
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from support.errors import UserError
from support.records import LoggedGroup, Prompt
from support.run_copy import claim, copy_run
from support.settings import DataSettings, Settings, TrainingSettings, load_settings, named_in_file
from support.storage import refuse_newer, write_whole

FORMAT_VERSION = 2
LOGS = ("rollouts.jsonl", "metrics.jsonl")
FIXED_SETTINGS = [*DataSettings.model_fields, *TrainingSettings.model_fields]
_PACKAGES = ("show-your-work", "google-tunix", "jax", "flax", "qwix", "optax", "orbax-checkpoint", "math-verify")


def read_manifest(path: Path) -> dict[str, Any] | None:
    file = path / "manifest.json"
    if not file.exists():
        return None
    try:
        manifest = json.loads(file.read_bytes())
        version = manifest["format_version"] if manifest["program"] == "show-your-work" else None
    except (ValueError, KeyError, TypeError):
        version = None
    if version is None:
        raise UserError(f"{file} is not the manifest of a Show Your Work run. Choose another run folder.")
    refuse_newer(path, version, FORMAT_VERSION)
    return _from_version_1(manifest) if version == 1 else manifest


def _from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """`late_clip` is no longer a setting. The value that the run had stays on record."""
    manifest.get("overrides", {}).pop("late_clip", None)
    if "late_clip" in manifest["settings"]:
        manifest["retired_settings"] = {"late_clip": manifest["settings"].pop("late_clip")}
    return manifest | {"format_version": FORMAT_VERSION}


def kept_settings(profile: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The fixed settings that a started run took from its profile, and that the profile has changed since.

    The run keeps them. What the user names, in `overrides` or in a file of their own, is not
    among them, so that asking for a change is still refused.
    """
    settings = load_settings(profile, overrides)
    run = _stored_run(settings)
    if not run or not run.saved_steps or run.settings.profile != profile:
        return {}
    named = {name for name, value in overrides.items() if value is not None} | set(named_in_file(profile))
    before, now = run.settings.model_dump(mode="json"), settings.model_dump(mode="json")
    inherited = (name for name in FIXED_SETTINGS if name not in named | set(run.manifest.get("overrides", {})))
    return {name: before[name] for name in inherited if before[name] != now[name]}


def _stored_run(settings: Settings) -> "RunFolder | None":
    """The run that these settings go on from: in their own folder, else in the backup, else in `continue_from`."""
    for place in filter(None, (str(settings.folder), settings.backup_dir)):
        if read_manifest(Path(place).expanduser()):
            return RunFolder.read(Path(place).expanduser())
    return _find_run(Path(settings.continue_from).expanduser()) if settings.continue_from else None


class RunFolder:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self.judge_cache = path / "judge_cache.sqlite"
        self.reward_versions = path / "reward_versions"
        self.checkpoints = path / "checkpoints" / "actor"

    @classmethod
    def read(cls, path: Path) -> "RunFolder":
        """An existing run under its own settings. Nothing is written."""
        manifest = read_manifest(path)
        if not manifest:
            raise UserError(f"{path} is not a run folder: it has no manifest.json.")
        return cls(path, Settings.model_validate(manifest["settings"]))

    @classmethod
    def open(cls, settings: Settings) -> "RunFolder":
        """Create the settings' folder, or take it up again if they allow that."""
        run = cls(settings.folder, settings)
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(run.path / ".manifest.lock"):
                run._open()
        except OSError as error:
            raise UserError(
                f"The run folder {run.path} cannot be written ({error.strerror}). "
                "To go on from a read-only run, name it in continue_from and choose a new folder."
            ) from None
        return run

    def _open(self) -> None:
        if not read_manifest(self.path):
            self._create()
        manifest, now = self.manifest, self.settings.model_dump(mode="json")
        profile = load_settings(self.settings.profile).model_dump(mode="json")
        overrides = {name: value for name, value in now.items() if value != profile[name]}
        if self.has_started:
            self._refuse_changes(manifest["settings"], now)
            # A fixed setting does not become the user's choice because its profile has moved on.
            overrides = {name: value for name, value in overrides.items() if name not in FIXED_SETTINGS}
            overrides |= {name: now[name] for name in manifest.get("overrides", {}) if name in FIXED_SETTINGS}
        packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
        self._write_manifest(manifest | {"settings": now, "overrides": overrides, "packages": packages})

    def _refuse_changes(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        before = Settings.model_validate(before).model_dump(mode="json")
        if changed := [f"{n} was {before[n]!r} and is now {now[n]!r}" for n in FIXED_SETTINGS if before[n] != now[n]]:
            raise UserError(
                f"The run in {self.path} was started with other settings: {'; '.join(changed)}. "
                "Restore them to resume it, or choose a new folder (run_dir, or --out)."
            )

    def _create(self) -> None:
        claim(self.path)
        source = _stored_run(self.settings)
        if not source:
            identity = {"program": "show-your-work", "format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
            self._write_manifest(identity | {"settings": {}})
            return
        self._refuse_changes(source.manifest["settings"], self.settings.model_dump(mode="json"))
        copy_run(source.path, self.path)

    def back_up(self) -> None:
        """Mirror the run in `backup_dir`, for a machine whose own disk will not last."""
        if self.settings.backup_dir:
            target = Path(self.settings.backup_dir).expanduser()
            existing = read_manifest(target)
            if not existing:
                claim(target)
            elif (
                existing["id"] != self.manifest["id"] or RunFolder.read(target).saved_steps[-1:] > self.saved_steps[-1:]
            ):
                raise UserError(f"backup_dir {target} holds another run, or a later state of this one. Choose another.")
            copy_run(self.path, target)

    @property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.path) or {}

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        write_whole(self.path / "manifest.json", json.dumps(manifest, indent=1, ensure_ascii=False))

    def note(self, **fields: Any) -> None:
        with filelock.FileLock(self.path / ".manifest.lock"):
            self._write_manifest(self.manifest | fields)

    def pin(self, name: str, fingerprint: str) -> None:
        """Record what the run is built on. Once it has a checkpoint, that may not change."""
        if self.saved_steps and self.manifest.get(f"{name}_fingerprint") != fingerprint:
            raise UserError(
                f"The {name} is not what the run in {self.path} was started with, though the settings are. "
                "Restore its files, or choose a new run folder."
            )
        self.note(**{f"{name}_fingerprint": fingerprint})

    @property
    def saved_steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.checkpoints.glob("*") if path.name.isdecimal())

    @property
    def has_started(self) -> bool:
        try:
            with filelock.FileLock(self.path / ".training.lock", timeout=0):
                return bool(self.saved_steps)
        except filelock.Timeout:
            return True

    def prompts(self, split: str) -> list[Prompt]:
        with (self.path / "prompts" / f"{split}.jsonl").open("rb") as lines:
            return [Prompt.model_validate_json(line) for line in lines]

    def append(self, log: str, lines: Iterable[str]) -> None:
        with (self.path / log).open("a", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in lines)

    def log_sizes(self) -> dict[str, int]:
        """Flushed to the disk first, since a checkpoint will promise these bytes."""
        sizes = {}
        for log in LOGS:
            with (self.path / log).open("ab") as file:
                os.fsync(file.fileno())
                sizes[log] = file.tell()
        return sizes

    def rewind_logs(self, sizes: dict[str, int]) -> None:
        """Forget the steps after the last checkpoint. They are about to be taken again."""
        for log, size in self.log_sizes().items():
            if size < sizes.get(log, 0):
                raise UserError(f"{self.path / log} is shorter than at the last checkpoint. Restore it to resume.")
            os.truncate(self.path / log, sizes.get(log, 0))

    def _lines(self, log: str) -> Iterator[bytes]:
        if (self.path / log).exists():
            with (self.path / log).open("rb") as lines:
                yield from (line for line in lines if line.endswith(b"\n"))

    def rollouts(self) -> Iterator[LoggedGroup]:
        return map(LoggedGroup.model_validate_json, self._lines("rollouts.jsonl"))

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines("metrics.jsonl")]


@contextlib.contextmanager
def exclusively(folder: Path, purpose: str) -> Iterator[None]:
    """The system drops the lock when its process ends, so a killed run never blocks the next."""
    lock = filelock.FileLock(folder / f".{purpose}.lock", timeout=1)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another run folder.") from None
    try:
        yield
    finally:
        lock.release()


def _find_run(place: Path) -> RunFolder:
    """Kaggle's mount paths vary, so a folder that holds exactly one run will do."""
    found = [path.parent for path in place.rglob("manifest.json") if (path.parent / "checkpoints").is_dir()]
    if len(found) != 1:
        raise UserError(f"continue_from must lead to one run with a checkpoint, and {place} holds {len(found)}.")
    return RunFolder.read(found[0])
