"""Find a model's files, and what its config alone decides: its origin, its licence and its mesh. It needs no JAX."""

import hashlib
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from support.errors import UserError
from support.model import tiny
from support.model.families import Spec, published_config, read_spec
from support.settings import Settings, load_settings

_TOKENIZER_FILES = ["*.json", "*.jinja", "merges.txt", "tokenizer.model"]

# As their publishers' cards have it.
_LICENCES = {
    r"google/gemma-[23]-": "gemma",
    r"meta-llama/Llama-3\.2-": "llama3.2",
    r"HuggingFaceTB/SmolLM2-|Qwen/Qwen3-|Qwen/Qwen2\.5-(0\.5|1\.5|7)B": "apache-2.0",
}
# Google's variations on Kaggle have the names of its repositories on the hub. Other publishers' do not.
_GEMMA_ON_KAGGLE = re.compile(r"google/gemma-\d/transformers/(gemma-[\w.-]+)(?:/\d+)?", re.IGNORECASE)

_BATCH_SIZES = ("prompts_per_step", "eval_batch")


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
    """The folder's parsed config.json. Raises UserError if it cannot be read."""
    return _parsed(folder / "config.json")


def declared_stop_tokens(folder: Path) -> list[int]:
    """Those of the folder's generation_config.json, if it has one."""
    file = folder / "generation_config.json"
    declared = _parsed(file).get("eos_token_id") if file.is_file() else None
    return [declared] if isinstance(declared, int) else declared or []


def fingerprint(folder: Path) -> str:
    """A hash of the weights and the tokenizer, whatever path they are mounted at."""
    total = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("tokenizer.json")]):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


@dataclass(frozen=True)
class Base:
    """A base model, described without any path of this machine. What is not known is None."""

    name: str
    hub_id: str | None = None
    kaggle_handle: str | None = None
    licence: str | None = None


def describe_base(model: str, folder: Path) -> Base:
    """The base that the setting `model` names, and whose files are in `folder`."""
    hub_id = handle = None
    if model.startswith("kaggle:"):
        handle = model.removeprefix("kaggle:")
        hub_id = f"google/{gemma[1]}" if (gemma := _GEMMA_ON_KAGGLE.fullmatch(handle)) else None
    elif model not in tiny.CONFIGS and not Path(model).expanduser().is_dir():
        hub_id = model
    known = next((licence for family, licence in _LICENCES.items() if re.match(family, hub_id or "")), None)
    return Base(hub_id or handle or folder.resolve().name, hub_id, handle, known or _declared_licence(folder))


def check_models(settings: Settings) -> tuple[Spec | None, list[str]]:
    """The policy's spec, and why any model could not be checked. Raises UserError for one that is not supported.

    Local judges are checked too. The spec is None while the policy's config.json cannot be had.
    """
    judges = (settings, settings.for_evaluation)
    local = [each.judge_name for each in judges if each.judge == "local"]
    specs, unchecked = {}, []
    for name in dict.fromkeys([settings.model, *local]):
        try:
            specs[name] = read_spec(find_config(name), name == settings.model, name)
        except Unavailable as error:
            unchecked.append(f"{name} could not be checked yet. {error}")
    return specs.get(settings.model), unchecked


def suited(profile: str, overrides: Mapping[str, Any]) -> Settings:
    """As `load_settings`, with the mesh suited to the model. It reads no run folder."""
    settings = load_settings(profile, overrides)
    spec, _ = check_models(settings)
    return settings.model_copy(update=suited_mesh(settings, spec)) if spec else settings


def suited_mesh(settings: Settings, spec: Spec, named: Collection[str] = ()) -> dict[str, Any]:
    """The settings that must change for this policy's heads. Raises UserError if one of those is `named`.

    Devices that the tensor-parallel axis cannot use move to fsdp, and the batches grow to multiples of that.
    """
    if "mesh_tp" in named:
        spec.require_tp(settings.mesh_tp)
    tp = spec.widest_tp(settings.mesh_tp)
    shrunk = settings.mesh_tp // tp
    changes = {"mesh_tp": tp}
    if "mesh_fsdp" not in named:
        changes["mesh_fsdp"] = settings.mesh_fsdp * shrunk
    elif "judge_devices" not in named:
        changes["judge_devices"] = settings.judge_devices // shrunk
    fsdp = max(settings.model_copy(update=changes).policy_mesh_shape[0], 1)
    for name in _BATCH_SIZES:
        changes[name] = math.ceil(getattr(settings, name) / fsdp) * fsdp
        if name in named and changes[name] != getattr(settings, name):
            raise UserError(
                f"{settings.model} needs a {fsdp}x{tp} mesh here, so {name} must be a multiple of {fsdp}. "
                f"Set it to {changes[name]}, or set mesh_fsdp to use fewer devices."
            )
    return {name: value for name, value in changes.items() if value != getattr(settings, name)}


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
        wanted = _TOKENIZER_FILES + (["*.safetensors"] if weights else [])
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


def _declared_licence(folder: Path) -> str | None:
    """That in the front matter of the folder's own card."""
    try:
        before, matter, _ = re.split(r"(?m)^---\s*$", (folder / "README.md").read_text("utf-8"), maxsplit=2)
        declared = yaml.safe_load(matter)
        licence = declared.get("license_name") or declared.get("license")
    except (OSError, ValueError, AttributeError, yaml.YAMLError):
        return None
    return licence if isinstance(licence, str) and not before else None
