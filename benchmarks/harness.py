"""What the benchmarks share: a throwaway run of the real loop."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

from support.model.loading import Policy
from support.reward.setup import local_scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import load_settings
from support.training.loop import Trainer


@contextlib.contextmanager
def scratch_run(profile: str, overrides: dict[str, Any]) -> Iterator[RunFolder]:
    with tempfile.TemporaryDirectory() as folder:
        yield RunFolder.open(load_settings(profile, {"validation_count": 0} | overrides | {"run_dir": folder}))


def trainer_for(run: RunFolder, policy: Policy) -> Trainer:
    clock = Clock()
    return Trainer(run, policy, local_scorer(run.settings, run.judge_cache, clock=clock), clock)
