"""Execute the numbered notebooks with Papermill, one kernel after another."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import papermill

from support import assets
from support.clock import STARTED_AT
from support.errors import StopRun, UserError
from support.run_folder import RunFolder, exclusively, kept_settings
from support.settings import load_settings


def execute(notebook: Path, run: RunFolder, overrides: Mapping[str, Any], echo: bool = True) -> None:
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # This environment's kernel, not the host's.
    (run.path / "notebooks").mkdir(exist_ok=True)
    try:
        papermill.execute_notebook(
            notebook,
            run.path / "notebooks" / notebook.name,
            {**overrides, "profile": run.settings.profile, "run_dir": str(run.path)},
            kernel_name="python3",
            progress_bar=False,
            stdout_file=sys.stdout if echo else None,
            # A host's IPython configuration may name a kernel class that only its own Python has.
            extra_arguments=["--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel", "--log-level=ERROR"],
        )
    except papermill.PapermillExecutionError as error:
        if error.ename in ("UserError", "StopRun"):
            raise (StopRun if error.ename == "StopRun" else UserError)(error.evalue) from None
        if error.ename in ("ImportError", "ModuleNotFoundError") and "'support." in error.evalue:
            raise UserError(
                f"{notebook} is from another release: run `show-your-work init NEW_FOLDER`, and copy your edits there."
            ) from None
        executed = run.path / "notebooks" / notebook.name
        raise UserError(
            f"{notebook.name} failed with {error.ename}: {error.evalue}\nThe traceback is in {executed}."
        ) from None


def run_series(profile: str, overrides: Mapping[str, Any]) -> None:
    os.environ.setdefault(STARTED_AT, str(time.time()))
    kept = kept_settings(profile, overrides)
    settings = load_settings(profile, {**overrides, **kept})
    if kept:
        values = ", ".join(f"{name}={value}" for name, value in kept.items())
        print(f"The profile has changed since this run started. It keeps its own {values}.")
        print("For a run with the profile's values, choose a new folder (run_dir, or --out).")
    settings.folder.mkdir(parents=True, exist_ok=True)
    with exclusively(settings.folder, "series"):
        run, stop = RunFolder.open(settings), None
        # As validated, so that every notebook is given exactly these values.
        given = settings.model_dump(mode="json", include=set(overrides) - {"profile"})
        for notebook in sorted((assets.home() / "notebooks").glob("0[1-6]_*.ipynb")):
            print(f"\n== {notebook.stem}", flush=True)
            try:
                execute(notebook, run, given)
            except StopRun as error:
                # What was learnt before the judge failed is still evaluated and exported.
                if not any(run.saved_steps):
                    raise
                stop = error
        run.back_up()
    if stop:
        raise stop
