"""Execute the numbered notebooks with Papermill, one kernel after another."""

import contextlib
import logging
import os
import re
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import nbformat
import papermill
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellExecutionError, DeadKernelError

from support.errors import Interrupted, StopRun, UserError
from support.model.device_check import check_for_series
from support.redaction import move_to_environment
from support.run.choices import choose
from support.run.clock import STARTED_AT
from support.run.folder import RunFolder, exclusively
from support.run.storage import writing_to
from support.run.trackers import check_trackers
from support.settings import project_folder, shipped_folder

# Every environment reads the host's settings. Colab's name a kernel class and an extension that only its Python has.
KERNEL_ARGUMENTS = (
    "--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel",
    "--IPKernelApp.reraise_ipython_extension_failures=False",
    "--log-level=ERROR",
)
# By its words, since jupyter_client raises a bare RuntimeError.
_DID_NOT_START = re.compile(r"Kernel died before replying|Kernel didn't respond")

SERIES = range(1, 7)
TEACHING = "raises-exception"
"""The tag after whose cells Jupyter and Papermill go on, whatever they raise."""
_SENTENCES = {each.__name__: each for each in (UserError, StopRun, Interrupted)} | {"Damaged": UserError}


def _is_about_something_else(record: logging.LogRecord) -> bool:
    return not _DID_NOT_START.search(record.getMessage())


@contextlib.contextmanager
def kernel_errors(notebook: str) -> Iterator[IO[str]]:
    """A file for a kernel's standard error, which is printed when the kernel has ended.

    If the kernel did not start, raises UserError with the file's last line instead.
    """
    logging.getLogger("papermill").addFilter(_is_about_something_else)
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as file:
        try:
            yield file
        except RuntimeError as error:
            if not _DID_NOT_START.match(str(error)):
                raise
            file.seek(0)
            cause = (file.read().strip() or str(error)).splitlines()[-1]
            file.truncate(0)
            raise UserError(
                f"The kernel for {notebook} did not start ({cause}): "
                "check this machine's IPython settings, or install the project again."
            ) from None
        finally:
            file.seek(0)
            sys.stderr.write(file.read())


def copy_series(target: Path) -> None:
    """Copy the shipped notebooks and params into a folder that has neither."""
    for name in ("notebooks", "params"):
        if (target / name).exists():
            raise UserError(f"{target / name} already exists, so nothing was copied. Name another folder.")
    for name in ("notebooks", "params"):
        shutil.copytree(shipped_folder() / name, target / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))


def execute(notebook: Path, run: RunFolder, overrides: Mapping[str, Any]) -> None:
    """Run one notebook on this run, and keep the executed copy there. Its failure is raised as a sentence.

    A cell that only teaches is tagged TEACHING. If it fails, that is said, and the notebook goes on.
    """
    executed, interrupts = run.path / "notebooks" / notebook.name, []
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    class Kernel(AsyncKernelManager):
        """Ctrl-C and SIGTERM go to the kernel, so that training can save. Papermill would shut it down at once."""

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            await super().start_kernel(**options, stderr=errors)
            for number in handlers:
                signal.signal(number, self._pass_on)

        async def _async_interrupt_kernel(self) -> None:
            """Do nothing. Shutting down calls this, and an idle kernel would log it as an error."""

        def _pass_on(self, number: int, _: Any) -> None:
            interrupts.append(number)
            signal.signal(signal.SIGINT, handlers[signal.SIGINT])  # A second Ctrl-C is not kept waiting.
            if pid := getattr(self.provisioner, "pid", None):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def on_cell_error(cell: Any, execute_reply: Mapping[str, Any], **_: Any) -> None:
        error = execute_reply["content"]
        if interrupts or TEACHING not in cell.metadata.get("tags", []):
            raise CellExecutionError.from_cell_and_msg(cell, error)
        cause = " ".join(f"{error['ename']}: {error['evalue']}".split())[:300]
        print(f"A teaching cell of {notebook.name} failed, and the run goes on. {cause}", flush=True)
        # Left as an error, it would make Papermill fail the notebook at its end.
        traceback = nbformat.v4.new_output("stream", name="stderr", text="\n".join(error["traceback"]))
        cell.outputs = [traceback if output.output_type == "error" else output for output in cell.outputs]

    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # This environment's kernel, not the host's.
    executed.parent.mkdir(exist_ok=True)
    try:
        with kernel_errors(notebook.name) as errors:
            papermill.execute_notebook(
                notebook,
                executed,
                {**overrides, "profile": run.settings.profile, "run_dir": str(run.path)},
                kernel_name="python3",
                kernel_manager_class=Kernel,
                on_cell_error=on_cell_error,
                progress_bar=False,
                stdout_file=sys.stdout,
                extra_arguments=list(KERNEL_ARGUMENTS),
            )
    except papermill.PapermillExecutionError as error:
        if sentence := _SENTENCES.get(error.ename):
            raise sentence(error.evalue) from None
        if not interrupts:
            raise UserError(
                f"{notebook.name} failed with {error.ename}: {error.evalue}\nThe traceback is in {executed}."
            ) from None
    except DeadKernelError:
        saved = f"step {run.saved_steps[-1]}" if run.saved_steps else "the start"
        if not interrupts:
            raise UserError(
                f"The kernel of {notebook.name} was killed, most often a sign that memory ran out: "
                f"the same command goes on from {saved}."
            ) from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if interrupts:
        raise Interrupted(f"Interrupted in {notebook.name}. The same command goes on.")


def run_series(profile: str, overrides: Mapping[str, Any], only: Collection[int] = SERIES) -> None:
    """Execute the notebooks in `only`. If a fault ends training early, the rest are run before it is raised."""
    os.environ.setdefault(STARTED_AT, str(time.time()))
    choices = choose(profile, overrides, adds=set(only) != set(SERIES))
    settings = choices.settings
    if choices.kept:
        values = ", ".join(f"{name}={getattr(settings, name)}" for name in choices.kept)
        print(f"This run started with other values than its profile has now. It keeps its own {values}.")
        print("For a run with the profile's values, choose a new folder (run_dir, or --out).")
    check_trackers(settings)
    move_to_environment(dict(settings))
    with writing_to(settings.folder), exclusively(settings.folder, "series"):
        check_for_series(settings, only)
        run, stop = choices.open(), None
        # As validated, so that every notebook is given exactly these values, and without their secrets.
        given = settings.model_dump(mode="json", include=set(overrides) - {"profile"})
        for notebook in sorted((project_folder() / "notebooks").glob(f"0[{''.join(map(str, only))}]_*.ipynb")):
            print(f"\n== {notebook.stem}", flush=True)
            try:
                execute(notebook, run, given)
            except StopRun as error:
                # What was learnt before the judge failed is still evaluated and exported.
                if not any(run.saved_steps):
                    raise
                stop = error
        if behind := run.back_up():
            print(behind, file=sys.stderr)
    if stop:
        raise stop
