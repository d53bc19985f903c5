"""Copy a run to another folder, so that the copy can be resumed however early the copying is cut short."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from support.errors import UserError
from support.run.manifest import read_manifest
from support.run.origin import saved_steps

# Checkpoints come after the logs that they count on, and before the results, which must not take their room.
# The manifest, which makes a folder a run, comes last.
CONTENTS = (
    *("rollouts.jsonl", "metrics.jsonl", "validation.jsonl", "prompts", "reward_versions", "judge_cache.sqlite"),
    *("checkpoints", "evaluation.json", "completions.jsonl", "report.html", "notebooks", "export", "manifest.json"),
)
CLAIM = ".show-your-work"


def claim(folder: Path) -> None:
    """Refuse a folder in which a run would overwrite somebody else's files."""
    taken = [name for name in (*CONTENTS, "tensorboard") if (folder / name).exists()]
    if taken and not (folder / CLAIM).exists():
        raise UserError(f"{folder} already holds {taken[0]}, which no run wrote. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / CLAIM).touch()


def holds(target: Path, source: Path) -> bool:
    """Whether the target is a copy, of any age, of the source's run."""
    return (read_manifest(target) or {}).get("id") == (read_manifest(source) or {})["id"]


def mirror(source: Path, target: Path) -> str | None:
    """Bring a backup up to date. If it cannot be written, it can still be resumed, and this returns a sentence.

    Raises UserError if that would overwrite another run, or a later state of this one.
    """
    theirs = saved_steps(target)
    try:
        if not read_manifest(target):
            claim(target)
        elif theirs and (not holds(target, source) or theirs[-1:] > saved_steps(source)[-1:]):
            raise UserError(f"backup_dir {target} holds another run, or a later state of this one. Choose another.")
        copy_run(source, target)
    except (OSError, sqlite3.Error) as error:
        state = f"It stays at step {max(saved_steps(target))}" if saved_steps(target) else "It has no checkpoint"
        cause = getattr(error, "strerror", None) or error
        return f"The backup in {target} cannot be written ({cause}). {state}; the run in {source} is whole."
    return None


def copy_run(source: Path, target: Path) -> None:
    """Bring the target up to date with the source, checkpoints deleted there included."""
    for name in CONTENTS:
        if name == "checkpoints":
            _copy_checkpoints(source / name / "actor", target / name / "actor")
        elif (source / name).exists():
            _copy(source / name, target / name)


def _copy(source: Path, target: Path) -> None:
    """Copy a file or folder without its permissions, since an attached Kaggle output is read-only."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        for child in source.iterdir():
            _copy(child, target / child.name)
        return
    draft = target.with_name(f".{target.name}.copying")
    draft.unlink(missing_ok=True)
    try:
        if source.suffix == ".sqlite":  # The judge may be writing to it.
            with (
                contextlib.closing(sqlite3.connect(source)) as live,
                contextlib.closing(sqlite3.connect(draft)) as copy,
            ):
                live.backup(copy)
        else:
            shutil.copyfile(source, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_checkpoints(source: Path, target: Path) -> None:
    def steps(folder: Path) -> set[str]:
        return {path.parent.name for path in folder.glob("*/progress.json") if path.parent.name.isdecimal()}

    scratch = target.parent / ".unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        for step in sorted(steps(source) - steps(target), key=int, reverse=True):
            _copy(source / step, scratch / step)
            target.mkdir(exist_ok=True)
            (scratch / step).rename(target / step)
        for step in steps(target) - steps(source):
            scratch.mkdir(exist_ok=True)
            (target / step).rename(scratch / step)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
