"""The model card of an exported folder. It needs no model, so that it can be written again after an evaluation."""

import contextlib
import json
import re
from pathlib import Path
from typing import Any

import jinja2
import yaml

from support.data.mix import SOURCES
from support.errors import UserError
from support.evaluation import wording
from support.model.files import Base
from support.run.choices import PROVENANCE
from support.run.folder import RunFolder, exclusively, standing
from support.run.manifest import Manifest
from support.run.storage import write_whole
from support.sections import IS_PATH, DataSettings, LengthSettings, TrainingSettings
from support.settings import Settings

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


def model_card(run: RunFolder, provenance: dict[str, Any], evaluation: wording.Evaluation | None, merged: bool) -> str:
    """The README of the adapter or the merged model. It gives results only if the evaluation is of the same step."""
    manifest, step, base = run.manifest, provenance["step"], Base(**provenance["base"])
    recipe, earlier = recipe_of(manifest, step)
    licences = manifest.get("data", {}).get("licences", {})
    public = {f"{name} ({source.hub_id})": source.hub_id for name, source in SOURCES.items()}
    front_matter = {
        "library_name": "transformers" if merged else "peft",
        "pipeline_tag": "text-generation",
        "base_model": base.hub_id,
        "base_model_relation": base.hub_id and ("finetune" if merged else "adapter"),
        # Gemma's terms bind what is made from it. Any other licence is for the run's owner to choose.
        "license": "gemma" if base.licence == "gemma" else None,
        "datasets": [public[name] for name in licences if name in public],
        "tags": ["lora", "grpo", "reasoning", "tunix", "show-your-work"],
    }
    versions = (row.get("reward_version") for row in run.metrics() if row["step"] <= step)
    return _templates.get_template("model_card.md.jinja").render(
        front_matter={name: value for name, value in front_matter.items() if value},
        merged=merged,
        base=base,
        step=step,
        standing=standing(run, step),
        opening=provenance["opening"],
        settings=run.settings,
        question=_question(run.settings),
        results=_results(evaluation) if evaluation and evaluation["step"] == step else None,
        recipe=recipe,
        earlier=earlier,
        functions=manifest.get("functions", {}),
        reward_versions=list(filter(None, dict.fromkeys(versions))),
        packages=manifest.get("packages", {}),
        licences=[(name if name in public else without_folders(name), terms) for name, terms in licences.items()],
        by_gemini=any(each.get("judge") == "gemini" for each in (recipe, *earlier.values())),
    )


def refresh_cards(run: RunFolder, evaluation: wording.Evaluation) -> None:
    """Bring the cards of the run's export up to date with this evaluation. An export in progress is left to itself."""
    root = run.path / "export"
    with contextlib.suppress(UserError), exclusively(run.path, "export"):
        for folder in (root / "adapter", root / "merged"):
            provenance = json.loads((folder / PROVENANCE).read_bytes()) if (folder / PROVENANCE).exists() else {}
            if "base" in provenance:  # An earlier release's export has no template for a card to describe.
                (root / "adapter.zip").unlink(missing_ok=True)
                write_whole(folder / "README.md", model_card(run, provenance, evaluation, folder.name == "merged"))


def recipe_of(manifest: Manifest, step: int) -> tuple[Recipe, dict[int, Recipe]]:
    """The settings that trained this step, and by their last step, what earlier sessions had otherwise."""
    then = manifest["settings"]
    if then.get("warm_start_steps") == "auto":
        then = then | {"warm_start_steps": manifest.get("warm_start_steps", 0)}
    recipe = _public(then)
    earlier: dict[int, Recipe] = {}
    for change in reversed(manifest.get("earlier_settings", [])):
        then = then | change["settings"]
        shown = _public(then)
        if change["until_step"] >= step:
            recipe = shown
        elif shown != recipe or earlier:
            differing = [name for name in _SHOWN if shown.get(name) != recipe.get(name)]
            earlier[change["until_step"]] = {name: shown.get(name, "") for name in differing}
    return recipe, dict(reversed(earlier.items()))


def without_folders(place: str) -> str:
    """A file's or folder's own name. A hub id, a Kaggle handle or a list of Reasoning Gym's tasks stays whole."""
    if place.startswith(("gym:", "hf:", "kaggle:")):
        return place
    path = Path(re.split("[?#]", place)[0] if "://" in place else place)
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.:-]+", place) and not (path.suffix[1:].isalpha() or path.exists())
    return place if is_hub_id else path.name


def _question(settings: Settings) -> str:
    """For the card's snippet. Our own is a sum, which would mislead about a model trained on something else."""
    is_ours = settings.question == Settings.model_fields["question"].default
    return "A question like those in training" if is_ours and settings.prompts_file else settings.question


def _public(settings: dict[str, Any]) -> Recipe:
    """The settings that a card may show, less those that had no part in the run, and without their folders."""
    shown = {name: settings[name] for name in _SHOWN if settings.get(name) not in (None, "", {})}
    if shown.get("judge") != "local":
        shown.pop("local_judge_model", None)
    unused: tuple[str, ...]
    if "prompts_file" not in shown:
        unused = ("mix_in", "difficulties") if shown.get("data") == "mix" else ("mix_in", *_OF_THE_MIX)
    elif shown.get("mix_in"):  # The file's own size decides the counts.
        unused = _COUNTS
    else:
        unused = (*_COUNTS, "data", "difficulties", *_OF_THE_MIX)
    shown = {name: value for name, value in shown.items() if name not in unused}
    if "start_from" in shown:  # It is never on a hub, though it may look so.
        shown["start_from"] = Path(shown["start_from"]).name
    return {
        name: without_folders(value) if IS_PATH in Settings.model_fields[name].metadata else value
        for name, value in shown.items()
    }


def _results(evaluation: wording.Evaluation) -> dict[str, Any]:
    kind, _, model = evaluation.get("judge", "").partition(" ")
    return {
        "conclusion": wording.conclusion(evaluation),
        # Why a prompt went unscored may quote a judge's address, so only the count is given.
        "lines": wording.headline(evaluation | {"unscored": {}}).splitlines(),
        "unscored": sum(evaluation["unscored"].values()),
        "judge": f"{kind} {without_folders(model)}" if "win_rate" in evaluation["metrics"] else None,
    }


def _ticks(text: str, fewest: int) -> str:
    """More backticks than the text has in a row, so that it cannot end the code that holds it."""
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    ticks, line = _ticks(text, 1), " ".join(text.split())
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=False, width=120).strip()


def _yaml_block(value: Any) -> str:
    text = _yaml(value)
    return f"{_ticks(text, 3)}yaml\n{text}\n{_ticks(text, 3)}"


# This is Markdown, so a user's text goes through one of these filters instead of HTML's escaping.
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("support.evaluation"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_templates.filters |= {"code": _code, "yaml": _yaml, "yaml_block": _yaml_block, "python": repr}
