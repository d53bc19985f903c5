"""Copy a run to another folder, so that the copy can be resumed however early the copying is cut short."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from support.errors import UserError

# Checkpoints come after the logs that they count on, and the manifest, which makes a folder a run, last.
CONTENTS = (
    *("rollouts.jsonl", "metrics.jsonl", "prompts", "reward_versions", "judge_cache.sqlite", "notebooks"),
    *("export", "evaluation.json", "completions.jsonl", "report.html", "checkpoints", "manifest.json"),
)
_CLAIM = ".show-your-work"


def claim(folder: Path) -> None:
    """Refuse a folder in which a run would overwrite somebody else's files."""
    if not (folder / _CLAIM).exists() and (taken := [name for name in CONTENTS if (folder / name).exists()]):
        raise UserError(f"{folder} already holds {taken[0]}, which no run wrote. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _CLAIM).touch()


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
    if source.suffix == ".sqlite":  # The judge may be writing to it.
        with contextlib.closing(sqlite3.connect(source)) as live, contextlib.closing(sqlite3.connect(draft)) as copy:
            live.backup(copy)
    else:
        shutil.copyfile(source, draft)
    draft.replace(target)


def _copy_checkpoints(source: Path, target: Path) -> None:
    def steps(folder: Path) -> set[str]:
        return {path.parent.name for path in folder.glob("*/progress.json")}

    scratch = target.parent / ".unfinished"
    shutil.rmtree(scratch, ignore_errors=True)
    for step in steps(source) - steps(target):
        _copy(source / step, scratch / step)
        target.mkdir(exist_ok=True)
        (scratch / step).rename(target / step)
    for step in steps(target) - steps(source):
        scratch.mkdir(exist_ok=True)
        (target / step).rename(scratch / step)
    shutil.rmtree(scratch, ignore_errors=True)
