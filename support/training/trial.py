"""Try a run before it is paid for: a dry run of a few steps, or one sample batch. `Schedule` makes the forecast."""

import contextlib
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from support.judge.client import Judge, VerdictCache, make_judge
from support.model.loading import fresh_adapters, load_policy
from support.records import Prompt, Rollout
from support.reward.setup import check_scorer, make_scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.run.series import SERIES, run_series
from support.settings import Settings, load_settings
from support.training.batches import Metrics, warnings_from
from support.training.loop import roll_out, scored_only
from support.training.prompts import write_split
from support.training.schedule import Schedule

STEPS = 6
USUAL_HOURS = 9
# All else is the run's own, so that whatever would stop the run stops the dry run.
_DRY_RUN = {"steps": STEPS, "eval_every": 0, "time_limit_hours": 0, "write_criteria": False}
_NOTHING_OUTSIDE = {"continue_from": "", "backup_dir": "", "wandb_project": ""}

STEP_OVER_SAMPLING = (1.2, 3.0)
"""A step is its sampling and its update. The update's share depends on the devices and on how many groups it skips."""
_LABELS = {"correct": "right", "unsure": "unsure", "truncated": "cut off", "no_signal": "of groups without signal"}


def try_out(settings: Settings, say: Callable[[str], None]) -> dict[str, str]:
    """Run the whole series with a few steps, in a throwaway folder. Returns the table that `trial` prints."""
    clock = Clock()
    own = {name: getattr(settings, name) for name in settings.differences(load_settings(settings.profile))}
    short = _DRY_RUN | {"warm_start_steps": int(bool(settings.warm_start_steps))}
    say(f"Running every notebook, with {STEPS} steps and one batch of held-out prompts.")
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        dry = own | short | _NOTHING_OUTSIDE | {"run_dir": folder}
        run_series(settings.profile, dry, SERIES[:-1])
        run = RunFolder.read(Path(folder))
        whole = run.settings.model_copy(update={name: getattr(settings, name) for name in short})
        table = measured(run) | forecast(RunFolder(run.path, whole), clock)
        write_split(run, "heldout", run.prompts("heldout")[: settings.eval_batch])
        run_series(settings.profile, dry, SERIES[-1:])
        return table | {"This dry run spent": f"${VerdictCache(run.judge_cache).spent:.2f}"}


def try_a_batch(run: RunFolder, prompts: list[Prompt]) -> list[str]:
    """Sample the first step with the base model, score it without a judge, and say what that shows."""
    settings = run.settings
    scorer = make_scorer(settings.model_copy(update={"judge": "none"}), None, run.reward_versions, prompts=prompts)
    if settings.judge == "none":
        check_scorer(scorer, prompts)
    rollouts, seconds = _timed_rollouts(settings, prompts)
    results = scorer.score([rollout.group for rollout in rollouts], use_judge=False)
    batch = scored_only(rollouts, results, settings)

    shares = {"truncated": statistics.fmean(not each.stopped for rollout in rollouts for each in rollout.samples)}
    facts = [score.facts for group in batch.scores for score in group]
    if checked := [each for each in facts if each.correct is not None]:
        shares["correct"] = statistics.fmean(bool(each.correct) for each in checked)
        shares["unsure"] = statistics.fmean(each.unsure for each in checked)
    if batch.rollouts and settings.judge == "none" and not settings.reward_url:  # A judge would break ties.
        shares["no_signal"] = float(np.mean(np.ptp(batch.rewards, axis=1) < max(settings.noise_floor, 1e-9)))
    found = ", ".join(f"{shares[name]:.0%} {label}" for name, label in _LABELS.items() if name in shares)

    schedule = _untrained_schedule(run, Clock(), None, seconds)
    steps = schedule.wanted
    low, high = (math.ceil(schedule.seconds(steps, seconds * factor) / 60) for factor in STEP_OVER_SAMPLING)
    time_taken = f"{low} to {high} minutes" if high > 1 else "under a minute"
    if settings.time_limit_hours:
        time_taken += f", or less to end within {settings.time_limit_hours:g} hours"
    if settings.warm_start_steps:
        time_taken += ", after any warm start"

    health = scorer.health()
    marked = ", marked by your `check`" if health.has_check else ""
    # A warm start changes what the first real batch will be.
    lasting = {"truncated": shares["truncated"]} if settings.warm_start_steps else shares
    warnings = [*warnings_from(lasting, settings), health.check_failure]
    return [
        f"A sample batch{marked}: {found}.",
        f"Sampling it took {seconds:.0f} s, so {steps} steps like it would take {time_taken}.",
        *(f"Warning: {warning}" for warning in warnings if warning),
    ]


def _timed_rollouts(settings: Settings, prompts: list[Prompt]) -> tuple[list[Rollout], float]:
    """The base model's first batch, and the seconds that it takes once it has been compiled."""
    policy = load_policy(settings)
    adapters = fresh_adapters(policy.network, settings.seed)
    roll_out(policy, adapters, prompts, 0, settings)
    began = time.perf_counter()
    return roll_out(policy, adapters, prompts, 0, settings), time.perf_counter() - began


def _untrained_schedule(run: RunFolder, clock: Clock, judge: Judge | None, sample_seconds: float) -> Schedule:
    """The schedule from step 0, with a guess at a validation's time, since none has been timed."""
    schedule = Schedule(run, 0, clock, judge)
    schedule.validation_seconds = _answering_seconds(run, "validation", sample_seconds)
    return schedule


def _answering_seconds(run: RunFolder, split: str, sample_seconds: float) -> float:
    """A batch of greedy answers is taken to last as long as a step's sampling."""
    return math.ceil(len(run.prompts(split)) / run.settings.eval_batch) * sample_seconds


def _typical(rows: Sequence[Metrics], name: str) -> float:
    """The median, without the first step and the last, which fill and empty the pipeline."""
    return statistics.median(row[name] for row in rows[1:-1] or rows)


def measured(run: RunFolder) -> dict[str, str]:
    """The devices, time and memory of the run's steps."""
    rows, hardware = run.metrics(), run.manifest["hardware"]
    seconds, sampling, waiting, update = (_typical(rows, f"{n}seconds") for n in ("", "sample_", "wait_", "update_"))
    # The first update's, since a later batch may also be off-policy.
    gap = next((f"{row['logprob_gap']:.4f} nats a token" for row in rows if "logprob_gap" in row), None)
    return {
        "Devices": hardware["devices"],
        "Seconds a step": f"{seconds:.1f} (sampling {sampling:.1f}, waiting {waiting:.1f}, update {update:.1f})",
        "Peak memory": hardware["peak_memory"],
        "Sampler's gap": gap or "not measured: no group gave any signal",
    }


def forecast(run: RunFolder, clock: Clock) -> dict[str, str]:
    """The time and cost of the run that these settings describe, from the steps in its logs."""
    settings = run.settings.model_copy(update={"time_limit_hours": run.settings.time_limit_hours or USUAL_HOURS})
    run, rows = RunFolder(run.path, settings), run.metrics()
    is_paid = settings.judge in ("gemini", "openai") and not settings.reward_url
    judge = make_judge(settings, run.judge_cache) if is_paid else None
    step_seconds = _typical(rows, "seconds")
    sample_seconds = _typical(rows, "sample_seconds")
    clock.keep_back(settings, 1.0)
    schedule = _untrained_schedule(run, clock, judge, sample_seconds)
    schedule.after_step(0, rows[-1] | {"seconds": step_seconds})
    steps, limit = schedule.plan

    if judge:
        cost = (
            f"${schedule.dollars(1) - schedule.dollars(0):.4f} a step, ${schedule.dollars(steps):.2f} for the run "
            f"(the cap is ${settings.spending_cap:g})"
        )
    else:
        cost = "not known: the service at reward_url pays" if settings.reward_url else "nothing"
    planned = f"{steps:,} of its {schedule.most:,} steps"
    if steps < schedule.most:
        planned += f", stopped by its {limit}"
    hours = settings.time_limit_hours * settings.sessions
    evaluation_minutes = math.ceil(2 * _answering_seconds(run, "heldout", sample_seconds) / 60)
    return {
        "Judge cost": cost,
        f"{hours:g} hours would buy": f"{int(schedule.steps_in_time(step_seconds)):,} steps",
        "The run would take": f"{planned}: about {schedule.seconds(steps, step_seconds) / 3600:.1f} hours",
        "Its evaluation": f"about {evaluation_minutes} minutes, of the {settings.reserve_minutes:g} kept for it",
    }
