"""The training loop: sample, score, credit, update. `Trainer.loop` is all of it; the rest starts and records."""

import contextlib
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from support import grpo
from support.errors import Interrupted, StopRun
from support.model.files import fingerprint
from support.model.loading import Policy
from support.records import Rollout
from support.reward.scoring import Scorer
from support.run import checkpoints
from support.run.checkpoints import Checkpoint, Progress, State
from support.run.clock import Clock
from support.run.folder import RunFolder, exclusively
from support.run.storage import writing_to
from support.run.trackers import Track, tracking
from support.training import preflight
from support.training.batches import StreamedBatch, roll_out, scored_batches, summarise, tied_judge
from support.training.learner import Learner
from support.training.preflight import first_checkpoint, record_functions
from support.training.prompts import ensure_criteria, ensure_prompts
from support.training.schedule import Ending, Schedule, learning_rate, nothing_new, planned_ending
from support.training.trial import warnings_from
from support.training.validation import Validation, describe

Metrics = dict[str, Any]
MAX_NON_FINITE, NON_FINITE_WINDOW = 5, 20
LAST_LOOK_LEAVES = 0.8
"""The share of `reserve_minutes` that the look at the last step leaves for evaluation."""


@contextlib.contextmanager
def _terminating_interrupts() -> Iterator[None]:
    """Have SIGTERM, which hosts and schedulers send, act as Ctrl-C does. A second one must not stop the save."""

    def interrupt(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():  # Only that one can handle a signal.
        yield
        return
    usual = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


class Trainer:
    checkpoint: Checkpoint
    """As of the last whole step. It is replaced in one assignment, so an interrupt never finds it half made."""
    schedule: Schedule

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
        preflight.check_built_for(run, policy, scorer)
        self.run, self.settings, self.policy, self.scorer, self.clock = run, run.settings, policy, scorer, clock
        self.advantage_fn, self.loss_fn = advantage_fn, loss_fn
        self.learner = Learner(policy, self.settings)
        ensure_criteria(run)
        self.prompts, _ = ensure_prompts(run)
        self.validation = Validation(run, policy, scorer, clock)
        self._say: Callable[[str], None] = print
        self._backup_problem: str | None = None

    def loop(self, on_step: Callable[[Metrics], None]) -> None:
        """Take steps until the last one, or the time limit. `train` calls it, between starting and saving."""
        settings, (state, reference, start), plan = self.settings, self.checkpoint, lambda: self.total_steps
        for batch in scored_batches(self._sample, self.scorer, start, plan, settings, self.clock, self._say):
            advantages, figures = np.zeros(0), Metrics()
            if batch.rollouts:  # Every group may have been dropped.
                advantages = batch.per_token(self.advantage_fn(batch))
                rate = learning_rate(settings, self.progress.updates, self.total_steps)
                state, figures = self.learner.update(state, batch.rollouts, advantages, self.loss_fn, rate, reference)
            on_step(self._record(batch, state, figures | summarise(batch, advantages)))

    def train(self, on_step: Callable[[Metrics], None] = lambda _: None, warn: Callable[[str], None] = print) -> Ending:
        """Go on from the last whole checkpoint, if there is one, and end with another.

        `warn` is told of each look at the validation prompts, and of whatever goes wrong without ending the run.
        An interrupt or SIGTERM saves the last whole step, and is then raised again as `Interrupted`.
        """
        run, self._say = self.run, warn
        with writing_to(run.path), exclusively(run.path, "training"), contextlib.ExitStack() as stack:
            stack.enter_context(_terminating_interrupts())
            try:
                resumed = self._start()
                track = stack.enter_context(tracking(run, warn))
            except KeyboardInterrupt:
                raise Interrupted("Interrupted before any new step, so there was nothing to save.") from None
            ending = self._session(on_step, track)
            self._save()
            trained = ending.steps > self._first_step
            used = run.manifest.get("sessions_used", 0) + (trained and ending.reason == "time")
            run.note(ending=asdict(ending), schedule=self.schedule.plan._asdict(), sessions_used=used)
            message = " ".join(filter(None, [ending.message, run.back_up()]))
        if ending.reason == "interrupted":
            raise Interrupted(message)
        idle = resumed and not trained and ending.reason != "fault"
        return replace(ending, message=nothing_new(ending, self.settings) if idle else message)

    @property
    def state(self) -> State:
        return self.checkpoint.state

    @property
    def progress(self) -> Progress:
        return self.checkpoint.progress

    @property
    def total_steps(self) -> int:
        """The steps that the run will have taken in all, as now planned."""
        return self.schedule.plan.steps

    def _sample(self, step: int) -> list[Rollout]:
        return roll_out(self.policy, self.state.adapters, self.prompts, step, self.settings)

    def _start(self) -> bool:
        """Restore the last checkpoint or make the first, and try all that could end the run. True if it resumed."""
        run, say = self.run, self._say
        self.clock.keep_back(self.settings, 1.0)
        run.pin("model", fingerprint(self.policy.folder))
        record_functions(run, say, advantage_fn=self.advantage_fn, loss_fn=self.loss_fn)
        if resumed := bool(run.saved_steps):
            self.checkpoint = checkpoints.restore(run, self.policy.network, self.learner.shapes, say)
        self._first_step = self.progress.step if resumed else 0
        run.write_looks([look for look in run.looks() if look.step <= self._first_step])
        if resumed and not run.manifest.get("ending"):  # That session was killed, and its time is gone too.
            run.note(sessions_used=run.manifest.get("sessions_used", 0) + 1, ending={"reason": "killed"})
        self.schedule = Schedule(run, self._first_step, self.clock, self.scorer.judge)
        if has_steps := self._first_step < self.total_steps:
            preflight.check_services(run, self.scorer, self.prompts, self.clock, say)
            preflight.check_disk(run, self.policy, self.total_steps)
            if self.settings.eval_every and not self.validation.every:
                say("This run has no validation prompts, so it takes no looks, and its best step is its last.")
        if not resumed:
            self.checkpoint = first_checkpoint(run, self.learner, self.clock, say)
        if has_steps:
            preflight.rehearse_step(self.learner, self.checkpoint, self.validation)
            run.note(ending=None)
        self._save()  # So that a disk that cannot take a checkpoint is found out now.
        return resumed

    def _session(self, on_step: Callable[[Metrics], None], track: Track) -> Ending:
        """Run the loop, with a look at the validation prompts where one is due and at the end."""
        non_finite, history = deque[bool](maxlen=NON_FINITE_WINDOW), self.run.metrics()

        def after_step(metrics: Metrics) -> None:
            track(metrics)
            for warning in warnings_from(metrics, self.settings) if metrics["step"] == 1 else []:
                self._say(f"Warning: {warning}")
            was_tied = metrics["step"] > self._first_step + 1 and tied_judge(history)
            history.append(metrics)
            if (tied := tied_judge(history)) and not was_tied:
                self._say(f"Warning: {tied}")
            on_step(metrics)
            non_finite.append("non_finite" in metrics)
            if non_finite[-1]:
                self._say(f"Step {metrics['step']} was skipped, as its gradient is not finite.")
            if sum(non_finite) >= MAX_NON_FINITE:
                raise StopRun(
                    f"{sum(non_finite)} of the last {len(non_finite)} gradients were not finite, and none was applied: "
                    "start again with a lower learning_rate, or check your own loss_fn."
                )
            if self.validation.is_due(metrics["step"]):
                self._look(track)

        try:
            if self.validation.is_due(self.progress.step):
                self._look(track)
            self.loop(after_step)
            self.clock.keep_back(self.settings, LAST_LOOK_LEAVES)
            if self.validation.every and self.progress.step:
                self._look(track)
        except StopRun as stop:
            return Ending("fault", str(stop), self.progress.step, self.schedule.wanted)
        except KeyboardInterrupt:
            step = self.progress.step
            message = f"Interrupted. Saved step {step} of {self.total_steps}: run this again to go on."
            return Ending("interrupted", message, step, self.schedule.wanted)
        skipped = sum("non_finite" in row for row in self.run.metrics())
        return planned_ending(self.settings, self.progress, self.schedule, skipped)

    def _record(self, batch: StreamedBatch, state: State, metrics: Metrics) -> Metrics:
        """Log a step, make it the latest, and save it if a checkpoint is due. Returns its line of metrics.jsonl."""
        metrics, health = metrics | batch.seconds(self.clock.now()), self.scorer.health()
        metrics |= {"reward_version": batch.results[0].version, "reward_error": health.error}
        metrics |= {"check_failure": health.check_failure} if health.check_failure else {}
        if judge := self.scorer.judge:
            # Over verdicts and not calls, which would count those in flight as free.
            metrics |= {
                "dollars": judge.cache.spent,
                "call_dollars": judge.usage.dollars / max(judge.usage.verdicts, 1),
            }
            metrics |= {"judge_model_version": judge.usage.model_version}
        self.schedule.after_step(batch.step, metrics)
        metrics |= {"step": batch.step, "total_steps": self.total_steps}
        updates, log_sizes = self.progress.updates + (state is not self.state), self.run.record(batch.logged(), metrics)
        progress = Progress(batch.step, updates, batch.ahead, log_sizes)
        self.checkpoint = Checkpoint(state, self.checkpoint.reference, progress)
        if batch.step % self.settings.checkpoint_every == 0:
            self._save()
        return metrics

    def _look(self, track: Track) -> None:
        """Save this step and measure it on the validation prompts, unless that has been done."""
        if any(look.step == self.progress.step for look in self.run.looks()):
            return
        if self.progress.step not in self.run.saved_steps:
            self._save()
        if look := self.validation.look(self.progress.step, self.state.adapters, self._say):
            self.schedule.look_seconds = look.seconds
            self._say(describe(look))
            track(look)

    def _save(self) -> None:
        """Store the last whole step, drop the checkpoints that are not kept, and bring the backup up to date."""
        if self.progress.step > self._first_step:
            self.run.note_training(self._first_step)
        checkpoints.save(self.run, self.policy.network, self.checkpoint)
        checkpoints.prune(self.run)
        before, self._backup_problem = self._backup_problem, self.run.back_up()
        if self._backup_problem and not before:
            self._say(f"{self._backup_problem} Training goes on, and each checkpoint tries again.")
