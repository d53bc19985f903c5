"""Set runs side by side: their results, what they did differently, and whether they took the same test."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from support.evaluation.heldout import read_evaluation
from support.run.folder import RunFolder
from support.settings import CellSettings
from support.training.functions import recorded_functions

_NO_BEARING = {"run_dir", "continue_from", "backup_dir", "wandb_project", *CellSettings.model_fields}


def compare_runs(folders: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """A column for each evaluated run: its result, then whatever differs between them. Also, what to beware of."""
    runs = {str(folder): RunFolder.read(folder.expanduser()) for folder in folders}
    evaluations = {name: read_evaluation(run.path) for name, run in runs.items()}
    results = pd.DataFrame({name: _result(each) for name, each in evaluations.items()}, dtype=object)
    recipes = pd.DataFrame({name: _recipe(run) for name, run in runs.items()})
    differing = recipes[recipes.nunique(axis=1) > 1]

    (first, own), *others = ((name, _heldout(run)) for name, run in runs.items())
    notes = [
        f"{name} was evaluated on other held-out prompts than {first}: of its {len(theirs)}, "
        f"{len(theirs & own)} are among the {len(own)}. Their scores cannot be compared."
        for name, theirs in others
        if theirs != own
    ]
    notes += [f"{name}: {each['unfinished']}" for name, each in evaluations.items() if each.get("unfinished")]
    if others and differing.empty:
        notes.append("These runs have the same settings, functions and reward rules.")
    return pd.concat([results, differing]).map(lambda value: "" if pd.isna(value) else value), notes


def _result(evaluation: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for metric, label in (("correct", "correct"), ("win_rate", "preferred by the judge")):
        if found := evaluation["metrics"].get(metric):
            result[label] = f"{found['base']:.1%} -> {found['trained']:.1%} of {found['n']}"
            result[f"{label}, 95% interval of the change"] = f"{100 * found['low']:+.1f} to {100 * found['high']:+.1f}"
    efficiency = evaluation["efficiency"]
    return result | {
        "step evaluated": evaluation["step"],
        "training solutions": evaluation["training_solutions"],
        "efficiency": None if efficiency is None else f"{efficiency:,.1f}",
    }


def _recipe(run: RunFolder) -> dict[str, str]:
    recipe = {name: str(value) for name, value in run.settings.model_dump().items() if name not in _NO_BEARING}
    for role, function in recorded_functions(run).items():
        source = function.get("source", "").encode()
        recipe[role] = function["name"] + (f" ({hashlib.sha256(source).hexdigest()[:12]})" if source else "")
    versions = dict.fromkeys(row["reward_version"] for row in run.metrics() if row["reward_version"])
    return recipe | {"versions of the reward": ", ".join(versions)}


def _heldout(run: RunFolder) -> set[tuple[str, str | None]]:
    return {(prompt.question, prompt.answer) for prompt in run.prompts("heldout")}
