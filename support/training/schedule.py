"""How many steps a run takes, and at what learning rate."""

import statistics
from collections.abc import Sequence

import optax

from support.judge.client import Judge
from support.records import Prompt
from support.settings import Settings

TIMED_STEPS = 5
MARGIN = 1.1
"""Completions tend to lengthen as training goes on, and with them a step's time and cost."""


def wanted_steps(settings: Settings, prompt_count: int) -> int:
    """The steps that `steps` or `epochs` ask for, before time and money are counted."""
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


def fit(
    settings: Settings,
    step: int,
    wanted: int,
    seconds_left: float,
    step_seconds: Sequence[float],
    judge: Judge | None,
    heldout: Sequence[Prompt],
) -> tuple[int, str]:
    """The most steps that a run now at `step` can take in all, and the limit that decides it."""
    both_orders = 2 * sum(prompt.answer is None for prompt in heldout)
    more = affordable_steps(settings, seconds_left, step_seconds, judge, both_orders)
    limits = {"steps or epochs": wanted} | {name: step + max(count, 0) for name, count in more.items()}
    limit = min(limits, key=limits.__getitem__)
    return int(limits[limit]), limit


def learning_rate(settings: Settings, update: int, total_steps: int) -> float:
    """The rate of this update: a warm-up, then a cosine to zero at `total_steps`."""
    warmup, peak = min(settings.warmup_steps, total_steps // 2), settings.learning_rate
    return float(optax.warmup_cosine_decay_schedule(peak / (warmup + 1), peak, warmup, max(total_steps, 1))(update))
