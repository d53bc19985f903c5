"""What the benchmarks share: a throwaway run of the real loop, and an interval over seeds."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from support.clock import Clock
from support.model.loading import Policy
from support.reward.setup import local_scorer
from support.run_folder import RunFolder
from support.settings import load_settings
from support.training.loop import Trainer


@contextlib.contextmanager
def scratch_run(profile: str, overrides: dict[str, Any]) -> Iterator[RunFolder]:
    with tempfile.TemporaryDirectory() as folder:
        yield RunFolder.open(load_settings(profile, overrides | {"run_dir": folder}))


def trainer_for(run: RunFolder, policy: Policy) -> Trainer:
    clock = Clock()
    return Trainer(run, policy, local_scorer(run.settings, run.judge_cache, clock=clock), clock)


def interval(values: np.ndarray) -> dict[str, float]:
    """Of the mean of [seed, problem], resampling seeds and problems alike."""
    rng, (seeds, problems) = np.random.default_rng(0), values.shape
    means = [
        values[rng.integers(seeds, size=seeds)][:, rng.integers(problems, size=problems)].mean() for _ in range(5000)
    ]
    low, high = np.quantile(means, [0.025, 0.975])
    return {name: round(float(value), 4) for name, value in {"mean": values.mean(), "low": low, "high": high}.items()}
