"""Turn a notebook's parameters cell into checked settings and a run folder."""

import ast
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd

from support.errors import UserError
from support.evaluation.plots import STYLE
from support.hosts import load_secrets
from support.quiet import quieten
from support.run_folder import RunFolder, kept_settings, read_manifest
from support.settings import load_settings

_INJECTED = "# Parameters\n"


def _assigned(cell: str) -> list[str]:
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return []
    targets = [target for statement in statements if isinstance(statement, ast.Assign) for target in statement.targets]
    return [target.id for target in targets if isinstance(target, ast.Name)]


def parameters(namespace: dict[str, Any]) -> dict[str, Any]:
    """What the parameters cell, as last run, and Papermill's cell after it assign.

    Reading the cells is how a misspelt name is noticed. Papermill would only warn.
    """
    names: list[str] = []
    for cell in reversed(namespace["In"]):
        assigned = _assigned(cell)
        if cell.startswith(_INJECTED):
            names = assigned + names
        elif {"profile", "run_dir"} <= set(assigned):
            return {name: namespace[name] for name in assigned + names}
    raise UserError("Run the parameters cell first. It must set profile and run_dir.")


def begin(namespace: dict[str, Any]) -> RunFolder:
    """A setting that this notebook does not list keeps the value that an earlier one gave the run."""
    from IPython.display import display

    quieten()
    load_secrets()
    if Path.cwd().name == "notebooks" and Path("../params").is_dir():
        os.chdir("..")
    namespace["get_ipython"]().run_line_magic("matplotlib", "inline")
    mpl.rcParams.update(STYLE)
    pd.set_option("display.max_colwidth", 120, "display.html.use_mathjax", False)

    given = parameters(namespace)
    profile = str(given.pop("profile") or "laptop")
    earlier = read_manifest(load_settings(profile, {"run_dir": given["run_dir"]}).folder) or {}
    inherited = earlier.get("overrides", {}) if earlier.get("settings", {}).get("profile") == profile else {}
    kept = kept_settings(profile, inherited | given)
    run = RunFolder.open(load_settings(profile, inherited | given | kept))
    shown = {name: getattr(run.settings, name) for name in ["profile", *given, *inherited, *kept]}
    shown["run_dir"] = run.path
    display(pd.Series(shown, name="in force").astype(str).to_frame())
    return run
