"""How many steps a run takes, and at what learning rate."""

import statistics
from collections.abc import Sequence

import optax

from support.judge.client import Judge
from support.settings import Settings

TIMED_STEPS = 5
MARGIN = 1.1
"""Completions tend to lengthen as training goes on, and with them a step's time and cost."""


def wanted_steps(settings: Settings, prompt_count: int) -> int:
    by_epochs = int(settings.epochs * prompt_count / settings.prompts_per_step)
    return settings.steps or max(by_epochs, int(settings.epochs > 0))


def affordable_steps(
    settings: Settings, seconds_left: float, step_seconds: Sequence[float], judge: Judge | None, evaluation_calls: int
) -> dict[str, float]:
    """How many more steps each limit allows. An absent limit allows infinitely many."""
    later_sessions = (settings.sessions - 1) * (3600 * settings.time_limit_hours - 120 * settings.reserve_minutes)
    allowed = {"time": (seconds_left + max(later_sessions, 0)) / (MARGIN * max(statistics.median(step_seconds), 1e-3))}
    if judge and judge.usage.dollars:
        # Not by calls, which would count those in flight as free.
        a_call = MARGIN * judge.usage.dollars / max(judge.usage.verdicts, 1)
        calls = (settings.spending_cap - judge.cache.spent) / a_call - evaluation_calls
        allowed["spending cap"] = calls / settings.prompts_per_step
    return allowed


def learning_rate(settings: Settings, update: int, total_steps: int) -> float:
    """Warm-up, then a cosine to zero at `total_steps`."""
    warmup, peak = min(settings.warmup_steps, total_steps // 2), settings.learning_rate
    return float(optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, max(total_steps, 1))(update))
