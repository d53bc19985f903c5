"""The training loop: sample, score, credit, update. `Trainer.loop` is all of it; the rest starts and records."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from support import grpo
from support.errors import Interrupted, StopRun
from support.model.files import fingerprint
from support.model.loading import Policy, fresh_adapters
from support.records import Rollout
from support.reward.scoring import Scorer
from support.run import checkpoints
from support.run.checkpoints import Checkpoint, Progress, State
from support.run.clock import Clock
from support.run.folder import RunFolder, exclusively
from support.training import preflight, schedule
from support.training.batches import StreamedBatch, scored_batches
from support.training.functions import note_state, pin_functions
from support.training.learner import Learner
from support.training.metrics import summarise
from support.training.prompts import ensure_criteria, ensure_prompts
from support.training.rollouts import roll_out
from support.training.trial import warnings_from
from support.training.warm_start import warm_start

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Ending:
    reason: Literal["finished", "time", "fault", "interrupted"]
    message: str
    steps: int


class Trainer:
    checkpoint: Checkpoint
    """As of the last whole step. It is replaced in one assignment, so an interrupt never finds it half made."""

    def __init__(
        self,
        run: RunFolder,
        policy: Policy,
        scorer: Scorer,
        clock: Clock,
        advantage_fn: grpo.AdvantageFn = grpo.grpo_advantages,
        loss_fn: grpo.LossFn = grpo.grpo_loss,
    ) -> None:
        """Train `policy` in `run`. `clock` must be the scorer's too, since its deadline ends a wait for the judge."""
        self.run, self.settings, self.policy, self.scorer, self.clock = run, run.settings, policy, scorer, clock
        self.advantage_fn, self.loss_fn = advantage_fn, loss_fn
        self.learner = Learner(policy, self.settings)
        ensure_criteria(run)
        self.prompts, self._heldout = ensure_prompts(run)
        self._step_seconds: list[float] = []

    def loop(self, on_step: Callable[[Metrics], None]) -> None:
        """Take steps until the last one, or the time limit. `train` calls it, between starting and saving."""
        settings, (state, reference, start) = self.settings, self.checkpoint
        for batch in scored_batches(self._sample, self.scorer, start, lambda: self.total_steps, settings, self.clock):
            advantages, figures = np.zeros(0), Metrics()
            if batch.rollouts:  # Every group may have been dropped.
                advantages = batch.per_token(self.advantage_fn(batch))
                rate = schedule.learning_rate(settings, self.progress.updates, self.total_steps)
                state, figures = self.learner.update(state, batch.rollouts, advantages, self.loss_fn, rate, reference)
            on_step(self._record(batch, state, figures | summarise(batch, advantages)))

    def train(self, on_step: Callable[[Metrics], None] = lambda _: None, warn: Callable[[str], None] = print) -> Ending:
        """Go on from the last checkpoint, if there is one, and end with another.

        `warn` is told of each way of hiding work that the reward pays for, and of a first step that bodes ill.
        An interrupt saves the last whole step, and is then raised again as `Interrupted`.
        """
        with exclusively(self.run.path, "training"):
            try:
                had_finished = self._start(warn)
            except KeyboardInterrupt:
                raise Interrupted("Interrupted before any new step, so there was nothing to save.") from None

            def after_step(metrics: Metrics) -> None:
                for warning in warnings_from(metrics, self.settings) if metrics["step"] == 1 else []:
                    warn(f"Warning: {warning}")
                on_step(metrics)

            try:
                self.loop(after_step)
                ending = self._planned_ending()
            except StopRun as stop:
                ending = Ending("fault", str(stop), self.progress.step)
            except KeyboardInterrupt:
                step = self.progress.step
                message = f"Interrupted. Saved step {step} of {self.total_steps}: run this again to go on."
                ending = Ending("interrupted", message, step)
            self._save()
            note_state(self.run, advantage_fn=self.advantage_fn, loss_fn=self.loss_fn)
            self.run.note(ending=asdict(ending))
            self.run.back_up()
        if ending.reason == "interrupted":
            raise Interrupted(ending.message)
        if had_finished:
            advice = "For another run, choose a new folder (run_dir, or --out)."
            return replace(ending, message=f"Nothing new was trained: this run had its {ending.steps} steps. {advice}")
        return ending

    @property
    def state(self) -> State:
        return self.checkpoint.state

    @property
    def progress(self) -> Progress:
        return self.checkpoint.progress

    @property
    def total_steps(self) -> int:
        return self.progress.planned_steps or schedule.wanted_steps(self.settings, len(self.prompts))

    def _sample(self, step: int) -> list[Rollout]:
        return roll_out(self.policy, self.state.adapters, self.prompts, step, self.settings)

    def _start(self, warn: Callable[[str], None]) -> bool:
        """Restore the last checkpoint or make the first, and try all that could end the run. True if it is over."""
        run, settings, network = self.run, self.settings, self.policy.network
        self.clock.keep_back(settings, 1.0)
        run.pin("model", fingerprint(self.policy.folder))
        pin_functions(run, advantage_fn=self.advantage_fn, loss_fn=self.loss_fn)
        if resumed := bool(run.saved_steps):
            self.checkpoint = checkpoints.restore(run, network, self.learner.shapes)
        else:
            self.checkpoint = Checkpoint(self.learner.start(fresh_adapters(network, settings.seed)), None, Progress())
        if has_steps := self.progress.step < self.total_steps:
            run.note(ending=None)
            preflight.check_reward(run, self.scorer, self.prompts, warn)
            preflight.check_disk(run, self.policy, self.total_steps)
        if settings.warm_start_steps and not resumed:
            # The KL term then holds the policy to the warm-started model, not to the base.
            warmed = warm_start(self.policy, settings, self.state.adapters, self.prompts, self.clock)
            self.checkpoint = Checkpoint(self.learner.start(warmed), warmed, self.progress)
        if has_steps:
            preflight.rehearse_step(self.learner, self.checkpoint)
        self._save()  # So that a disk that cannot take a checkpoint is found out now.
        return resumed and not has_steps

    def _record(self, batch: StreamedBatch, state: State, metrics: Metrics) -> Metrics:
        """Log a step, make it the latest, and save it if a checkpoint is due. Returns its line of metrics.jsonl."""
        metrics = metrics | batch.seconds(self.clock.now())
        planned = self.progress.planned_steps or self._fit_schedule(batch.step, metrics["seconds"])
        metrics |= {"step": batch.step, "total_steps": planned or self.total_steps}
        health = self.scorer.health()
        metrics |= {"reward_version": batch.results[0].version, "reward_error": health.error}
        metrics |= {"check_failure": health.check_failure} if health.check_failure else {}
        if judge := self.scorer.judge:
            metrics |= {"dollars": judge.cache.spent, "judge_model_version": judge.usage.model_version}
        updates, log_sizes = self.progress.updates + (state is not self.state), self.run.record(batch.logged(), metrics)
        progress = Progress(batch.step, updates, planned, batch.ahead, log_sizes)
        self.checkpoint = Checkpoint(state, self.checkpoint.reference, progress)
        if batch.step % self.settings.checkpoint_every == 0:
            self._save()
        return metrics

    def _fit_schedule(self, step: int, seconds: float) -> int | None:
        """The run's length, once a few steps have been timed. If steps slow down later, it stops early."""
        self._step_seconds.append(seconds)
        if len(self._step_seconds) < schedule.TIMED_STEPS:
            return None
        left, judge = self.clock.left(), self.scorer.judge
        steps, limit = schedule.fit(
            self.settings, step, self.total_steps, left, self._step_seconds, judge, self._heldout
        )
        self.run.note(schedule={"steps": steps, "limited_by": limit})
        return steps

    def _planned_ending(self) -> Ending:
        step, total = self.progress.step, self.total_steps
        if step < total:
            return Ending("time", f"Stopped at step {step} of {total} to end in time. The same command goes on.", step)
        idle = " None of them gave any signal, so GRPO changed nothing." * (step > 0 and not self.progress.updates)
        return Ending("finished", f"Finished {step} steps.{idle}", step)

    def _save(self) -> None:
        checkpoints.save(self.run, self.policy.network, self.checkpoint)
