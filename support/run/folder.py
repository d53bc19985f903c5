"""A run's folder: its settings, its logs and its lock. docs/formats.md has the format."""

import contextlib
import functools
import importlib.metadata
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from support.errors import UserError
from support.records import LoggedGroup, Prompt, ValidationResult
from support.run import backup
from support.run.manifest import Manifest, SetBy, new_manifest, origin, read_manifest, saved_steps, write_manifest
from support.run.storage import write_whole, writing_to
from support.sections import FIXED_SETTINGS, RECIPE_SETTINGS
from support.settings import Settings

LOGS = ("rollouts.jsonl", "metrics.jsonl")
_PACKAGES = ("show-your-work", "google-tunix", "jax", "flax", "qwix", "optax", "orbax-checkpoint", "math-verify")
_STOPPED_BY = {
    "time": "it ran out of time",
    "spending cap": "it reached the spending cap",
    "fault": "a fault stopped it",
    "interrupted": "it was interrupted",
}


class RunFolder:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        self.judge_cache = path / "judge_cache.sqlite"
        self.reward_versions = path / "reward_versions"
        self.checkpoints = path / "checkpoints" / "actor"

    @classmethod
    def read(cls, path: Path) -> "RunFolder":
        """An existing run, under the settings that it was trained with. Nothing is written."""
        manifest = read_manifest(path)
        if not manifest:
            raise UserError(f"{path} is not a run folder: it has no manifest.json.")
        return cls(path, Settings.model_validate(manifest["settings"]))

    @classmethod
    def open(cls, settings: Settings, set_by: SetBy | None = None) -> "RunFolder":
        """Create the settings' folder or take it up again, and record them. Refuses a change to a fixed one."""
        run = cls(settings.folder, settings)
        try:
            with writing_to(run.path):
                run.path.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(run.path / ".manifest.lock"):
                    run._open(set_by)
        except OSError as error:
            raise _unwritable(run.path, error) from None
        return run

    def _open(self, set_by: SetBy | None) -> None:
        if (source := origin(self.settings)) != self.path:
            self._create(source)
        manifest = self.manifest
        if self.has_started:
            self._refuse_changes(self.path)
        if any(self.saved_steps):
            # What has trained the run stays on record until `note_training` says that something else has.
            trained_with = self._differing(self.path, RECIPE_SETTINGS)
        else:
            trained_with = {}
            manifest["packages"] = _packages()
        now = self.settings.model_dump(mode="json")
        manifest["settings"] = now | trained_with
        manifest["not_yet_trained_with"] = {name: now[name] for name in trained_with}
        manifest["set_by"] = set_by or manifest["set_by"]
        write_manifest(self.path, manifest)

    def _differing(self, folder: Path, names: Iterable[str]) -> dict[str, Any]:
        """The values that a stored run has for these settings, where they are not ours."""
        before, now = (each.model_dump(mode="json") for each in (RunFolder.read(folder).settings, self.settings))
        return {name: before[name] for name in names if before[name] != now[name]}

    def _refuse_changes(self, folder: Path) -> None:
        if before := self._differing(folder, FIXED_SETTINGS):
            changed = [
                f"{name} was {was!r} and is now {getattr(self.settings, name)!r}" for name, was in before.items()
            ]
            raise UserError(
                f"The run in {folder} was started with other settings: {'; '.join(changed)}. "
                "Restore them to resume it, or choose a new folder (run_dir, or --out)."
            )

    def _create(self, source: Path | None) -> None:
        if source and saved_steps(source):
            self._refuse_changes(source)
        if self.manifest:  # It has only been opened. Without a manifest, a copy that is cut short is made again.
            (self.path / backup.CLAIM).touch()
            (self.path / "manifest.json").unlink()
            shutil.rmtree(self.path / "prompts", ignore_errors=True)
        backup.claim(self.path)
        if source:
            backup.copy_run(source, self.path)
        else:
            write_manifest(self.path, new_manifest())

    @property
    def manifest(self) -> Manifest:
        return read_manifest(self.path) or {}

    def note(self, **fields: Any) -> None:
        """Add these fields to the manifest, or replace them."""
        with filelock.FileLock(self.path / ".manifest.lock"):
            write_manifest(self.path, self.manifest | fields)

    def note_training(self, after_step: int) -> None:
        """Record that our settings trained the steps after this one, and which others had until then."""
        manifest, before = self.manifest, self._differing(self.path, RECIPE_SETTINGS)
        earlier = [{"until_step": after_step, "settings": before}] if before and after_step else []
        self.note(
            settings=manifest["settings"] | self.settings.model_dump(mode="json", include=set(before)),
            not_yet_trained_with={n: v for n, v in manifest["not_yet_trained_with"].items() if n not in before},
            earlier_settings=manifest.get("earlier_settings", []) + earlier,
            packages=_packages(),
        )

    def require_current(self) -> None:
        """Raise UserError if another notebook has changed the run's fixed settings since we opened it."""
        if changed := self._differing(self.path, FIXED_SETTINGS):
            raise UserError(
                f"Another notebook has changed this run's settings ({', '.join(changed)}). "
                "Run the cell that shows the settings in force again."
            )

    def pin(self, name: str, fingerprint: str) -> None:
        """Record what the run is built on. Once it has a checkpoint, that may not change."""
        self.require_same(name, fingerprint)
        self.note(**{f"{name}_fingerprint": fingerprint})

    def require_same(self, name: str, fingerprint: str) -> None:
        if self.saved_steps and self.manifest.get(f"{name}_fingerprint") != fingerprint:
            raise UserError(
                f"The {name} is not what the run in {self.path} was started with. "
                "Restore its files, or choose a new run folder."
            )

    def back_up(self) -> str | None:
        """Mirror the run in `backup_dir`, if that is set. If it cannot be written, returns a sentence that says so."""
        return backup.mirror(self.path, target) if (target := self.settings.backup_folder) else None

    @property
    def saved_steps(self) -> list[int]:
        return saved_steps(self.path)

    @property
    def has_started(self) -> bool:
        """Whether it has a checkpoint or is being trained, so that its fixed settings can no longer change."""
        try:
            with filelock.FileLock(self.path / ".training.lock", timeout=0):
                return bool(self.saved_steps)
        except filelock.Timeout:
            return True

    @property
    def warm_start_steps(self) -> int:
        """Those that it took. `auto` is settled just before the first checkpoint."""
        asked = self.settings.warm_start_steps
        return self.manifest.get("warm_start_steps", 0) if asked == "auto" else asked

    @property
    def starts_trained(self) -> bool:
        """Whether the policy differed from the base model before GRPO's first step."""
        return bool(self.warm_start_steps or self.settings.start_from)

    def require_checkpoint(self) -> None:
        if not self.saved_steps:
            raise UserError(
                f"{self.path} has no checkpoint yet. Run 05_grpo_training.ipynb with the same profile and run_dir."
            )

    def unfinished(self) -> str | None:
        """A sentence that says why training has not taken all its steps. None if it has."""
        ending = self.manifest.get("ending") or {}
        if ending.get("reason") == "finished":
            return None
        why = _STOPPED_BY.get(ending.get("reason", ""), "it was cut short or is still going")
        wanted = ending.get("wanted_steps") or next((row["total_steps"] for row in self.metrics()[-1:]), None)
        return (
            f"Training is unfinished ({why}): the last checkpoint is step {max(self.saved_steps, default=0)}"
            f"{f' of {wanted}' if wanted else ''}. Run notebook 05 to go on."
        )

    @property
    def copies(self) -> list[Path]:
        """The run's folder, and then its backup if it has one."""
        mirror = self.settings.backup_folder
        return [self.path, mirror] if mirror and backup.holds(mirror, self.path) else [self.path]

    def go_back_to(self, whole: Path) -> Path:
        """Move the checkpoints that this one replaces, and a copy of the logs, to the folder that is returned."""
        name = next(str(n) for n in itertools.count(1) if not (self.path / "damaged" / str(n)).exists())
        for folder in self.copies:
            # The backup keeps its own copy of that step, and loses only later ones.
            first = int(whole.name) if folder == self.path else int(whole.name) + 1
            later = [folder / "checkpoints/actor" / str(step) for step in saved_steps(folder) if step >= first]
            replaced = [each for each in later if each != whole]
            if not replaced:
                continue
            aside = folder / "damaged" / name
            aside.mkdir(parents=True, exist_ok=True)
            for log in (*LOGS, "validation.jsonl"):
                if (folder / log).exists():
                    shutil.copyfile(folder / log, aside / log)
            for checkpoint in replaced:
                shutil.move(checkpoint, aside)
        return self.path / "damaged" / name

    def prompts(self, split: str) -> list[Prompt]:
        """Those of "train", "validation" or "heldout"."""
        if split == "validation" and not self.settings.validation_count:
            return []
        with (self.path / "prompts" / f"{split}.jsonl").open("rb") as lines:
            return [Prompt.model_validate_json(line) for line in lines]

    def record(self, groups: Iterable[LoggedGroup], metrics: dict[str, Any]) -> dict[str, int]:
        """Append a step to the logs, and return their sizes in bytes."""
        added = {"rollouts.jsonl": [each.model_dump_json() for each in groups], "metrics.jsonl": [json.dumps(metrics)]}
        sizes = {}
        for log, lines in added.items():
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

    def validations(self) -> list[ValidationResult]:
        """Each validation, in order."""
        return [ValidationResult.model_validate_json(line) for line in self._lines("validation.jsonl")]

    def write_validations(self, results: Iterable[ValidationResult]) -> None:
        write_whole(self.path / "validation.jsonl", "".join(result.model_dump_json() + "\n" for result in results))


@contextlib.contextmanager
def exclusively(folder: Path, purpose: str) -> Iterator[None]:
    """Hold the folder for this purpose, or raise UserError. A killed run never blocks the next."""
    lock = filelock.FileLock(folder / f".{purpose}.lock", timeout=1)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another run folder.") from None
    except OSError as error:
        raise _unwritable(folder, error) from None
    try:
        yield
    finally:
        lock.release()


def best_validation(run: RunFolder) -> ValidationResult | None:
    return next(iter(_ranked(run)), None)


def step_to_keep(run: RunFolder) -> int | None:
    """That of the best validation so far, where the untrained model counts as one with no gain.

    Without validation it is the warm start, if there was one, since nothing shows that GRPO improved on it.
    """
    if (best := best_validation(run)) and not is_worse_than_its_start(run):
        return best.step
    is_validated = run.settings.eval_every and run.prompts("validation")
    return 0 if is_validated or run.warm_start_steps else None


def is_worse_than_its_start(run: RunFolder) -> bool:
    """Whether every validation found the model worse than the untrained one, which is then the best step."""
    gains = [result.gain for result in run.validations()]
    return bool(gains) and max(gains) < 0 and not run.starts_trained and 0 in run.saved_steps


def steps_for(run: RunFolder, wanted: int | str) -> list[int]:
    """The step that a number, "best" or "last" means, and for those two the next in line.

    Raises UserError if that step is not kept, or if training was cut short before it changed the model.
    """
    run.require_checkpoint()
    if wanted not in ("best", "last"):
        if not (str(wanted).isdecimal() and int(wanted) in run.saved_steps):
            kept = ", ".join(map(str, run.saved_steps))
            raise UserError(f"{run.path} has no checkpoint {wanted}. Choose best, last or one of {kept}.")
        return [int(wanted)]
    trained = [step for step in run.saved_steps[::-1] if step or run.starts_trained]
    if not trained and (run.manifest.get("ending") or {}).get("reason") not in ("finished", "time", "spending cap"):
        raise UserError(f"There is no trained model yet. {run.unfinished()}")
    best = [_best_step(run), *(result.step for result in _ranked(run))] if wanted == "best" else []
    return list(dict.fromkeys(best + trained)) or [0]


def standing(run: RunFolder, step: int) -> str:
    """What this step is to the run, in words that follow its number."""
    last, best, count = run.saved_steps[-1], best_validation(run), len(run.validations())
    if step == 0 and is_worse_than_its_start(run):
        return f"the untrained model, as every validation up to step {last} was worse"
    if best and best.step == step and count > 1:
        rank = f"the best of {count} on the validation prompts"
        return f"the last, and {rank}" if step == last else f"{rank} (training went on to step {last})"
    return "the last" if step == last else f"of the {last} that were trained"


def _ranked(run: RunFolder) -> list[ValidationResult]:
    """The validations of checkpoints that are kept, from the best down. Of equals, the later is better."""
    kept = set(run.saved_steps)
    return sorted(
        (result for result in run.validations() if result.step in kept), key=lambda result: (-result.gain, -result.step)
    )


def _best_step(run: RunFolder) -> int:
    """That of the best validation. If no later one did worse, the last checkpoint, validated or not."""
    if is_worse_than_its_start(run):
        return 0
    best = best_validation(run)
    return best.step if best and best != run.validations()[-1] else run.saved_steps[-1]


def _unwritable(folder: Path, error: OSError) -> UserError:
    return UserError(
        f"The run folder {folder} cannot be written ({error.strerror}). "
        "To go on from a read-only run, name it in continue_from and choose a new folder."
    )


@functools.cache
def _packages() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _PACKAGES}
