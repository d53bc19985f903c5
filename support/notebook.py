"""Begin a notebook: turn its parameters cell into checked settings and a run folder, and show them."""

import contextlib
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from IPython.display import display

from support.errors import UserError
from support.evaluation.plots import STYLE
from support.redaction import VARIABLES, redacted, secrets_in
from support.run.cells import StaleCellGuard
from support.run.choices import SIZED, SUITED, Choices, choose
from support.run.folder import RunFolder
from support.run.hosts import load_secrets
from support.run.manifest import read_manifest
from support.run.quiet import quieten
from support.settings import IS_PATH, DataSettings, Settings, load_settings

EDITION = 4
"""Raised whenever the notebooks of an earlier release would no longer run."""
_NOTEBOOKS = Path("notebooks")


def begin(namespace: dict[str, Any], notebook: str = "", edition: int = 1) -> RunFolder:
    """Open the run that the parameters cell describes, and show the settings in force with who set each.

    From then on, the kernel refuses a cell that would use anything made under other settings.
    """
    if edition != EDITION:
        raise UserError(
            "This notebook is from another release: run `show-your-work init NEW_FOLDER`, and copy your edits there."
        )
    _prepare_kernel(namespace)
    guard = StaleCellGuard.of(namespace["get_ipython"]())
    given = {name: _located(name, value) for name, value in guard.parameters.items()}
    profile = str(given.pop("profile") or "laptop")
    choices = choose(profile, given, f"notebook {notebook}")
    run = choices.open()
    display(_in_force(choices, given))
    stored = ", as stored when training started" * bool(run.saved_steps)
    print(
        f"Run folder: {run.path}. Prompts: {_prompts(run.settings)}{stored}.",
        *_left_behind(choices, namespace),
        sep="\n",
    )
    for source, lead in ((SUITED, "Suited to the model's heads:"), (SIZED, "Sized to those prompts:")):
        if values := choices.set_by.get(source):
            print(lead, ", ".join(f"{name} = {value}" for name, value in values.items()))
    for note in choices.unchecked:
        print(note)
    for name, variable in VARIABLES.items():
        if variable and any(secrets_in({name: given.get(name)})):
            print(f"This notebook's own file will hold the secret in {name}. Write *** there, and set {variable}.")
    guard.follow(run)
    return run


def _prepare_kernel(namespace: dict[str, Any]) -> None:
    quieten()
    load_secrets()
    if Path.cwd().name == _NOTEBOOKS.name and Path("../params").is_dir():
        os.chdir("..")
        print("The working folder is now the project's, one above this notebook.")
    namespace["get_ipython"]().run_line_magic("matplotlib", "inline")
    mpl.rcParams.update(STYLE)
    pd.set_option("display.max_colwidth", 120, "display.html.use_mathjax", False)


def _located(name: str, value: Any) -> Any:
    """A path as the project's folder sees it. It may also be written as the notebook's own folder does."""
    field = Settings.model_fields.get(name)
    if not field or IS_PATH not in field.metadata or not value:
        return value
    if isinstance(value, list):
        return [_located(name, each) for each in value]
    here, beside = Path(str(value)), _NOTEBOOKS / str(value)
    with contextlib.suppress(OSError):  # A name too long to be a file's.
        if beside.exists() and not here.exists():
            return os.path.normpath(beside)
        if beside.is_file() and here.is_file() and beside.read_bytes() != here.read_bytes():
            raise UserError(f"{name} could mean {here.absolute()} or {beside.absolute()}. Give the whole path.")
    return str(value) if isinstance(value, Path) else value


def _in_force(choices: Choices, given: dict[str, Any]) -> pd.DataFrame:
    sources = {"profile": ""} | choices.sources
    names = [name for name in dict.fromkeys(["profile", *given, *sources]) if name not in ("run_dir", "includes")]
    values = choices.settings.model_dump()
    rows = {name: [str(values[name]), sources.get(name, "the profile")] for name in names}
    return pd.DataFrame(rows, index=["in force", "set by"]).T


def _prompts(settings: DataSettings) -> str:
    ours = "generated word problems" if settings.data == "generated" else "the mix of public data sets"
    return settings.prompts_file + f", and {ours}" * bool(settings.mix_in) if settings.prompts_file else ours


def _left_behind(choices: Choices, namespace: dict[str, Any]) -> list[str]:
    """A note of what other notebooks set for the folder that the reader has probably just left."""
    settings, earlier = choices.settings, namespace.get("run")
    folder = load_settings(settings.profile).folder
    if isinstance(earlier, RunFolder) and earlier.path != settings.folder:
        folder = earlier.path
    try:
        set_by = (read_manifest(folder) or {}).get("set_by", {})
    except UserError:  # That folder's faults are not this run's.
        return []
    left = [
        f"{name} = {value!r} ({source})"
        for source, values in set_by.items()
        for name, value in redacted(values).items()
        if source not in choices.set_by and source.startswith("notebook") and name not in choices.sources
    ]
    return [f"Set for {folder}, and not for this folder: {', '.join(left)}. To use one here, add it."] if left else []
