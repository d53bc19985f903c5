"""A progress bar for training, with the audit's findings and refused edits to the reward written above it."""

import statistics
import sys
from typing import Any, Self

from tqdm import tqdm

from support.evaluation.audit import Audit
from support.run.folder import RunFolder
from support.training.schedule import wanted_steps

_LAYOUT = "Step {n_fmt}/{total_fmt} |{bar}| {elapsed}{postfix}"


class ProgressBar:
    """Use it in a `with`, and give `update` to `Trainer.train` as `on_step`."""

    def __init__(self, run: RunFolder) -> None:
        self._audit = Audit(run)
        step, steps = max(run.saved_steps, default=0), wanted_steps(run.settings, len(run.prompts("train")))
        self._bar = tqdm(initial=step, total=max(step, steps), bar_format=_LAYOUT, file=sys.stdout, ncols=90)
        self._seconds: list[float] = []
        self._told: set[str | None] = {None}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.leave = bool(self._seconds)
        self._bar.close()

    def write(self, line: str) -> None:
        self._bar.write(line)

    def update(self, metrics: dict[str, Any]) -> None:
        bar = self._bar
        self._seconds.append(metrics["seconds"])  # The bar's own estimate would count compiling and the warm start.
        bar.n, bar.total = metrics["step"], metrics["total_steps"]
        left = statistics.median(self._seconds[-20:]) * (bar.total - bar.n)
        bar.set_postfix(left=bar.format_interval(left), reward=metrics.get("reward"))
        for finding in self._audit.watch(metrics):
            bar.write(f"Audit. {finding} For example: {[each.text[:200] for each in finding.examples[:1]]}")
        # Once for each kind of failure, which its first three words name.
        if (failure := metrics.get("check_failure")) and (kind := " ".join(failure.split()[:3])) not in self._told:
            self._told.add(kind)
            bar.write(f"Your {failure}")
        if metrics["reward_error"] not in self._told:
            self._told.add(metrics["reward_error"])
            bar.write(f"Your edit to the reward was not adopted. {metrics['reward_error']}")
