"""How many steps a run takes, how long they will take, at what learning rate, and why they ended.

The plan is made anew after every step, from the time and money that are left. So a slow spell
shortens it only while it lasts, and more steps, time or money lengthen it.
"""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import optax

from support.judge.client import Judge
from support.run.checkpoints import Progress
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import Settings

TIMED_STEPS = 50
MOST_EPOCHS = 4
"""For `epochs: auto`."""
MARGIN = 1.1
"""Completions tend to lengthen as training goes on, and with them a step's time and cost."""


class Plan(NamedTuple):
    steps: int
    limited_by: Literal["steps or epochs", "time", "spending cap"]


@dataclass(frozen=True)
class Ending:
    reason: Literal["finished", "time", "spending cap", "fault", "interrupted"]
    message: str
    steps: int
    wanted_steps: int
    """What `steps` or `epochs` asked for."""


def wanted_steps(settings: Settings, prompt_count: int) -> int:
    """The steps that `steps` or `epochs` ask for, before time and money are counted."""
    by_epochs = int(settings.least_epochs * prompt_count / settings.prompts_per_step)
    return settings.steps or max(by_epochs, int(settings.least_epochs > 0))


def learning_rate(settings: Settings, update: int, total_steps: int) -> float:
    """The rate of this update: a warm-up, then a cosine to zero at `total_steps`.

    It has no memory, so a run whose plan changes takes the rate that it would have had under that plan all along.
    """
    peak = settings.learning_rate
    warmup = min(settings.warmup_steps, total_steps // 2)
    schedule = optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, max(total_steps, 1))
    return float(schedule(update))


class Schedule:
    """One session's plan for a run that stands at `step`."""

    def __init__(self, run: RunFolder, step: int, clock: Clock, judge: Judge | None) -> None:
        settings = run.settings
        self._settings, self._clock, self._judge = settings, clock, judge
        self.wanted = wanted_steps(settings, len(run.prompts("train")))
        # A run that has finished is not made longer just because a new session has time.
        has_finished = (run.manifest.get("ending") or {}).get("reason") == "finished" and step >= self.wanted
        sizes_itself = settings.epochs == "auto" and not settings.steps and not has_finished
        self.most = MOST_EPOCHS * self.wanted if sizes_itself else self.wanted
        self.validation_seconds = 0.0

        validation_prompts = len(run.prompts("validation"))
        every = settings.validation_interval(validation_prompts)
        self._validations_a_step = 1 / every if every else 0
        self._calls_a_step = settings.prompts_per_step + validation_prompts * self._validations_a_step
        both_orders = 2 * sum(prompt.answer is None for prompt in run.prompts("heldout"))
        self._calls_at_the_end = both_orders + (validation_prompts if every else 0)

        # A later session spends about as long on starting as on its reserve.
        a_session = max(3600 * settings.time_limit_hours - 120 * settings.reserve_minutes, 0)
        later_sessions = max(settings.sessions - 1 - run.manifest.get("sessions_used", 0), 0)
        self._later_seconds = a_session * later_sessions

        # The last session's metrics plan the first step. It may have had other devices, so they cannot forbid it.
        past = [row for row in run.metrics() if row["step"] <= step][-TIMED_STEPS:]
        self._seconds = deque[float](maxlen=TIMED_STEPS)
        self._call_dollars = past[-1].get("call_dollars", 0) if past else 0
        step_seconds = statistics.median(row["seconds"] for row in past) if past else 0
        self.plan = self._fit(step, max(self.steps_in_time(step_seconds), 1))

    def after_step(self, step: int, metrics: dict[str, Any]) -> None:
        """Plan anew, given this step's line of metrics.jsonl."""
        self._seconds.append(metrics["seconds"])
        self._call_dollars = metrics.get("call_dollars", 0)
        self.plan = self._fit(step, self.steps_in_time(statistics.median_low(self._seconds)))

    def describe(self) -> str:
        """What a run that sizes itself has chosen, and why."""
        steps, limit = self.plan
        why = "the most that `epochs: auto` takes" if steps == self.most else f"all that its {limit} allows"
        return (
            f"At {statistics.median_low(self._seconds):.1f} s and ${self.dollars(1) - self.dollars(0):.3f} a step, "
            f"this run will take about {steps:,} steps, or {steps / self.wanted:.1f} passes over its prompts: {why}."
        )

    def seconds(self, steps: int, step_seconds: float) -> float:
        """How long this many steps of this length take, with their validations. Every forecast comes from here."""
        return steps * (step_seconds + self.validation_seconds * self._validations_a_step)

    def dollars(self, steps: int) -> float:
        """What the judge would cost for this many more steps, their validations and the evaluation."""
        return self._call_dollars * (steps * self._calls_a_step + self._calls_at_the_end)

    def steps_in_time(self, step_seconds: float) -> float:
        """How many more steps of this length the time left allows."""
        left = self._clock.left() + self._later_seconds
        return left / (MARGIN * max(self.seconds(1, step_seconds), 1e-3))

    def ending(self, progress: Progress, skipped: int) -> Ending:
        """That of a session that met no fault. `skipped` counts the run's gradients that were not finite."""
        step, wanted = progress.step, self.wanted
        note = f" {skipped} skipped, as the gradient was not finite." if skipped else ""
        if step >= wanted:
            if step and not progress.updates and not skipped:
                note = " None of them gave any signal, so GRPO changed nothing."
            return Ending("finished", f"Finished {step} steps.{note}", step, wanted)

        stopped = f"Stopped at step {step} of {wanted}"
        if self.plan.limited_by == "spending cap" and step >= self.plan.steps:
            why = f"to stay within the spending cap of ${self._settings.spending_cap:g}"
            how = "To train further, raise it and run this again."
            return Ending("spending cap", f"{stopped} {why}.{note} {how}", step, wanted)
        how = "To train further, run this again, or name this run in continue_from in another session."
        return Ending("time", f"{stopped} to end in time.{note} {how}", step, wanted)

    def _steps_in_budget(self) -> float:
        if not (self._judge and self._call_dollars and any(self._judge.backend.prices)):
            return math.inf
        calls = (self._settings.spending_cap - self._judge.cache.spent) / (MARGIN * self._call_dollars)
        return (calls - self._calls_at_the_end) / self._calls_a_step

    def _fit(self, step: int, in_time: float) -> Plan:
        in_budget = self._steps_in_budget()
        more = max(min(in_time, in_budget), 0)
        if step + more >= self.most:
            return Plan(self.most, "steps or epochs")
        return Plan(step + int(more), "spending cap" if in_budget < in_time else "time")
