"""`show-your-work trial`: take a few real steps in a throwaway folder, and say what the whole run would take."""

import math
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from support.errors import StopRun
from support.model.loading import Policy, load_policy
from support.reward.scoring import Scorer
from support.reward.setup import make_scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import Settings
from support.training.loop import Trainer
from support.training.memory import GIB, memory_budget
from support.training.prompts import ensure_prompts
from support.training.schedule import Schedule

STEPS, USUAL_HOURS = 6, 9
# All else is the run's own, so that whatever would stop the run stops the trial.
_FOR_A_TRIAL = {"steps": STEPS, "eval_every": 0, "time_limit_hours": 0, "warm_start_steps": 0, "write_criteria": False}
_NOT_FOR_A_TRIAL = dict.fromkeys(["continue_from", "backup_dir", "wandb_project"], "")


def try_out(settings: Settings, say: Callable[[str], None]) -> dict[str, str]:
    """The rows of the trial's table. Nothing of the run's own folder is read or written."""
    clock = Clock()
    if settings.accelerator != "cpu":
        memory_budget(settings).check()
    policy = load_policy(settings)
    with tempfile.TemporaryDirectory() as folder:
        run = RunFolder.open(settings.model_copy(update=_FOR_A_TRIAL | _NOT_FOR_A_TRIAL | {"run_dir": folder}))
        scorer = make_scorer(run.settings, run.judge_cache, run.reward_versions, clock, ensure_prompts(run)[0])
        say(f"Compiling, and then taking {STEPS} steps.")
        trainer = Trainer(run, policy, scorer, clock)
        ending = trainer.train(lambda row: say(f"Step {row['step']} took {row['seconds']:.1f} s."), say)
        if ending.reason == "fault" or not ending.steps:
            raise StopRun(ending.message)
        whole = settings.model_copy(update={"time_limit_hours": settings.time_limit_hours or USUAL_HOURS})
        return _measured(policy, run.metrics()) | _forecast(RunFolder(run.path, whole), scorer, clock)


def _typical(rows: Sequence[dict[str, Any]], name: str) -> float:
    """The median, without the first step and the last, which fill and empty the pipeline."""
    return statistics.median(row[name] for row in rows[1:-1] or rows)


def _measured(policy: Policy, rows: Sequence[dict[str, Any]]) -> dict[str, str]:
    devices = list(policy.network.mesh.devices.flat)
    if peaks := [stats["peak_bytes_in_use"] for device in devices if (stats := device.memory_stats())]:
        memory = f"{max(peaks) / GIB:.1f} GiB a device, of {devices[0].memory_stats()['bytes_limit'] / GIB:.1f}"
    else:  # A CPU keeps no count of its own.
        most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        memory = f"{most / GIB:.1f} GiB for the whole process"
    seconds, sampling, waiting, update = (_typical(rows, f"{n}seconds") for n in ("", "sample_", "wait_", "update_"))
    # The first update's, since a later batch may also be one update old.
    gap = next((f"{row['logprob_gap']:.4f} nats a token" for row in rows if "logprob_gap" in row), None)
    return {
        "Devices": f"{len(devices)} x {devices[0].device_kind}",
        "Seconds a step": f"{seconds:.1f} (sampling {sampling:.1f}, waiting {waiting:.1f}, update {update:.1f})",
        "Peak memory": memory,
        "Sampler's gap": gap or "not measured: no group gave any signal",
    }


def _forecast(run: RunFolder, scorer: Scorer, clock: Clock) -> dict[str, str]:
    settings, rows, judge = run.settings, run.metrics(), scorer.judge
    clock.keep_back(settings, 1.0)

    def answering_seconds(split: str) -> float:
        """A batch of greedy answers is taken to last as long as a step's sampling."""
        return math.ceil(len(run.prompts(split)) / settings.eval_batch) * _typical(rows, "sample_seconds")

    schedule, seconds = Schedule(run, 0, clock, judge), _typical(rows, "seconds")
    schedule.look_seconds = answering_seconds("validation")
    schedule.after_step(0, rows[-1] | {"seconds": seconds})
    steps, limit = schedule.plan
    if not judge:
        cost = "not known: the service at reward_url pays" if settings.reward_url else "nothing: there is no judge"
    else:
        a_step, in_all = schedule.dollars(1) - schedule.dollars(0), schedule.dollars(steps)
        cost = f"${a_step:.4f} a step, ${in_all:.2f} for the run (the cap is ${settings.spending_cap:g}); "
        cost += f"this trial spent ${judge.cache.spent:.2f}"
    hours = f"{settings.time_limit_hours * settings.sessions:g} hours"
    planned = f"{steps:,} of its {schedule.wanted:,} steps" + f", stopped by its {limit}" * (steps < schedule.wanted)
    evaluation = 2 * answering_seconds("heldout") / 60
    return {
        "Judge cost": cost,
        f"{hours} would buy": f"{int(schedule.steps_in_time(seconds)):,} steps",
        "The run would take": f"{planned}: about {steps * schedule.with_looks(seconds) / 3600:.1f} hours",
        "Its evaluation": f"about {math.ceil(evaluation)} minutes, of the {settings.reserve_minutes:g} kept for it",
    }
