"""Rules for stored files: written whole, and never read by a release older than their format."""

import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

from support.errors import UserError

# By its words, since SQLite, Orbax, safetensors and a notebook's kernel each wrap it in an error of their own.
_DISK_IS_FULL = re.compile(r"No space left on device|Disk quota exceeded|disk is full")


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
    """Raise UserError if this file's format is later than any that we know."""
    if stored_version > known_version:
        raise UserError(f"{path} was written by a newer release of Show Your Work. Upgrade to open it.")
