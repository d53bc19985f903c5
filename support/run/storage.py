"""Rules for stored files: written whole, and never read by a release older than their format.

Whatever is deleted or renamed over there goes to the bin, and still counts against the quota. So a file is
moved aside, replaced, and only then emptied and deleted. At every moment one whole version of it is `readable`.
"""

import contextlib
import filecmp
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from support.errors import UserError

# By its words, since SQLite, Orbax, safetensors and a notebook's kernel each wrap it in an error of their own.
_DISK_IS_FULL = re.compile(r"No space left on device|Disk quota exceeded|disk is full")

_DRAFT, _ASIDE = ".copying", ".replaced"


def write_whole(path: Path, text: str) -> None:
    """Write a text file atomically: a kill leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Raise a full disk as a UserError."""
    try:
        yield
    except Exception as error:
        if not _DISK_IS_FULL.search(f"{error} {error.__cause__}"):
            raise
        raise UserError(
            f"The disk that holds {folder} is full: free some space, and run this again to go on from what was saved."
        ) from None


def refuse_newer(path: Path | None, stored_version: int, known_version: int) -> None:
    if stored_version > known_version:
        raise UserError(f"{path} was written by a newer release of Show Your Work. Upgrade to open it.")


def _hidden(file: Path, suffix: str) -> Path:
    return file.with_name(f".{file.name}{suffix}")


def readable(file: Path) -> Path | None:
    """The file, or its earlier version if an `update` was cut short between its two moves. None if there is neither."""
    return next(filter(Path.exists, (file, _hidden(file, _ASIDE))), None)


def listed(folder: Path) -> set[str]:
    """The names in a folder, as if no `update` had been cut short."""
    names = [path.name for path in folder.iterdir() if path.suffix != _DRAFT]
    return {name[1:].removesuffix(_ASIDE) if name.endswith(_ASIDE) else name for name in names}


def discard(path: Path) -> None:
    """Empty and delete a file, or a folder's files, as far as that can be done."""
    with contextlib.suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            for child in list(path.iterdir()):
                discard(child)
            path.rmdir()
            return
        if not path.is_symlink() and path.stat().st_nlink == 1:  # Emptying a link would empty somebody's copy too.
            with contextlib.suppress(OSError):
                os.truncate(path, 0)
        path.unlink()


def update(source: Path, target: Path, never_absent: bool = False) -> None:
    """Give the target the source's bytes, unless it has them.

    With `never_absent` it is replaced in one move, and the earlier version is left to the bin.
    """
    draft, aside = _hidden(target, _DRAFT), _hidden(target, _ASIDE)
    target.parent.mkdir(parents=True, exist_ok=True)
    discard(draft)
    if target.exists():
        discard(aside)
        filecmp.clear_cache()  # It would trust the files' times, which a mount may round.
        if filecmp.cmp(source, target, shallow=False):
            return
    try:
        shutil.copyfile(source, draft)
        if target.exists() and not never_absent:
            target.replace(aside)
        draft.replace(target)
        discard(aside)
    finally:
        discard(draft)
