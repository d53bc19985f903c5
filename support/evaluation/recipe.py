"""What trained a step, in a form that can be published: no addresses or secrets, and of a path only its last part."""

import re
from pathlib import Path
from typing import Any

from support.run.manifest import Manifest
from support.settings import IS_PATH, DataSettings, LengthSettings, Settings, TrainingSettings

Recipe = dict[str, Any]
# Named one by one where a section may hold an address or a secret, so that a new setting is private until added.
_SHOWN = [
    *(name for name in DataSettings.model_fields if name not in ("model", "sources_dir")),
    *TrainingSettings.model_fields,
    *LengthSettings.model_fields,
    *("judge", "judge_model", "local_judge_model", "reward_profile"),
]
_COUNTS = ("prompt_count", "heldout_count", "validation_count")
_OF_THE_MIX = ("open_ended_share", "heldout_open_ended_share", "include_math")


def without_folders(place: str) -> str:
    """A file's or folder's own name. A hub id, a Kaggle handle or a list of Reasoning Gym's tasks stays whole."""
    if place.startswith(("gym:", "hf:", "kaggle:")):
        return place
    path = Path(re.split("[?#]", place)[0] if "://" in place else place)
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.:-]+", place) and not (path.suffix[1:].isalpha() or path.exists())
    return place if is_hub_id else path.name


def _public(settings: dict[str, Any]) -> Recipe:
    shown = {name: settings[name] for name in _SHOWN if settings.get(name) not in (None, "", {})}
    if shown.get("judge") != "local":
        shown.pop("local_judge_model", None)
    if "prompts_file" in shown:  # Its own size decides the counts.
        unused = [*_COUNTS, *(() if shown.get("mix_in") else ("data", "difficulties", *_OF_THE_MIX))]
    else:
        unused = ["mix_in", *(["difficulties"] if shown.get("data") == "mix" else _OF_THE_MIX)]
    shown = {name: value for name, value in shown.items() if name not in unused}
    if "start_from" in shown:  # It is never on a hub, though it may look so.
        shown["start_from"] = Path(shown["start_from"]).name
    return {
        name: without_folders(value) if IS_PATH in Settings.model_fields[name].metadata else value
        for name, value in shown.items()
    }


def recipe_of(manifest: Manifest, step: int) -> tuple[Recipe, dict[int, Recipe]]:
    """The settings that trained this step, and by their last step, what earlier sessions had otherwise."""
    then, earlier = manifest["settings"], dict[int, Recipe]()
    recipe = _public(then)
    for change in reversed(manifest.get("earlier_settings", [])):
        then = then | change["settings"]
        if change["until_step"] >= step:
            recipe = _public(then)
        elif (shown := _public(then)) != recipe or earlier:
            earlier[change["until_step"]] = {
                name: shown.get(name, "") for name in _SHOWN if shown.get(name) != recipe.get(name)
            }
    return recipe, dict(reversed(earlier.items()))
