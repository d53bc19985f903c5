"""Why a session of training ended, in a sentence that says how to go on."""

from dataclasses import dataclass
from typing import Literal

from support.run.checkpoints import Progress
from support.settings import Settings
from support.training.schedule import Schedule


@dataclass(frozen=True)
class Ending:
    reason: Literal["finished", "time", "spending cap", "fault", "interrupted"]
    message: str
    steps: int
    wanted_steps: int
    """What `steps` or `epochs` asked for."""


def planned_ending(settings: Settings, progress: Progress, schedule: Schedule, skipped: int) -> Ending:
    """That of a session that met no fault. `skipped` counts the run's gradients that were not finite."""
    step, wanted = progress.step, schedule.wanted
    note = f" {skipped} skipped, as the gradient was not finite." * bool(skipped)
    if step >= wanted:
        idle = " None of them gave any signal, so GRPO changed nothing." * (step > 0 and not progress.updates)
        return Ending("finished", f"Finished {step} steps.{note or idle}", step, wanted)
    if schedule.plan.limited_by == "spending cap" and step >= schedule.plan.steps:
        why = f"to stay within the spending cap of ${settings.spending_cap:g}.{note} To train further, raise it"
        return Ending("spending cap", f"Stopped at step {step} of {wanted} {why} and run this again.", step, wanted)
    how = "To train further, run this again, or name this run in continue_from in another session."
    return Ending("time", f"Stopped at step {step} of {wanted} to end in time.{note} {how}", step, wanted)


def nothing_new(ending: Ending, settings: Settings) -> str:
    """What to say of a session that took no step."""
    if ending.reason != "finished":
        return f"Nothing new was trained. {ending.message}"
    return (
        f"Nothing new was trained: this run had its {ending.steps} steps. To train it further, raise "
        f"{'steps' if settings.steps else 'epochs'}. For another run, choose a new folder (run_dir, or --out)."
    )
