"""The model card of an exported folder. It needs no model, so that it can be written again after an evaluation."""

import contextlib
import json
import re
from typing import Any

import jinja2
import yaml

from support.data.sources import SOURCES
from support.errors import UserError
from support.evaluation import wording
from support.evaluation.recipe import recipe_of, without_folders
from support.model.base_model import Base
from support.run.folder import RunFolder, exclusively
from support.run.selection import standing
from support.run.start import PROVENANCE
from support.run.storage import write_whole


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
        results=_results(evaluation) if evaluation and evaluation["step"] == step else None,
        recipe=recipe,
        earlier=earlier,
        functions=manifest.get("functions", {}),
        reward_versions=list(filter(None, dict.fromkeys(versions))),
        packages=manifest.get("packages", {}),
        licences=[(name if name in public else without_folders(name), terms) for name, terms in licences.items()],
        by_gemini=any(each.get("judge") == "gemini" for each in (recipe, *earlier.values())),
    )


def _results(evaluation: wording.Evaluation) -> dict[str, Any]:
    kind, _, model = evaluation.get("judge", "").partition(" ")
    return {
        "conclusion": wording.conclusion(evaluation),
        # Why a prompt went unscored may quote a judge's address, so only the count is given.
        "lines": wording.headline(evaluation | {"unscored": {}}).splitlines(),
        "unscored": sum(evaluation["unscored"].values()),
        "judge": f"{kind} {without_folders(model)}" if "win_rate" in evaluation["metrics"] else None,
    }


def refresh_cards(run: RunFolder, evaluation: wording.Evaluation) -> None:
    """Bring the cards of the run's export up to date with this evaluation. An export in progress is left to itself."""
    root = run.path / "export"
    with contextlib.suppress(UserError), exclusively(run.path, "export"):
        for folder in (root / "adapter", root / "merged"):
            provenance = json.loads((folder / PROVENANCE).read_bytes()) if (folder / PROVENANCE).exists() else {}
            if "base" in provenance:  # An earlier release's export has no template for a card to describe.
                (root / "adapter.zip").unlink(missing_ok=True)
                write_whole(folder / "README.md", model_card(run, provenance, evaluation, folder.name == "merged"))
