"""The training loop: sample, score, credit, update.

With a slow scorer, the next batch is sampled while this one is scored, so a batch is at most one
update old; the loss's importance weight corrects for that. A group that cannot be scored, or that
gives no signal, is left out, with no update if none remains.
"""

import json
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, Literal

from support.clock import Clock
from support.data.prepare import ensure_criteria, ensure_prompts
from support.errors import StopRun
from support.model.files import fingerprint
from support.model.loading import Policy, fresh_adapters
from support.model.network import Arrays
from support.records import LoggedGroup, Result
from support.reward.incentives import paying_degradations
from support.reward.scoring import Scorer
from support.reward.setup import prove
from support.run_folder import RunFolder, exclusively
from support.training import budget, checkpoints, preflight
from support.training.learner import Learner, State
from support.training.metrics import summarise
from support.training.rollouts import Rollout, lessons_from, roll_out
from support.training.warm_start import warm_start

DROP_WINDOW_GROUPS = 64
Metrics = dict[str, Any]


@dataclass(frozen=True)
class Ending:
    reason: Literal["finished", "time", "fault"]
    message: str
    steps: int


class Trainer:
    state: State
    reference: Arrays | None
    progress: checkpoints.Progress

    def __init__(self, run: RunFolder, policy: Policy, scorer: Scorer, clock: Clock) -> None:
        """`clock` must be the scorer's too: its deadline is what ends a wait for the judge."""
        self.run, self.settings, self.policy, self.scorer, self.clock = (run, run.settings, policy, scorer, clock)
        self.learner = Learner(policy, self.settings)
        ensure_criteria(run)
        self.prompts, self._heldout = ensure_prompts(run)

    @property
    def total_steps(self) -> int:
        return self.progress.planned_steps or budget.wanted_steps(self.settings, len(self.prompts))

    def train(self, on_step: Callable[[Metrics], None] = lambda _: None, warn: Callable[[str], None] = print) -> Ending:
        """Go on from the last checkpoint, if there is one, and end with another.

        Before the first step, `warn` is told of each way of hiding work that the reward pays for.
        """
        with exclusively(self.run.path, "training"):
            self.clock.keep_back(self.settings, 1.0)
            self.run.note(ending=None)
            self._begin(warn)
            try:
                ending = self._loop(on_step)
            except StopRun as stop:
                ending = Ending("fault", str(stop), self.progress.step)
            self._save()
            self.run.note(ending=asdict(ending))
            return ending

    def _loop(self, on_step: Callable[[Metrics], None]) -> Ending:
        settings, progress, now = self.settings, self.progress, self.clock.now
        durations, drops = deque[float](maxlen=budget.TIMED_STEPS), deque[str | None](maxlen=DROP_WINDOW_GROUPS)
        # A thread for each pending batch, so that one slow verdict does not hold up the next batch's.
        with ThreadPoolExecutor(1 + settings.overlaps) as background:

            def score(batch: list[Rollout]) -> Future[list[Result]]:
                return background.submit(self.scorer.score, [rollout.group for rollout in batch])

            scoring = deque(map(score, progress.pending))
            while progress.step < self.total_steps and self.clock.left() > max(durations, default=0):
                began = now()
                while len(scoring) <= settings.overlaps and (ahead := progress.step + len(scoring)) < self.total_steps:
                    progress.pending.append(roll_out(self.policy, self.state.adapters, self.prompts, ahead, settings))
                    scoring.append(score(progress.pending[-1]))
                sampled = now()
                results = scoring.popleft().result()
                scored = now()
                if self.clock.left() <= 0:
                    break
                metrics = self._learn(progress.pending[0], results)
                phases = {"sample": sampled - began, "wait": scored - sampled, "update": now() - scored}
                durations.append(now() - began)
                drops.extend(result.dropped for result in results)
                self._close_step(
                    results, metrics | {f"{name}_seconds": t for name, t in phases.items()}, durations, on_step
                )
                self._check_drops(drops)
        if progress.step < self.total_steps:
            message = f"Stopped at step {progress.step} of {self.total_steps} to end in time. The same command goes on."
            return Ending("time", message, progress.step)
        return Ending("finished", f"Finished {progress.step} steps.", progress.step)

    def _learn(self, batch: list[Rollout], results: list[Result]) -> Metrics:
        lessons = lessons_from(batch, results, self.settings)
        metrics: Metrics = summarise(batch, results, lessons, self.settings)
        if any(lesson.has_signal for lesson in lessons):
            rate = budget.learning_rate(self.settings, self.progress.updates, self.total_steps)
            state, found = self.learner.update(self.state, lessons, rate, self.reference)
            if not math.isfinite(found["grad_norm"]):
                raise StopRun(
                    "The gradient is not finite, so it was not applied: start again with a lower learning_rate."
                )
            self.state, metrics = state, metrics | found | {"learning_rate": rate}
            self.progress.updates += 1
        return metrics

    def _begin(self, warn: Callable[[str], None]) -> None:
        run, settings = self.run, self.settings
        run.pin("model", fingerprint(self.policy.folder))
        if run.saved_steps:
            self.state, self.reference, self.progress = checkpoints.restore(
                run, self.policy.network, self.learner.shapes
            )
        else:
            self.state = self.learner.start(fresh_adapters(self.policy.network, settings.seed))
            self.reference, self.progress = None, checkpoints.Progress()
        run.rewind_logs(self.progress.log_sizes)
        has_steps = self.progress.step < self.total_steps
        if has_steps:
            prove(self.scorer, self.prompts)
            paying = paying_degradations(self.scorer, self.prompts)
            run.note(paying_degradations=[each.name for each in paying])
            for each in paying:
                warn(f"The reward may teach the model to hide its work. {each}")
            preflight.check_disk(run, self.policy, self.total_steps)
        if settings.warm_start_steps and not run.saved_steps:
            # The KL term then holds the policy to the warm-started model, not to the base.
            self.reference = warm_start(self.learner, self.state.adapters, self.prompts, self.clock)
            self.state = self.learner.start(self.reference)
        if has_steps:
            preflight.rehearse_step(self.learner, self.state, self.reference)
        self._save()  # So that a disk that cannot take a checkpoint is found out now.

    def _close_step(
        self, results: list[Result], metrics: Metrics, durations: deque[float], on_step: Callable[[Metrics], None]
    ) -> None:
        progress, judge = self.progress, self.scorer.judge
        batch = progress.pending.pop(0)
        progress.step += 1
        if progress.planned_steps is None and len(durations) == budget.TIMED_STEPS:
            self._fit_schedule(list(durations))
        metrics |= {"step": progress.step, "total_steps": self.total_steps, "seconds": durations[-1]}
        metrics |= {"reward_version": results[0].version, "reward_error": self.scorer.health().error}
        if judge:
            metrics |= {"dollars": judge.cache.spent, "judge_model_version": judge.usage.model_version}
        logged = (
            LoggedGroup(**dict(rollout.group), **dict(result), step=progress.step).model_dump_json()
            for rollout, result in zip(batch, results, strict=True)
        )
        self.run.append("rollouts.jsonl", logged)
        self.run.append("metrics.jsonl", [json.dumps(metrics)])
        if progress.step % self.settings.checkpoint_every == 0:
            self._save()
        on_step(metrics)

    def _fit_schedule(self, durations: list[float]) -> None:
        """Once. If steps slow down later, the run stops early and the schedule stays as it is."""
        both_orders = 2 * sum(prompt.answer is None for prompt in self._heldout)
        more = budget.affordable_steps(self.settings, self.clock.left(), durations, self.scorer.judge, both_orders)
        limits = {"steps or epochs": self.total_steps} | {
            name: self.progress.step + max(n, 0) for name, n in more.items()
        }
        limit = min(limits, key=limits.__getitem__)
        self.progress.planned_steps = int(limits[limit])
        self.run.note(schedule={"steps": self.progress.planned_steps, "limited_by": limit})

    def _check_drops(self, drops: deque[str | None]) -> None:
        window = min(DROP_WINDOW_GROUPS, self.total_steps * self.settings.prompts_per_step)
        reasons = list(filter(None, drops))
        if len(reasons) > self.settings.max_dropped_share * window:
            raise StopRun(
                f"{len(reasons)} of the last {len(drops)} groups could not be scored ({reasons[-1]}): "
                "put that right and run the same command to go on."
            )

    def _save(self) -> None:
        checkpoints.save(self.run, self.policy.network, self.state, self.reference, self.progress)
