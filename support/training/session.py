"""All that surrounds the steps in one sitting: starting or resuming, logging, validating, saving and signals."""

import contextlib
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

from support.errors import Interrupted, StopRun
from support.model.devices import describe_hardware
from support.model.files import fingerprint
from support.reward.scoring import Scorer
from support.run import checkpoints
from support.run.checkpoints import Checkpoint, Progress, State
from support.run.clock import Clock
from support.run.folder import RunFolder, exclusively
from support.run.storage import writing_to
from support.run.trackers import Track, tracking
from support.training import preflight
from support.training.batches import Metrics, StreamedBatch, collapsed, tied_judge, warnings_from
from support.training.learner import Learner
from support.training.schedule import Ending, Schedule, learning_rate
from support.training.validation import Validation, describe

MAX_NON_FINITE = 5
NON_FINITE_WINDOW = 20
PACE_STEPS = 5
"""After these, a run that sizes itself says what it has chosen."""
RESERVE_AFTER_VALIDATION = 0.8
"""The share of `reserve_minutes` that the last validation leaves for evaluation."""

OnStep = Callable[[Metrics], None]
Loop = Callable[[OnStep], None]


class Session:
    """One sitting of a run, from its last checkpoint to another. `say` is told what the user should know."""

    checkpoint: Checkpoint
    """As of the last whole step. It is replaced in one assignment, so an interrupt never finds it half made."""
    schedule: Schedule
    _track: Track

    def __init__(
        self, run: RunFolder, learner: Learner, scorer: Scorer, clock: Clock, say: Callable[[str], None]
    ) -> None:
        self.say = say
        self._run, self._settings = run, run.settings
        self._learner, self._policy = learner, learner.policy
        self._scorer, self._clock = scorer, clock
        self._validation = Validation(run, learner.policy, scorer, clock)
        self._first_step = 0
        self._history: list[Metrics] = []
        self._non_finite = deque[bool](maxlen=NON_FINITE_WINDOW)
        self._backup_problem: str | None = None

    @property
    def progress(self) -> Progress:
        return self.checkpoint.progress

    @property
    def total_steps(self) -> int:
        """The steps that the run will have taken in all, as now planned."""
        return self.schedule.plan.steps

    def learning_rate(self) -> float:
        """That of the next update."""
        settings = self._settings
        if settings.learning_rate_after_warm_start and self._run.warm_start_steps:
            settings = settings.model_copy(update={"learning_rate": settings.learning_rate_after_warm_start})
        return learning_rate(settings, self.progress.updates, self.total_steps)

    def train(self, loop: Loop, on_step: OnStep, **functions: Callable[..., Any]) -> Ending:
        """Start or resume, run `loop`, and save, however it ends. `functions` are those it trains with, by role."""
        run = self._run
        with (
            writing_to(run.path),
            exclusively(run.path, "training"),
            _sigterm_as_interrupt(),
            contextlib.ExitStack() as stack,
        ):
            resumed = bool(run.saved_steps)
            try:
                self._start(resumed, functions)
                self._track = stack.enter_context(tracking(run, self.say))
            except KeyboardInterrupt:
                raise Interrupted("Interrupted before any new step, so there was nothing to save.") from None
            ending = self._take_steps(loop, on_step)
            self._save()
            trained = ending.steps > self._first_step
            sessions_used = run.manifest.get("sessions_used", 0)
            if trained and ending.reason == "time":
                sessions_used += 1
            run.note(ending=asdict(ending), schedule=self.schedule.plan._asdict(), sessions_used=sessions_used)
            if trained:
                run.note(hardware=describe_hardware(self._policy.network.mesh))
            message = " ".join(filter(None, [ending.message, run.back_up()]))

        if ending.reason == "interrupted":
            raise Interrupted(message)
        if resumed and not trained and ending.reason != "fault":
            message = self._nothing_new(ending)
        return replace(ending, message=message)

    def record(self, batch: StreamedBatch, state: State, metrics: Metrics) -> Metrics:
        """Log a step, make it the latest, and save it if a checkpoint is due. Returns its line of metrics.jsonl."""
        metrics = metrics | batch.seconds(self._clock.now())
        metrics["reward_version"] = batch.results[0].version
        metrics |= _scorer_metrics(self._scorer)
        self.schedule.after_step(batch.step, metrics)
        metrics |= {"step": batch.step, "total_steps": self.total_steps}

        log_sizes = self._run.record(batch.logged(), metrics)
        was_updated = state is not self.checkpoint.state
        progress = Progress(batch.step, self.progress.updates + was_updated, batch.ahead, log_sizes)
        self.checkpoint = Checkpoint(state, self.checkpoint.reference, progress)
        if batch.step % self._settings.checkpoint_every == 0:
            self._save()
        return metrics

    def _start(self, resumed: bool, functions: dict[str, Callable[..., Any]]) -> None:
        """Restore the last checkpoint or make the first, and try all that could end the run."""
        run, say = self._run, self.say
        self._clock.keep_back(self._settings, 1.0)
        run.pin("model", fingerprint(self._policy.folder))
        preflight.record_functions(run, say, **functions)
        if resumed:
            self.checkpoint = checkpoints.restore(run, self._policy.network, self._learner.shapes, say)
            self._first_step = self.progress.step
            if not run.manifest.get("ending"):  # That session was killed, and its time is gone too.
                run.note(sessions_used=run.manifest.get("sessions_used", 0) + 1, ending={"reason": "killed"})
        run.write_validations([result for result in run.validations() if result.step <= self._first_step])
        self.schedule = Schedule(run, self._first_step, self._clock, self._scorer.judge)

        has_steps = self._first_step < self.total_steps
        if has_steps:
            preflight.check_services(run, self._scorer, self._clock, say)
            preflight.check_disk(run, self._policy, self.total_steps)
            if self._settings.eval_every and not self._validation.every:
                say("This run has no validation prompts, so its best step is its last.")
        if not resumed:
            self.checkpoint = preflight.first_checkpoint(run, self._learner, self._scorer, self._clock, say)
        if has_steps:
            preflight.rehearse_step(self._learner, self.checkpoint, self._validation)
            run.note(ending=None)
        self._save()  # So that a disk that cannot take a checkpoint is found out now.

    def _take_steps(self, loop: Loop, on_step: OnStep) -> Ending:
        """Run the loop, validating where that is due and at the end."""

        def after_step(metrics: Metrics) -> None:
            self._track(metrics)
            self._warn(metrics)
            if metrics["step"] == self._first_step + PACE_STEPS and self.schedule.most > self.schedule.wanted:
                self.say(self.schedule.describe())
            on_step(metrics)
            self._check_finite(metrics)
            if self._validation.is_due(metrics["step"]):
                self._validate()

        self._history = self._run.metrics()
        try:
            if self._validation.is_due(self.progress.step):
                self._validate()
            loop(after_step)
            self._clock.keep_back(self._settings, RESERVE_AFTER_VALIDATION)
            if self._validation.every and self.progress.step:
                self._validate()
        except StopRun as stop:
            return Ending("fault", str(stop), self.progress.step, self.schedule.wanted)
        except KeyboardInterrupt:
            message = f"Interrupted. Saved step {self.progress.step} of {self.total_steps}: run this again to go on."
            return Ending("interrupted", message, self.progress.step, self.schedule.wanted)
        return self.schedule.ending(self.progress, skipped=sum("non_finite" in row for row in self._history))

    def _warn(self, metrics: Metrics) -> None:
        """Say what is wrong with the run's first batch, and when all answers or all the judge's scores become alike."""
        if metrics["step"] == 1:
            for warning in warnings_from(metrics, self._settings):
                self.say(f"Warning: {warning}")
        is_first = metrics["step"] == self._first_step + 1
        unsaid = [sign for sign in (tied_judge, collapsed) if is_first or not sign(self._history)]
        self._history.append(metrics)
        for warning in filter(None, (sign(self._history) for sign in unsaid)):
            self.say(f"Warning: {warning}")

    def _check_finite(self, metrics: Metrics) -> None:
        """Say if this step was skipped. Raises StopRun if too many recent ones were."""
        recent = self._non_finite
        recent.append("non_finite" in metrics)
        if recent[-1]:
            self.say(f"Step {metrics['step']} was skipped, as its gradient is not finite.")
        if sum(recent) >= MAX_NON_FINITE:
            raise StopRun(
                f"{sum(recent)} of the last {len(recent)} gradients were not finite, and none was applied: "
                "start again with a lower learning_rate, or check your own loss_fn."
            )

    def _validate(self) -> None:
        """Save this step and measure it on the validation prompts, unless that has been done."""
        step = self.progress.step
        if any(result.step == step for result in self._run.validations()):
            return
        if step not in self._run.saved_steps:
            self._save()
        if result := self._validation.measure(step, self.checkpoint.state.adapters, self.say):
            self.schedule.validation_seconds = result.seconds
            self.say(describe(result))
            self._track(result)

    def _save(self) -> None:
        """Store the last whole step, drop the checkpoints that are not kept, and bring the backup up to date."""
        if self.progress.step > self._first_step:
            self._run.note_training(self._first_step)
        checkpoints.save(self._run, self._policy.network, self.checkpoint)
        checkpoints.prune(self._run)
        problem = self._run.back_up()
        if problem and not self._backup_problem:
            self.say(f"{problem} Training goes on, and each checkpoint tries again.")
        self._backup_problem = problem

    def _nothing_new(self, ending: Ending) -> str:
        if ending.reason != "finished":
            return f"Nothing new was trained. {ending.message}"
        setting = "steps" if self._settings.steps else "epochs"
        return (
            f"Nothing new was trained: this run had its {ending.steps} steps. To train it further, raise "
            f"{setting}. For another run, choose a new folder (run_dir, or --out)."
        )


def _scorer_metrics(scorer: Scorer) -> Metrics:
    """The faults of the scorer's rules, and what its judge has cost."""
    health = scorer.health()
    metrics: Metrics = {"reward_error": health.error}
    if health.check_failure:
        metrics["check_failure"] = health.check_failure
    if judge := scorer.judge:
        metrics["dollars"] = judge.cache.spent
        # Over verdicts and not calls, which would count those in flight as free.
        metrics["call_dollars"] = judge.usage.dollars / max(judge.usage.verdicts, 1)
        metrics["judge_model_version"] = judge.usage.model_version
    return metrics


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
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
