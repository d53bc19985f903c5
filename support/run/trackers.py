"""Curves for TensorBoard and, only on request, Weights & Biases. The run's own logs are the record."""

import contextlib
import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

from tensorboardX import SummaryWriter

from support.errors import UserError
from support.records import ValidationResult
from support.run.folder import RunFolder
from support.settings import Settings

Track = Callable[[dict[str, Any] | ValidationResult], None]


def check_trackers(settings: Settings) -> None:
    """Raise UserError if Weights & Biases is asked for and not installed."""
    if settings.wandb_project and not importlib.util.find_spec("wandb"):
        raise UserError("wandb_project needs the project's wandb extra: `make wandb`, or `pip install wandb`.")


@contextlib.contextmanager
def tracking(run: RunFolder, say: Callable[[str], None]) -> Iterator[Track]:
    """A function that tracks a step or a validation. `tensorboard/` is first written anew from the logs."""
    shutil.rmtree(run.path / "tensorboard", ignore_errors=True)  # It may hold steps that a kill has undone.
    with SummaryWriter(str(run.path / "tensorboard"), flush_secs=20) as board, _wandb(run, say) as send:

        def draw(logged: dict[str, Any] | ValidationResult) -> tuple[int, dict[str, float]]:
            step, scalars = _scalars(logged)
            for name, value in scalars.items():
                board.add_scalar(name, value, step)
            return step, scalars

        for row in run.metrics():
            draw(row)
        for result in run.validations():
            draw(result)
        yield lambda logged: send(*draw(logged))


def _scalars(logged: dict[str, Any] | ValidationResult) -> tuple[int, dict[str, float]]:
    part, row = ("validation", logged.model_dump()) if isinstance(logged, ValidationResult) else ("train", logged)
    numbers = {name: value for name, value in row.items() if isinstance(value, int | float) and name != "step"}
    return row["step"], {f"{part}/{name}": value for name, value in numbers.items()}


@contextlib.contextmanager
def _wandb(run: RunFolder, say: Callable[[str], None]) -> Iterator[Callable[[int, dict[str, float]], None]]:
    """A function that sends a step's scalars. Only they and the settings are sent: no text, code or machine's name."""
    if not run.settings.wandb_project:
        yield lambda *_: None
        return
    check_trackers(run.settings)
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    private: dict[str, Any] = {"console": "off", "host": "", "save_code": False, "x_save_requirements": False}
    private |= dict.fromkeys(["silent", "disable_git", "x_disable_meta", "x_disable_stats"], True)
    try:
        remote = wandb.init(
            project=run.settings.wandb_project,
            name=run.path.absolute().name,
            id=run.manifest["id"],
            resume="allow",
            dir=run.path,
            config=run.settings.model_dump(mode="json"),
            allow_val_change=True,
            settings=wandb.Settings(**private),
        )
    except wandb.Error as error:
        raise UserError(
            f"Weights & Biases did not start ({error}). Set WANDB_API_KEY, or WANDB_MODE=offline, or no wandb_project."
        ) from None
    remote.define_metric("*", step_metric="step")  # Its own counter cannot go back, as a resumed run may.
    working = True

    def send(step: int, scalars: dict[str, float]) -> None:
        nonlocal working
        try:
            if working:
                remote.log(scalars | {"step": step})
        except Exception as error:
            working = False
            say(f"Weights & Biases failed ({type(error).__name__}), so training goes on without it.")

    try:
        yield send
    finally:
        with contextlib.suppress(Exception):
            remote.finish()
