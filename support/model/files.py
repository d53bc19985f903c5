"""Find a model's files: in a folder, on Kaggle Models or on the Hugging Face hub. Does not import JAX."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from support.errors import UserError
from support.model import tiny
from support.model.published import published_config

TOKENIZER_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]


class Unavailable(UserError):
    """Kaggle or the hub did not supply a model. With a token or a connection, it may."""


def model_folder(name: str, weights: bool = True) -> Path:
    """The local folder of a model, downloaded if need be. Raises UserError if it cannot be had.

    `name` is a tiny model, `kaggle:HANDLE`, a folder or a hub id. With `weights` off, only the small
    files are fetched where the source allows that.
    """
    if name in tiny.CONFIGS:
        folder = tiny.checkpoint(name)
    elif name.startswith("kaggle:"):
        folder = _from_kaggle(name.removeprefix("kaggle:"))
    elif Path(name).expanduser().is_dir():
        folder = Path(name).expanduser()
    else:
        folder = _from_hub(name, weights)
    if (folder / "adapter_config.json").is_file() and not (folder / "config.json").is_file():
        raise UserError(f"{name} is an adapter. Name it in start_from, and its base in model.")
    if not (folder / "config.json").is_file() or (weights and not any(folder.glob("*.safetensors"))):
        raise UserError(
            f"{name} needs both a config.json and .safetensors weights. Use the model's Transformers variant."
        )
    return folder


def find_config(name: str) -> dict[str, Any]:
    """A model's parsed config.json, or its published sizes. At most that file is fetched. Raises Unavailable."""
    if name in tiny.CONFIGS:
        return tiny.CONFIGS[name]
    if Path(name).expanduser().is_dir():
        return read_config(model_folder(name, weights=False))
    if published := published_config(name):
        return published
    if name.startswith("kaggle:"):
        return _parsed(_from_kaggle(name.removeprefix("kaggle:"), path="config.json"))
    import huggingface_hub

    with _asking_the_hub(name):
        cached = huggingface_hub.try_to_load_from_cache(name, "config.json")
        file = cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(name, "config.json")
    return _parsed(Path(file))


def read_config(folder: Path) -> dict[str, Any]:
    return _parsed(folder / "config.json")


def _parsed(file: Path) -> dict[str, Any]:
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        raise UserError(f"{file} cannot be read as JSON.") from None


def _from_kaggle(handle: str, **only: str) -> Path:
    import kagglehub
    from kagglehub.exceptions import BackendError, CredentialError, UnauthenticatedError

    try:
        return Path(kagglehub.model_download(handle, **only))
    except (OSError, ValueError, BackendError, CredentialError, UnauthenticatedError) as error:
        page = "https://www.kaggle.com/models/" + "/".join(handle.split("/")[:2])
        raise Unavailable(
            f"Kaggle did not hand over {handle} ({type(error).__name__}). Accept the licence at {page}. "
            "Then attach the model to the notebook or, outside Kaggle, set KAGGLE_API_TOKEN."
        ) from None


def _from_hub(repository: str, weights: bool) -> Path:
    import huggingface_hub

    with _asking_the_hub(repository):
        # A gated model lists its files to anyone. Only fetching one shows whether we may have them.
        huggingface_hub.hf_hub_download(repository, "config.json")
        wanted = TOKENIZER_FILES + (["*.safetensors"] if weights else [])
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=wanted, ignore_patterns="*/*"))


@contextmanager
def _asking_the_hub(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise Unavailable(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository} "
            "and set HF_TOKEN to a token of the same account."
        ) from None
    except errors.HFValidationError:
        raise Unavailable(f"There is no folder {repository}, and that is not the id of a model on the hub.") from None
    except OSError as error:
        raise Unavailable(
            f"{repository!r} is not a folder, and the Hugging Face hub did not supply it "
            f"({type(error).__name__}). Check the name, HF_TOKEN and the internet connection."
        ) from None


def fingerprint(folder: Path) -> str:
    """A hash of the weights and the tokenizer, whatever path they are mounted at."""
    total = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("tokenizer.json")]):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]
