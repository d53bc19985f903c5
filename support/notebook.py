"""Begin a notebook: turn its parameters cell into checked settings and a run folder, and show them."""

import contextlib
import inspect
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from IPython.display import display

from support.errors import UserError
from support.evaluation.plots import STYLE
from support.hosts import load_secrets, quieten
from support.redaction import VARIABLES, redacted, secrets_in
from support.run.choices import SUITED, Choices, choose
from support.run.folder import RunFolder
from support.run.manifest import SIZED, read_manifest
from support.sections import IS_PATH, CellSettings, DataSettings
from support.settings import Settings, load_settings

_NOTEBOOKS = Path("notebooks")
Namespace = dict[str, Any]


@dataclass
class _Kernel:
    """What `reset` and `begin` remember between cells."""

    before: Namespace | None = None
    """The variables as `reset` left them, until `begin` has taken the new ones for settings."""
    given: Namespace | None = None
    settings: Settings | None = None
    """Those under which the kernel's results were made."""
    not_results: frozenset[str] = frozenset()


def _kernel(namespace: Namespace) -> _Kernel:
    return namespace.setdefault("_syw_kernel", _Kernel())


def _variables(namespace: Namespace, unless_in: Namespace) -> Namespace:
    """Those that are new or have another value, without helpers, modules, functions and classes."""
    return {
        name: value
        for name, value in namespace.items()
        if not (name.startswith("_") or inspect.ismodule(value) or inspect.isroutine(value) or inspect.isclass(value))
        and (name not in unless_in or unless_in[name] is not value)
    }


def reset(namespace: Namespace) -> None:
    """Open a parameters cell: forget the run and its settings, so that each variable made before `begin` is one."""
    kernel = _kernel(namespace)
    refused = _variables(namespace, kernel.before) if kernel.before is not None else {}
    for name in ("run", "settings", *Settings.model_fields, *refused, *(kernel.given or ())):
        namespace.pop(name, None)
    kernel.before = dict(namespace)


def begin(namespace: Namespace, notebook: str = "", **_: Any) -> RunFolder:
    """Open the run that the variables made since `reset` describe, and show the settings in force with who set each.

    If those have changed, what earlier cells made is cleared, so that no cell can mix it with them.
    """
    kernel = _kernel(namespace)
    if kernel.before is None and kernel.given is None:
        raise UserError(
            "Run the parameters cell first. If it does not start with `syw.reset(globals())`, this notebook is from "
            "an earlier release: run `show-your-work init NEW_FOLDER`, and copy your edits there."
        )
    typed = _variables(namespace, kernel.before) if kernel.before is not None else dict(kernel.given or {})
    _prepare_kernel(namespace)
    given = {name: _located(name, value) for name, value in typed.items()}
    profile = str(given.pop("profile", None) or "laptop")
    choices = choose(profile, given, f"notebook {notebook}")
    run = choices.open()
    display(_in_force(choices, given))
    stored = ", as stored when training started" * bool(run.saved_steps)
    print(
        f"Run folder: {run.path}. Prompts: {_prompts(run.settings)}{stored}.",
        *_left_behind(choices, kernel.settings),
        sep="\n",
    )
    for source, lead in ((SUITED, "Suited to the model's heads:"), (SIZED, "Suited to those prompts:")):
        if values := choices.set_by.get(source):
            print(lead, *(f"{name} = {value!r}" for name, value in values.items()), sep="\n  ")
    for note in choices.unchecked:
        print(note)
    for name, variable in VARIABLES.items():
        if variable and any(secrets_in({name: given.get(name)})):
            print(f"This notebook's own file will hold the secret in {name}. Write *** there, and set {variable}.")
    _clear_stale_results(namespace, kernel, run.settings)
    kernel.before, kernel.given, kernel.settings = None, typed, run.settings
    return run


def _clear_stale_results(namespace: Namespace, kernel: _Kernel, settings: Settings) -> None:
    if kernel.settings is None:
        kernel.not_results = frozenset(namespace)
        return
    changed = [name for name in settings.differences(kernel.settings) if name not in CellSettings.model_fields]
    results = _variables(namespace, {}).keys() - kernel.not_results - {"run", "settings", *Settings.model_fields}
    if changed and results:
        for name in results:
            del namespace[name]
        print(f"The settings have changed ({', '.join(changed)}), so earlier results are cleared. Run on from here.")


def _prepare_kernel(namespace: Namespace) -> None:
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


def _left_behind(choices: Choices, earlier: Settings | None) -> list[str]:
    """A note of what other notebooks set for the folder that the reader has probably just left."""
    settings = choices.settings
    folder = load_settings(settings.profile).folder
    if earlier and earlier.folder != settings.folder:
        folder = earlier.folder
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
