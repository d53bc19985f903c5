"""Where the notebooks, the profiles and the caches are."""

import os
import shutil
from pathlib import Path

import platformdirs

from support.errors import UserError

FOLDERS = ("notebooks", "params")


def shipped() -> Path:
    """A wheel carries the folders inside the package; a checkout has them beside it."""
    package = Path(__file__).parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent


def home() -> Path:
    """The working folder when it is a checkout or an `init` copy, so that the user's edits count."""
    return Path() if Path("params/reward").is_dir() and Path("notebooks").is_dir() else shipped()


def cache_folder(name: str) -> Path:
    """For what can be rebuilt. It lies outside the run folder, whose size Kaggle limits."""
    folder = Path(os.environ.get("SYW_CACHE_DIR") or platformdirs.user_cache_path("show-your-work")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def copy_to(target: Path) -> None:
    for name in FOLDERS:
        if (target / name).exists():
            raise UserError(f"{target / name} already exists, so nothing was copied. Name another folder.")
    for name in FOLDERS:
        shutil.copytree(shipped() / name, target / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
