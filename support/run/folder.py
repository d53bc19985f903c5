"""A run's folder: its manifest, its logs and its lock. The format is described in docs/formats.md."""

import contextlib
import importlib.metadata
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from support.errors import UserError
from support.records import LoggedGroup, Look, Prompt
from support.run.backup import claim, copy_run
from support.run.storage import refuse_newer, write_whole
from support.settings import FIXED_SETTINGS, RETIRED, Settings

FORMAT_VERSION = 3
LOGS = ("rollouts.jsonl", "metrics.jsonl")
COMMAND_LINE = "the command line"
SetBy = dict[str, dict[str, Any]]
"""For the command line and each notebook, the settings that it set. The latest comes last."""
_PACKAGES = ("show-your-work", "google-tunix", "jax", "flax", "qwix", "optax", "orbax-checkpoint", "math-verify")


def read_manifest(path: Path) -> dict[str, Any] | None:
    """The manifest in this folder, in the current format, or None if there is none."""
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
    return manifest if version == FORMAT_VERSION else _migrate(manifest)


def _migrate(manifest: dict[str, Any]) -> dict[str, Any]:
    """From version 1 or 2, which had settings that are now retired, and did not say who had set what."""
    settings, overrides = manifest["settings"], manifest.pop("overrides", {})
    retired = manifest.get("retired_settings", {}) | {name: settings.pop(name) for name in RETIRED if name in settings}
    given = {name: value for name, value in overrides.items() if name not in (*RETIRED, "run_dir")}
    return manifest | {"format_version": FORMAT_VERSION, "retired_settings": retired, "set_by": {COMMAND_LINE: given}}


def stored_run(settings: Settings) -> "RunFolder | None":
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
    def open(cls, settings: Settings, set_by: SetBy | None = None) -> "RunFolder":
        """Create the settings' folder or take it up again, and record them. Refuses a change to a fixed one."""
        run = cls(settings.folder, settings)
        try:
            run.path.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(run.path / ".manifest.lock"):
                run._open(set_by)
        except OSError as error:
            raise UserError(
                f"The run folder {run.path} cannot be written ({error.strerror}). "
                "To go on from a read-only run, name it in continue_from and choose a new folder."
            ) from None
        return run

    def _open(self, set_by: SetBy | None) -> None:
        if not read_manifest(self.path):
            self._create()
        manifest, now = self.manifest, self.settings.model_dump(mode="json")
        if self.has_started:
            self._refuse_changes(manifest["settings"], now)
        packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
        self._write_manifest(manifest | {"settings": now, "set_by": set_by or manifest["set_by"], "packages": packages})

    def _refuse_changes(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        before = Settings.model_validate(before).model_dump(mode="json")
        if changed := [f"{n} was {before[n]!r} and is now {now[n]!r}" for n in FIXED_SETTINGS if before[n] != now[n]]:
            raise UserError(
                f"The run in {self.path} was started with other settings: {'; '.join(changed)}. "
                "Restore them to resume it, or choose a new folder (run_dir, or --out)."
            )

    def _create(self) -> None:
        claim(self.path)
        source = stored_run(self.settings)
        if not source:
            identity = {"program": "show-your-work", "format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
            self._write_manifest(identity | {"settings": {}, "set_by": {}})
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
        """Add these fields to the manifest, or replace them."""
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
        """Whether it has a checkpoint or is being trained, so that its fixed settings can no longer change."""
        try:
            with filelock.FileLock(self.path / ".training.lock", timeout=0):
                return bool(self.saved_steps)
        except filelock.Timeout:
            return True

    def unfinished(self, step: int | None = None) -> str | None:
        """A sentence that says why this step, or the last saved, is not the end of training. None if it is."""
        if step is not None and step < self.saved_steps[-1]:
            return f"This is step {step}, and training has gone on to step {self.saved_steps[-1]}."
        reason = (self.manifest.get("ending") or {}).get("reason")
        if reason == "finished":
            return None
        why = {"time": "it ran out of time", "fault": "a fault stopped it", "interrupted": "it was interrupted"}
        planned = "".join(f" of {row['total_steps']}" for row in self.metrics()[-1:])
        return (
            f"Training is unfinished ({why.get(reason or '', 'it was cut short or is still going')}): "
            f"the last checkpoint is step {max(self.saved_steps, default=0)}{planned}. Run notebook 05 to go on."
        )

    def prompts(self, split: str) -> list[Prompt]:
        with (self.path / "prompts" / f"{split}.jsonl").open("rb") as lines:
            return [Prompt.model_validate_json(line) for line in lines]

    def record(self, groups: Iterable[LoggedGroup], metrics: dict[str, Any]) -> dict[str, int]:
        """Append a step to the logs, and return their sizes in bytes."""
        sizes = {}
        for log, lines in zip(LOGS, ([each.model_dump_json() for each in groups], [json.dumps(metrics)]), strict=True):
            with (self.path / log).open("ab") as file:
                file.writelines(line.encode() + b"\n" for line in lines)
                sizes[log] = file.tell()
        return sizes

    def settle_logs(self, sizes: dict[str, int]) -> None:
        """Cut the logs back to the sizes that a checkpoint promises, and flush them to the disk."""
        for log in LOGS:
            with (self.path / log).open("ab") as file:
                if file.tell() < sizes.get(log, 0):
                    raise UserError(f"{self.path / log} is shorter than at the last checkpoint. Restore it to resume.")
                file.truncate(sizes.get(log, 0))
                os.fsync(file.fileno())

    def _lines(self, log: str) -> Iterator[bytes]:
        if (self.path / log).exists():
            with (self.path / log).open("rb") as lines:
                yield from (line for line in lines if line.endswith(b"\n"))

    def rollouts(self) -> Iterator[LoggedGroup]:
        return map(LoggedGroup.model_validate_json, self._lines("rollouts.jsonl"))

    def metrics(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._lines("metrics.jsonl")]

    def looks(self) -> list[Look]:
        """Each look at the validation prompts, in order."""
        return [Look.model_validate_json(line) for line in self._lines("validation.jsonl")]

    def write_looks(self, looks: Iterable[Look]) -> None:
        write_whole(self.path / "validation.jsonl", "".join(look.model_dump_json() + "\n" for look in looks))


@contextlib.contextmanager
def exclusively(folder: Path, purpose: str) -> Iterator[None]:
    """Hold the folder for this purpose, or raise UserError. A killed run never blocks the next."""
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
    """The one run at or below this folder, since Kaggle's mount paths vary."""
    found = [path.parent for path in place.rglob("manifest.json") if (path.parent / "checkpoints").is_dir()]
    if len(found) != 1:
        raise UserError(f"continue_from must lead to one run with a checkpoint, and {place} holds {len(found)}.")
    return RunFolder.read(found[0])
