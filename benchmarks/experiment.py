"""`make experiment`: does scoring the reasoning beat scoring the answer alone? docs/experiment.md has the design.

Each finished run is kept in the output folder, so the same command resumes.
"""

import argparse
import itertools
import json
import multiprocessing
import os
from collections.abc import Iterable
from multiprocessing.pool import Pool
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import arms, chains
from benchmarks.arms import Arm, Task
from support.evaluation.statistics import mean_interval
from support.hosts import quieten
from support.run.storage import write_whole

BASELINE, DEFAULTS = "outcome only", "tiers"
THOUGHT, LATE = {"credit": "thought"}, {"overlap_scoring": "on"}
TUNED = {
    BASELINE: Arm(outcome_only=True),
    "outcome, thought credit": Arm(THOUGHT, outcome_only=True),
    DEFAULTS: Arm(),
    "tiers, thought credit": Arm(THOUGHT),
    "tiers, shuffled labels": Arm(THOUGHT, shuffled_labels=True),
    "SFT": Arm(supervised=True),
    "tiers, algorithm grpo": Arm({"algorithm": "grpo"}),
}
AT_THE_DEFAULTS_RATE = {"tiers, one update late": Arm(LATE)}
ARMS = TUNED | AT_THE_DEFAULTS_RATE
RATES = (1e-4, 2e-4, 4e-4)
TUNING_SEEDS, SEEDS = (101, 102), tuple(range(1, 9))
Curve = dict[int, dict[str, float]]


class Job(NamedTuple):
    out: Path
    arm: str
    rate: float
    seed: int
    split: str


def _take_a_core(cores: Any) -> None:
    """So small a model gains nothing from a second core, and XLA's threads would get in each other's way."""
    quieten()
    os.sched_setaffinity(0, {cores.get()})


def workers() -> Pool:
    context = multiprocessing.get_context("spawn")
    cores, available = context.Queue(), sorted(os.sched_getaffinity(0))[:8]
    for core in available:
        cores.put(core)
    return context.Pool(len(available), _take_a_core, (cores,))


def run(job: Job) -> Curve:
    file = job.out / "runs" / f"{job.arm.replace(',', '').replace(' ', '-')}-{job.rate:g}-{job.split}-{job.seed}.json"
    if not file.exists():
        shares = arms.MEASURED_AT if job.split == "test" else [1.0]
        write_whole(
            file,
            json.dumps(arms.run_arm(Task(job.out / "model"), ARMS[job.arm], job.rate, job.seed, job.split, shares)),
        )
    curve = {int(samples): found for samples, found in json.loads(file.read_text()).items()}
    print(f"{file.stem}: {final(curve, 'correct'):.1%}", flush=True)
    return curve


def final(curve: Curve, measure: str) -> float:
    return curve[max(curve)][measure]


def tune(pool: Pool, out: Path) -> dict[str, dict[float, float]]:
    """Each arm's mean final correctness by rate. The grid doubles or halves until the best rate lies inside it."""
    found: dict[str, dict[float, float]] = {name: {} for name in TUNED}
    wanted = [(name, rate * (8 if arm.supervised else 1)) for name, arm in TUNED.items() for rate in RATES]
    while wanted:
        jobs = [Job(out, name, rate, seed, "tuning") for name, rate in wanted for seed in TUNING_SEEDS]
        scores = np.reshape([final(curve, "correct") for curve in pool.map(run, jobs, 1)], (len(wanted), -1))
        for (name, rate), score in zip(wanted, scores.mean(axis=1), strict=True):
            found[name][rate] = round(float(score), 4)
        best = {name: max(scores, key=scores.__getitem__) for name, scores in found.items()}
        wanted = [(name, rate * 2) for name, rate in best.items() if rate == max(found[name])]
        wanted += [(name, rate / 2) for name, rate in best.items() if rate == min(found[name])]
    return {name: dict(sorted(scores.items())) for name, scores in found.items()}


def over_seeds(values: Iterable[float]) -> dict[str, float | None]:
    """The mean, and its 95% t-interval."""
    values = list(values)
    ends = zip(("mean", "low", "high"), (np.mean(values), *mean_interval(values)), strict=True)
    return {name: None if value is None else round(float(value), 4) for name, value in ends}


def samples_to_reach(target: float, correct: dict[int, float]) -> int | None:
    """Where a curve first reaches the target, on a straight line between its points. None if it never does."""
    points = sorted(correct.items())
    for (before, low), (after, high) in itertools.pairwise(points):
        if high >= target:
            return before if low >= target else round(before + (after - before) * (target - low) / (high - low))
    return None


def summarise(base: dict[str, float], curves: dict[str, list[Curve]]) -> dict[str, dict[str, Any]]:
    """`curves` holds each arm's runs in the order of the seeds, which pairs them."""

    def against(name: str, other: str) -> dict[str, Any]:
        pairs = list(zip(curves[name], curves[other], strict=True))
        return {measure: over_seeds(final(a, measure) - final(b, measure) for a, b in pairs) for measure in base}

    target, summary = round(float(np.mean([final(curve, "correct") for curve in curves[BASELINE]])), 4), {}
    for name, runs in curves.items():
        correct = {n: round(float(np.mean([curve[n]["correct"] for curve in runs])), 4) for n in runs[0]}
        correct = {0: base["correct"]} | correct
        summary[name] = {
            "final": {measure: over_seeds(final(curve, measure) for curve in runs) for measure in base},
            "against_outcome_only": against(name, BASELINE),
            "against_defaults": against(name, DEFAULTS)["correct"],
            "correct_by_samples": correct,
            "samples_to_match": samples_to_reach(target, correct) if len(correct) > 2 else None,
        }
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/experiment"))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    out, model = arguments.out, arguments.out / "model"
    with workers() as pool:
        pool.apply(chains.pretrain, (model,))
        tuning = tune(pool, out)
        rates = {name: max(scores, key=scores.__getitem__) for name, scores in tuning.items()}
        rates |= dict.fromkeys(AT_THE_DEFAULTS_RATE, rates[DEFAULTS])
        jobs = [Job(out, name, rates[name], seed, "test") for seed in arguments.seeds for name in ARMS]
        done = pool.map(run, jobs, 1)
        base = {name: round(value, 4) for name, value in pool.apply(arms.base_measures, (Task(model), "test")).items()}
    summary = summarise(base, {name: done[index :: len(ARMS)] for index, name in enumerate(ARMS)})
    results = {"seeds": list(arguments.seeds), "base": base, "tuning": tuning, "rates": rates, "arms": summary}
    write_whole(out / "experiment.json", json.dumps(results, indent=1) + "\n")
    for name, found in summary.items():
        print(name, found["final"]["correct"], "against outcome only:", found["against_outcome_only"]["correct"])


if __name__ == "__main__":
    main()
