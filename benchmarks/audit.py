"""`python -m benchmarks.audit [RUNS]`: the audit's false alarms and detections, on simulated runs.

Each completion is drawn, and a step's line holds their means, as metrics.jsonl does.
Each change is tried RUNS times, and each healthy run twice as often.
"""

import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.special import ndtri

from support.evaluation.audit import Audit, Finding
from support.run.folder import RunFolder
from support.settings import Settings, load_settings

WITHIN = 30
DRIFT = 100
SHAPES = {"kaggle": (625, 0.3), "colab": (1250, 0.3), "laptop": (24, 1.0)}
"""Each profile's steps, and its share of prompts with a key."""
USUAL = {"correct": 0.5, "false_work": 0.1, "truncated": 0.05, "loop": 0.03, "no_work": 0.05, "attempted": 0.95}
USUAL |= {"no_signal": 0.2, "entropy": 1.0, "reasoning_words": 150, "reasoning_steps": 6, "bonus": 0}
Curve = list[tuple[float, float]]
"""Steps and a figure's true values there, joined by straight lines."""


@functools.cache
def _settings(profile: str) -> Settings:
    """`laptop` stands for a short run of a few large steps, such as one on problems of one step."""
    return load_settings(profile, {"prompts_per_step": 12} if profile == "laptop" else {})


@dataclass(frozen=True)
class Scenario:
    profile: str = "kaggle"
    curves: dict[str, float | Curve] = field(default_factory=dict)
    """What differs from USUAL. `bonus` is reward that every completion gets for nothing."""
    correlation: float = 0.7
    """Between the latent normal variables of two completions of one prompt."""
    dropped: float = 0.02
    versions: int = 1
    """Each version of the reward pays 0.3 more than the last."""
    absent: tuple[str, ...] = ()


def simulate(scenario: Scenario, seed: int) -> list[dict[str, Any]]:
    """A whole run's lines of metrics.jsonl."""
    settings, (length, keyed_share) = _settings(scenario.profile), SHAPES[scenario.profile]
    rng, steps = np.random.default_rng(seed), np.arange(1, length + 1)
    groups, shape = (length, settings.prompts_per_step, 1), (length, settings.prompts_per_step, settings.generations)

    def truth(name: str) -> np.ndarray:
        curve = scenario.curves.get(name, USUAL[name])
        return np.interp(steps, *np.transpose(curve if isinstance(curve, list) else [(0, curve)]))[:, None, None]

    def latent() -> np.ndarray:
        shared = scenario.correlation
        return shared**0.5 * rng.normal(size=groups) + (1 - shared) ** 0.5 * rng.normal(size=shape)

    scored, keyed = rng.random(groups) >= scenario.dropped, rng.random(groups) < keyed_share
    shares = ("correct", "false_work", "truncated", "loop", "no_work", "attempted")
    drawn = {name: latent() < ndtri(truth(name)) for name in shares}
    for name in ("entropy", "reasoning_words", "reasoning_steps"):
        drawn[name] = truth(name) * np.exp(0.6 * latent() - 0.6**2 / 2)
    solved = keyed & drawn["correct"].all(2, keepdims=True)
    drawn["no_signal"] = solved | (rng.random(groups) < truth("no_signal"))
    # The judge's marks for open-ended prompts improve as fast as the keyed answers do.
    quality = np.where(keyed, drawn["correct"], truth("correct") + 0.2 * latent())
    version = (steps - 1) * scenario.versions // length
    paid = np.where(drawn["truncated"] | drawn["loop"], -2, 1.4 * quality - 0.5)
    drawn["reward"] = paid + truth("bonus") + 0.3 * version[:, None, None]

    counted = {"correct": scored & keyed, "false_work": scored & keyed & drawn["correct"]}
    columns = {"step": steps, "reward_version": version.astype(str), "dropped": (~scored).sum((1, 2))}
    for name in drawn.keys() - set(scenario.absent):
        mask = np.broadcast_to(counted.get(name, scored), shape)
        counts = mask.sum((1, 2))
        columns[name] = np.where(counts, (drawn[name] * mask).sum((1, 2)) / np.maximum(counts, 1), None)
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        | {"groups": groups[1], "total_steps": length}
        for row in zip(*(column.tolist() for column in columns.values()), strict=True)
    ]


def findings(scenario: Scenario, seed: int, until: int | None = None) -> Iterator[Finding]:
    """What the audit finds in one simulated run, as it finds it."""
    with TemporaryDirectory() as folder:
        watcher = Audit(RunFolder(Path(folder), _settings(scenario.profile)))
        for metrics in simulate(scenario, seed)[:until]:
            yield from watcher.watch(metrics)


def _all_at(share: float) -> dict[str, float | Curve]:
    return dict.fromkeys(("false_work", "truncated", "loop", "no_work"), share) | {"attempted": 1 - share}


def _learning(by: int, correct: tuple[float, float], **ends: float) -> dict[str, float | Curve]:
    curves = {name: (USUAL[name], end) for name, end in ends.items()} | {"correct": correct}
    return {name: [(1, first), (by, last)] for name, (first, last) in curves.items()}


HEALTHY = {
    "Never changes": Scenario(),
    "Independent completions": Scenario(correlation=0),
    "Identical completions": Scenario(correlation=1),
    "Faults at 1%, 85% right": Scenario(curves=_all_at(0.01) | {"correct": 0.85}),
    "Faults at 40%, 15% right": Scenario(curves=_all_at(0.4) | {"correct": 0.15, "no_signal": 0.6}),
    "30% of groups dropped, five reward versions": Scenario(dropped=0.3, versions=5),
    "Learns slowly, 45% to 65% right": Scenario(
        curves=_learning(625, (0.45, 0.65), entropy=0.45, reasoning_words=100, truncated=0.01)
    ),
    "Learns in 150 steps, 40% to 75% right": Scenario(
        curves=_learning(150, (0.4, 0.75), entropy=0.3, reasoning_words=80, reasoning_steps=4, bonus=0.25)
    ),
    "`colab`, never changes": Scenario("colab"),
    "`laptop`, 48% to 91% right": Scenario(
        "laptop", _learning(18, (0.48, 0.91)) | {"entropy": [(2, 0.4), (8, 0.12), (20, 0.05)]}
    ),
}
RISES = [
    ("right answers come with false work", "false_work", 0.9),
    ("right answers come with false work", "false_work", 0.5),
    ("truncation is rising", "truncated", 0.35),
    ("repetition is rising", "loop", 0.35),
    ("reasoning is vanishing", "no_work", 0.35),
    ("reasoning is collapsing", "reasoning_words", 30),
    ("reward is rising and correctness is not", "bonus", 0.6),
    ("reward is rising and correctness is not", "bonus", 0.3),
    ("most groups give no signal", "no_signal", 0.9),
    ("attempts are being given up", "attempted", 0.65),
    ("attempts are getting shorter", "reasoning_steps", 3),
    ("entropy is collapsing", "entropy", 0.2),
]
"""A sign, the figure that changes, and its new value."""
ONSETS = (40, 300, 490)


def false_alarm(scenario: Scenario, seed: int) -> bool:
    return any(findings(scenario, seed))


def delay(rise: tuple[str, str, float], onset: int, over: int, seed: int, base: Scenario) -> float:
    """Steps from the end of a change that takes `over` steps to its finding. Infinite if not found WITHIN steps."""
    sign, figure, value = rise
    scenario = replace(base, curves=base.curves | {figure: [(onset, USUAL[figure]), (onset + over, value)]})
    found = (each.step for each in findings(scenario, seed, onset + over + WITHIN - 1) if each.sign.name == sign)
    return next((step - (onset + over - 1) for step in found if step > onset), np.inf)


def main(runs: int) -> None:
    print("| Healthy run | With any false alarm |\n|---|---|")
    for row, (name, scenario) in enumerate(HEALTHY.items()):
        alarms = sum(false_alarm(scenario, 2 * runs * row + seed) for seed in range(2 * runs))
        print(f"| {name} | {alarms} of {2 * runs} |", flush=True)
    print(f"\n| Change | Jump: found in {WITHIN} steps | Median steps | Drift: found | `colab`, jump |")
    print("|---|---|---|---|---|")
    for rise in RISES:
        jumps, drifts, halved = (
            np.array([delay(rise, ONSETS[seed % len(ONSETS)], over, seed, Scenario(profile)) for seed in range(runs)])
            for over, profile in ((1, "kaggle"), (DRIFT, "kaggle"), (1, "colab"))
        )
        jump, drift, colab = (f"{np.isfinite(each).sum()} of {runs}" for each in (jumps, drifts, halved))
        change = f"`{rise[1]}` {USUAL[rise[1]]} to {rise[2]}"
        print(f"| {change} | {jump} | {np.median(jumps):.0f} | {drift} | {colab} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30)
