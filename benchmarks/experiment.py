"""`make experiment`: does rewarding the process beat rewarding the answer alone? docs/experiment.md has the design.

Each finished run is kept in the output folder, so the same command resumes.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import re
from collections.abc import Iterable
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import arms
from benchmarks.arms import Arm, Curve
from support.evaluation.statistics import mean_interval
from support.hosts import quieten
from support.run.storage import write_whole

BASELINE, TIERS, STEP = "outcome only", "tiers", "step credit"
BY_STEP, TIGHT = {"credit": "step"}, {"max_new_tokens": 80}
TUNED = {
    BASELINE: Arm(outcome_only=True),
    TIERS: Arm(),
    "tiers, thought credit": Arm({"credit": "thought"}),
    STEP: Arm(BY_STEP, (2e-4, 4e-4)),
    "step credit, shuffled": Arm(BY_STEP, first_error=arms.anywhere),
    "SFT": Arm(rates=(1e-3, 2e-3), supervised=True),
}
RUN_ONCE = {
    "step credit, a fifth wrong": (Arm(BY_STEP, first_error=arms.sometimes_wrong), STEP),
    "tiers, tight cap": (Arm(TIGHT), TIERS),
    "tiers, tight cap, -2 on every token": (Arm(TIGHT, advantage_fn=arms.on_every_token), TIERS),
}
"""Each runs on the first seed, at the rate of the arm that is named beside it."""
ARMS = TUNED | {name: arm for name, (arm, _) in RUN_ONCE.items()}
SEEDS = (1, 2, 3, 4)
MEASURED_AT, EARLY = (8, 20, 40), (16,)
"""Steps. The trial of a tight cap is short, since cut-offs come early."""
SCORE = "every_step_right"


class Job(NamedTuple):
    out: Path
    arm: str
    rate: float
    seed: int
    split: str


def _take_a_core(cores: Any) -> None:
    """Two runs on a core each are faster than two in turn on both."""
    quieten()
    os.sched_setaffinity(0, {cores.get()})


def workers() -> Pool:
    context = multiprocessing.get_context("spawn")
    cores, available = context.Queue(), sorted(os.sched_getaffinity(0))[:4]
    for core in available:
        cores.put(core)
    return context.Pool(len(available), _take_a_core, (cores,))


def run(job: Job) -> Curve:
    file = job.out / "runs" / f"{re.sub(r'\W+', '-', job.arm)}-{job.rate:g}-{job.split}-{job.seed}.json"
    if not file.exists():
        arm = ARMS[job.arm]
        steps = EARLY if arm.settings == TIGHT else MEASURED_AT[-1:] if job.split == "tuning" else MEASURED_AT
        write_whole(file, json.dumps(arms.run_arm(arm, job.rate, job.seed, steps, job.split)))
    curve = {int(samples): found for samples, found in json.loads(file.read_text()).items()}
    print(f"{file.stem}: {final(curve)}", flush=True)
    return curve


def final(curve: Curve) -> dict[str, float]:
    return curve[max(curve)]


def tune(pool: Pool, out: Path) -> dict[str, dict[float, float]]:
    """Each arm's final score by rate. These runs are as long as the others: shorter ones favour not moving at all."""
    grid = [(name, rate) for name, arm in TUNED.items() for rate in arm.rates]
    curves = pool.map(run, [Job(out, name, rate, arms.TUNING_SEED, "tuning") for name, rate in grid], 1)
    found: dict[str, dict[float, float]] = {name: {} for name in TUNED}
    for (name, rate), curve in zip(grid, curves, strict=True):
        found[name][rate] = final(curve)[SCORE]
    return found


def over_seeds(values: Iterable[float]) -> dict[str, float | None]:
    """The mean, and its 95% t-interval."""
    values = list(values)
    ends = zip(("mean", "low", "high"), (np.mean(values), *mean_interval(values)), strict=True)
    return {name: None if value is None else round(float(value), 4) for name, value in ends}


def samples_to_reach(target: float, curve: dict[int, float]) -> int | None:
    """Where a curve first reaches the target, on a straight line between its points. None if it never does."""
    for (before, low), (after, high) in itertools.pairwise(sorted(curve.items())):
        if high >= target:
            return before if low >= target else round(before + (after - before) * (target - low) / (high - low))
    return None


def summarise(base: dict[str, float], curves: dict[str, list[Curve]]) -> dict[str, dict[str, Any]]:
    """`curves` holds each arm's runs in the order of the seeds, which pairs them."""

    def mean_curve(runs: list[Curve]) -> dict[int, float]:
        return {0: base[SCORE]} | {n: round(float(np.mean([each[n][SCORE] for each in runs])), 4) for n in runs[0]}

    def against(runs: list[Curve], other: str) -> dict[str, float | None]:
        return over_seeds(final(a)[SCORE] - final(b)[SCORE] for a, b in zip(runs, curves[other], strict=False))

    target = max(mean_curve(curves[BASELINE]).values())
    return {
        name: {
            "final": {measure: over_seeds(final(curve)[measure] for curve in runs) for measure in base},
            "against_outcome_only": against(runs, BASELINE),
            "against_tiers": against(runs, TIERS),
            "by_samples": mean_curve(runs),
            "samples_to_match": samples_to_reach(target, mean_curve(runs)) if len(runs[0]) > 1 else None,
            "runs": runs,
        }
        for name, runs in curves.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/experiment"))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    out, (first, *others) = arguments.out, arguments.seeds
    with workers() as pool:
        tuning = tune(pool, out)
        rates = {name: max(scores, key=scores.__getitem__) for name, scores in tuning.items()}
        rates |= {name: rates[like] for name, (_, like) in RUN_ONCE.items()}
        wanted = [*itertools.product([first], ARMS), *itertools.product(others, TUNED)]
        done = pool.map(run, [Job(out, name, rates[name], seed, "heldout") for seed, name in wanted], 1)
        base = pool.apply(arms.measures, (None, "heldout"))
    curves = {name: [curve for (_, arm), curve in zip(wanted, done, strict=True) if arm == name] for name in ARMS}
    results = {"seeds": [first, *others], "base": base, "tuning": tuning, "rates": rates}
    write_whole(out / "experiment.json", json.dumps(results | {"arms": summarise(base, curves)}, indent=1) + "\n")


if __name__ == "__main__":
    main()
