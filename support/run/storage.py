"""Rules for stored files: written whole, and never read by a release older than their format."""

import os
import uuid
from pathlib import Path

from support.errors import UserError


def write_whole(path: Path, text: str) -> None:
    """Write a text file atomically: a kill leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def refuse_newer(path: Path | None, stored_version: int, known_version: int) -> None:
    if stored_version > known_version:
        raise UserError(f"{path} was written by a newer release of Show Your Work. Upgrade to open it.")
