"""Replace and delete files without filling Google Drive's bin.

Whatever is deleted or renamed over there goes to the bin, and still counts against the quota. So a file is
moved aside, replaced, and only then emptied and deleted. At every moment one whole version of it is `readable`.
"""

import contextlib
import filecmp
import os
import shutil
from pathlib import Path

_DRAFT, _ASIDE = ".copying", ".replaced"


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
