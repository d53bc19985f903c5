"""Find a model's files: in a folder, on Kaggle Models or on the Hugging Face hub. Does not import JAX."""

import hashlib
from pathlib import Path

from support.errors import UserError
from support.model import tiny

TOKENIZER_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]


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
    if not (folder / "config.json").is_file() or (weights and not any(folder.glob("*.safetensors"))):
        raise UserError(f"{name} has no config.json and .safetensors files. Use the model's Transformers variant.")
    return folder


def _from_kaggle(handle: str) -> Path:
    import kagglehub
    from kagglehub.exceptions import BackendError, CredentialError, UnauthenticatedError

    try:
        return Path(kagglehub.model_download(handle))
    except (OSError, ValueError, BackendError, CredentialError, UnauthenticatedError) as error:
        page = "https://www.kaggle.com/models/" + "/".join(handle.split("/")[:2])
        raise UserError(
            f"Kaggle did not hand over {handle} ({type(error).__name__}). Accept the licence at {page}. "
            "Then attach the model to the notebook or, outside Kaggle, set KAGGLE_API_TOKEN."
        ) from None


def _from_hub(repository: str, weights: bool) -> Path:
    import huggingface_hub
    from huggingface_hub import errors

    try:
        # A gated model lists its files to anyone. Only fetching one shows whether we may have them.
        huggingface_hub.hf_hub_download(repository, "config.json")
        wanted = TOKENIZER_FILES + (["*.safetensors"] if weights else [])
        return Path(huggingface_hub.snapshot_download(repository, allow_patterns=wanted, ignore_patterns="*/*"))
    except errors.GatedRepoError:
        raise UserError(
            f"{repository} is gated. Accept its licence at https://huggingface.co/{repository} "
            "and set HF_TOKEN to a token of the same account."
        ) from None
    except (OSError, errors.HFValidationError) as error:
        raise UserError(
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
