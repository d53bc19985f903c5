"""The training loop: sample, score, credit, update.

It departs from the textbook in one way. With a slow scorer, the next batch is sampled while this one
is scored, so a batch may be one update off-policy. The loss's importance weight corrects for that.
Starting, resuming, saving and validating are in `session`.
"""

import statistics
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from support import grpo
from support.errors import StopRun
from support.model.loading import Policy
from support.model.network import Arrays
from support.model.sampling import sample
from support.records import Group, Prompt, Result, Rollout
from support.reward.scoring import Scorer
from support.run.checkpoints import State
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import Settings
from support.training.batches import (
    Metrics,
    StreamedBatch,
    outage_in,
    prompts_at,
    summarise,
    through_outage,
    training_plan,
)
from support.training.learner import Learner
from support.training.preflight import check_built_for
from support.training.prompts import ensure_criteria, ensure_prompts
from support.training.schedule import Ending
from support.training.session import Session

RECENT_STEPS = 5
DROP_WINDOW_GROUPS = 64
MAX_DROPPED_SHARE = 0.5


class Trainer:
    """GRPO on one run, with the reader's own advantages or loss if they are given."""

    session: Session
    """That of the latest call of `train`."""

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
        check_built_for(run, policy, scorer)
        self.run, self.settings = run, run.settings
        self.policy, self.scorer, self.clock = policy, scorer, clock
        self.advantage_fn, self.loss_fn = advantage_fn, loss_fn
        self.learner = Learner(policy, self.settings)
        ensure_criteria(run)
        self.prompts, _ = ensure_prompts(run)

    def train(self, on_step: Callable[[Metrics], None] = lambda _: None, warn: Callable[[str], None] = print) -> Ending:
        """Go on from the last whole checkpoint, if there is one, and end with another.

        `warn` is told of each validation, and of whatever goes wrong without ending the run.
        An interrupt or SIGTERM saves the last whole step, and is then raised again as `Interrupted`.
        """
        self.session = Session(self.run, self.learner, self.scorer, self.clock, warn)
        return self.session.train(self.loop, on_step, advantage_fn=self.advantage_fn, loss_fn=self.loss_fn)

    def loop(self, on_step: Callable[[Metrics], None]) -> None:
        """Take steps until the last one, or the time limit. `train` calls it, between starting and saving."""
        session = self.session
        state, reference, _ = session.checkpoint
        for batch in self._scored_batches():
            advantages, metrics = np.zeros(0), Metrics()
            if batch.rollouts:  # Every group may have been dropped.
                advantages = batch.per_token(self.advantage_fn(batch))
                rate = session.learning_rate()
                state, metrics = self.learner.update(state, batch.rollouts, advantages, self.loss_fn, rate, reference)
            metrics |= summarise(batch, advantages)
            on_step(session.record(batch, state, metrics))

    @property
    def state(self) -> State:
        """The adapters and the optimiser's state, as of the last whole step."""
        return self.session.checkpoint.state

    def _sample(self, step: int) -> list[Rollout]:
        return roll_out(self.policy, self.state.adapters, self.prompts, step, self.settings)

    def _scored_batches(self) -> Iterator[StreamedBatch]:
        """One batch for each step, until the last step or until another would pass the clock's deadline.

        In an outage the same batch is scored again until it can be. Raises StopRun if too many groups are dropped.
        """
        session, settings, clock = self.session, self.settings, self.clock
        durations = deque[float](maxlen=RECENT_STEPS)
        drops = deque[str | None](maxlen=DROP_WINDOW_GROUPS)
        # A thread for each pending batch, so that one slow verdict does not hold up the next batch's.
        background = ThreadPoolExecutor(1 + settings.overlaps)

        def submit(rollouts: list[Rollout]) -> tuple[list[Rollout], Future[list[Result]]]:
            return rollouts, background.submit(self.scorer.score, [rollout.group for rollout in rollouts])

        step = session.progress.step
        pending = deque(map(submit, session.progress.pending))
        try:
            while step < session.total_steps and clock.left() > statistics.median(durations or [0]):
                began = clock.now()
                while len(pending) <= settings.overlaps and step + len(pending) < session.total_steps:
                    pending.append(submit(self._sample(step + len(pending))))
                sampled = clock.now()

                rollouts, scoring = pending.popleft()
                groups = [rollout.group for rollout in rollouts]
                results, waited = through_outage(scoring.result(), groups, self.scorer, clock, session.say)
                if clock.left() <= 0 or outage_in(results):
                    break
                if waited:  # The next batch will have met the outage too.
                    pending = deque(submit(later) for later, _ in pending)

                step += 1
                yield StreamedBatch(
                    **vars(scored_only(rollouts, results, settings)),
                    step=step,
                    sampled=rollouts,
                    results=results,
                    ahead=[later for later, _ in pending],
                    times=(began, sampled, clock.now()),
                    outage_seconds=waited,
                )
                durations.append(clock.now() - began - waited)
                drops.extend(result.dropped for result in results)
                _check_drops(drops, session.total_steps * settings.prompts_per_step)
            background.shutdown()
        finally:
            background.shutdown(wait=False, cancel_futures=True)  # An interrupt does not wait for the judge.


def roll_out(policy: Policy, adapters: Arrays, prompts: list[Prompt], step: int, settings: Settings) -> list[Rollout]:
    """A 0-based step's rollouts. The random key comes from the seed and the step; Tunix would use one key for all."""
    batch = prompts_at(prompts, step, settings.prompts_per_step, settings.seed)
    tokens = [policy.chat.ask(prompt) for prompt in batch]
    plan = training_plan(policy, settings)
    groups = sample(policy, adapters, tokens, plan, settings.temperature, (settings.seed, step))

    rollouts = []
    for prompt, prompt_tokens, samples in zip(batch, tokens, groups, strict=True):
        distinct = {tuple(each.tokens): each for each in samples}  # Equal samples are decoded once.
        decoded = {key: policy.chat.read(each) for key, each in distinct.items()}
        completions, spans = zip(*(decoded[tuple(each.tokens)] for each in samples), strict=True)
        rollouts.append(Rollout(Group.of(prompt, list(completions)), prompt_tokens, samples, list(spans)))
    return rollouts


def scored_only(rollouts: Sequence[Rollout], results: Sequence[Result], settings: Settings) -> grpo.Batch:
    """The groups that were scored. A dropped one is left out whole; Tunix would score it 0, and learn from that."""
    kept = [index for index, result in enumerate(results) if not result.dropped]
    return grpo.Batch([rollouts[index] for index in kept], [results[index].scores for index in kept], settings)


def _check_drops(drops: Sequence[str | None], groups_in_run: int) -> None:
    reasons = [reason for reason in drops if reason]
    if len(reasons) > MAX_DROPPED_SHARE * min(DROP_WINDOW_GROUPS, groups_in_run):
        raise StopRun(
            f"{len(reasons)} of the last {len(drops)} groups could not be scored ({reasons[-1]}): "
            "put that right and run the same command to go on."
        )
