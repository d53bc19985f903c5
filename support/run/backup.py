"""Copy a run to another folder, so that the copy can be resumed however early the copying is cut short.

On Google Drive, whatever is deleted or renamed over goes to the bin, and still counts against the quota. So a
file is moved aside, replaced, and only then emptied and deleted. At every moment one whole version is readable.
"""

import contextlib
import filecmp
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

from support.errors import UserError
from support.run.manifest import read_manifest, saved_steps

# Checkpoints come after the logs that they count on, and before the results, which must not take their room.
# The manifest, which makes a folder a run, comes last.
CONTENTS = (
    *("rollouts.jsonl", "metrics.jsonl", "validation.jsonl", "prompts", "reward_versions", "judge_cache.sqlite"),
    *("checkpoints", "evaluation.json", "earlier_evaluations", "completions.jsonl", "report.html", "notebooks"),
    *("export", "manifest.json"),
)
CLAIM = ".show-your-work"
_DRAFT, _ASIDE = ".copying", ".replaced"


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
        else:
            _copy(source / name, target / name)
    # An earlier export's checkpoint could have the higher number, which is the one that Tunix takes.
    exported = Path("export/adapter/checkpoints/actor")
    for step in (target / exported).glob("*") if (source / exported).exists() else ():
        if not (source / exported / step.name).exists():
            _discard(step)


def _copy(source: Path, target: Path) -> None:
    """Copy what differs of a file or folder, without its permissions, since an attached Kaggle output is read-only."""
    if source.is_dir():
        for name in _listed(source):
            _copy(source / name, target / name)
    elif (file := _readable(source)) and source.suffix == ".sqlite":  # The judge may be writing to it.
        with tempfile.TemporaryDirectory() as folder:
            snapshot = Path(folder) / source.name
            with (
                contextlib.closing(sqlite3.connect(file)) as live,
                contextlib.closing(sqlite3.connect(snapshot)) as copy,
            ):
                live.backup(copy)
            _update(snapshot, target)
    elif file:
        # The manifest is looked for under its own name only, and is small.
        _update(file, target, never_absent=source.name == "manifest.json")


def _copy_checkpoints(source: Path, target: Path) -> None:
    def steps(folder: Path) -> set[str]:
        return {path.parent.name for path in folder.glob("*/progress.json") if path.parent.name.isdecimal()}

    scratch = target.parent / ".unfinished"
    _discard(scratch)
    try:
        for step in sorted(steps(source) - steps(target), key=int, reverse=True):
            _copy(source / step, scratch / step)
            target.mkdir(exist_ok=True)
            (scratch / step).rename(target / step)
        for step in steps(target) - steps(source):
            scratch.mkdir(exist_ok=True)
            (target / step).rename(scratch / step)
    finally:
        _discard(scratch)


def _hidden(file: Path, suffix: str) -> Path:
    return file.with_name(f".{file.name}{suffix}")


def _readable(file: Path) -> Path | None:
    """The file, or its earlier version if an `_update` was cut short between its two moves. None if neither exists."""
    return next(filter(Path.exists, (file, _hidden(file, _ASIDE))), None)


def _listed(folder: Path) -> set[str]:
    """The names in a folder, as if no `_update` had been cut short."""
    names = [path.name for path in folder.iterdir() if path.suffix != _DRAFT]
    return {name[1:].removesuffix(_ASIDE) if name.endswith(_ASIDE) else name for name in names}


def _discard(path: Path) -> None:
    """Empty and delete a file, or a folder's files, as far as that can be done."""
    with contextlib.suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            for child in list(path.iterdir()):
                _discard(child)
            path.rmdir()
            return
        if not path.is_symlink() and path.stat().st_nlink == 1:  # Emptying a link would empty somebody's copy too.
            with contextlib.suppress(OSError):
                os.truncate(path, 0)
        path.unlink()


def _update(source: Path, target: Path, never_absent: bool = False) -> None:
    """Give the target the source's bytes, unless it has them.

    With `never_absent` it is replaced in one move, and the earlier version is left to the bin.
    """
    draft, aside = _hidden(target, _DRAFT), _hidden(target, _ASIDE)
    target.parent.mkdir(parents=True, exist_ok=True)
    _discard(draft)
    if target.exists():
        _discard(aside)
        filecmp.clear_cache()  # It would trust the files' times, which a mount may round.
        if filecmp.cmp(source, target, shallow=False):
            return
    try:
        shutil.copyfile(source, draft)
        if target.exists() and not never_absent:
            target.replace(aside)
        draft.replace(target)
        _discard(aside)
    finally:
        _discard(draft)
