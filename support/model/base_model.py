"""Say where somebody else finds a run's base model, and under what licence. Does not import JAX."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from support.model import tiny

# As their publishers' cards have it.
_LICENCES = {
    r"google/gemma-[23]-": "gemma",
    r"meta-llama/Llama-3\.2-": "llama3.2",
    r"HuggingFaceTB/SmolLM2-|Qwen/Qwen3-|Qwen/Qwen2\.5-(0\.5|1\.5|7)B": "apache-2.0",
}
# Google's variations on Kaggle have the names of its repositories on the hub. Other publishers' do not.
_GEMMA_ON_KAGGLE = re.compile(r"google/gemma-\d/transformers/(gemma-[\w.-]+)(?:/\d+)?", re.IGNORECASE)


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


def _declared_licence(folder: Path) -> str | None:
    """That in the front matter of the folder's own card."""
    try:
        before, matter, _ = re.split(r"(?m)^---\s*$", (folder / "README.md").read_text("utf-8"), maxsplit=2)
        declared = yaml.safe_load(matter)
        licence = declared.get("license_name") or declared.get("license")
    except (OSError, ValueError, AttributeError, yaml.YAMLError):
        return None
    return licence if isinstance(licence, str) and not before else None
