"""Where compiled programs and made-up models are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder for what can be rebuilt. It lies outside the run folder, whose size Kaggle limits."""
    folder = Path(os.environ.get("SYW_CACHE_DIR") or platformdirs.user_cache_path("show-your-work")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
