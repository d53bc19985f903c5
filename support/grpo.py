"""GRPO (group relative policy optimisation) as pure functions: advantages, credit, token weights and the loss.

It departs from the textbook in one way. Each batch is learnt from once, so PPO's ratio would always
be 1 and its clip would never act. In their place stands an importance weight, which corrects for a
sampler that is one update behind or rounds differently. docs/method.md has the reasons.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tunix.rl.common import compute_kl_divergence

from support.errors import StopRun
from support.facts.layout import Layout, read_layout
from support.records import DISQUALIFIED, TAGS, Rollout, Score, Span, Step
from support.sections import TrainingSettings

OVERRUN = 0.2
"""The share of `max_new_tokens`, at its end, that takes the blame for a cut-off."""


@dataclass(frozen=True)
class Batch:
    """A step's groups with their scores: what an `advantage_fn` is given. A dropped group is not among them."""

    rollouts: Sequence[Rollout]
    scores: Sequence[Sequence[Score]]
    settings: TrainingSettings

    @property
    def rewards(self) -> np.ndarray:
        """[groups, completions]"""
        return np.array([[score.reward for score in group] for group in self.scores], float)

    @property
    def correct(self) -> np.ndarray:
        """[groups, completions]: 1 or 0, and NaN for a prompt without a gold answer."""
        return np.array([[score.facts.correct for score in group] for group in self.scores], float)

    @property
    def mask(self) -> np.ndarray:
        """[groups, completions, max_new_tokens]: true for a completion's own tokens, false for padding."""
        lengths = np.array([[len(sample.tokens) for sample in rollout.samples] for rollout in self.rollouts])
        return np.arange(self.settings.max_new_tokens) < lengths[..., None]

    def per_token(self, advantages: Any) -> np.ndarray:
        """What an `advantage_fn` returned, as [all completions, max_new_tokens]. Raises StopRun if it cannot be."""
        values, mask = np.asarray(advantages, float), self.mask
        if values.shape not in (mask.shape[:2], mask.shape):
            raise StopRun(
                f"advantage_fn must return an array of shape {mask.shape[:2]}, a value a completion, "
                f"or {mask.shape}, a value a token. It returned one of shape {values.shape}."
            )
        values = np.where(mask, np.atleast_3d(values), 0)
        if not np.isfinite(values).all():
            raise StopRun(
                "advantage_fn returned NaN or infinity. Does it divide by 0 when a group's rewards are equal?"
            )
        return values.reshape(-1, mask.shape[-1])


class Tokens(NamedTuple):
    """What a `loss_fn` is given beside the policy's log-probabilities.

    Every field is [all completions of the step, max_new_tokens], group after group, and 0 for padding.
    """

    mask: Any
    weights: Any
    """Each token's share of the loss, as `settings.algorithm` has it."""
    advantages: Any
    sampled_logprobs: Any
    reference_logprobs: Any
    """None if `beta` is 0, since the reference model is then not run."""


AdvantageFn = Callable[[Batch], Any]
LossFn = Callable[[jax.Array, Tokens, TrainingSettings], Any]
"""Returns the step's loss, alone or with a dictionary of figures to log: scalars, or arrays shaped like the tokens."""


def padded(rows: Sequence[Any], width: int) -> np.ndarray:
    """[len(rows), width]: rows of any length, filled up with zeros."""
    return np.array([np.pad(np.asarray(row, float), (0, width - len(row))) for row in rows])


def grpo_advantages(batch: Batch) -> np.ndarray:
    """[groups, completions, max_new_tokens]: the default `advantage_fn`."""
    groups = []
    for rollout, scores in zip(batch.rollouts, batch.scores, strict=True):
        texts, tags = [each.text for each in rollout.group.completions], rollout.group.completions[0].tags
        groups.append(token_advantages(texts, rollout.spans, scores, batch.settings, tags or TAGS))
    return np.array([padded(group, batch.settings.max_new_tokens) for group in groups])


def group_accuracy(scores: Sequence[Score]) -> float | None:
    """The share of a group that is correct, or None for a prompt without a gold answer."""
    correct = [score.facts.correct for score in scores]
    return None if None in correct else correct.count(True) / len(correct)


def outcome_advantages(rewards: Sequence[float], accuracy: float | None, settings: TrainingSettings) -> np.ndarray:
    """Each completion's reward minus its group's mean, scaled as `settings.algorithm` says.

    `grpo` divides by the rewards' standard deviation, and `dr_grpo` by nothing. `max_rl` divides by
    the group's accuracy, if any answer is right, so that a rare success on a hard prompt weighs most;
    without a gold answer it divides as `grpo` does. All are 0 where the rewards span less than `noise_floor`.
    """
    values = np.asarray(rewards, float)
    if np.ptp(values) < settings.noise_floor or not np.ptp(values):
        return np.zeros(len(values))
    spread = values.std(ddof=1) + 1e-6
    scales = {"grpo": spread, "dr_grpo": 1, "max_rl": spread if accuracy is None else accuracy or 1}
    return (values - values.mean()) / scales[settings.algorithm]


def token_advantages(
    texts: Sequence[str],
    spans: Sequence[Sequence[Span]],
    scores: Sequence[Score],
    settings: TrainingSettings,
    tags: tuple[str, ...] = TAGS,
) -> list[np.ndarray]:
    """For each completion of a group, one advantage a token. `spans` are the tokens' places in `texts`."""
    if settings.credit == "step" and _takes_step_credit(scores):
        return _credit_steps(spans, scores, settings)
    accuracy = group_accuracy(scores)
    outcomes = outcome_advantages(rewards_had_they_finished(scores), accuracy, settings)
    overruns = outcome_advantages([score.reward for score in scores], accuracy, settings)
    penalty = settings.credit_alpha * (accuracy or 0) if settings.scale_by_accuracy else 1.0
    group = []
    for text, places, score, outcome, overrun in zip(texts, spans, scores, outcomes, overruns, strict=True):
        advantages = np.full(len(places), outcome)
        if _ran_out_of_room(score):
            advantages[int((1 - OVERRUN) * len(places)) :] = overrun
        elif settings.credit == "thought" and _is_whole(score):
            thoughts = merge_into_thoughts(score.steps) if settings.merge_thoughts else score.steps
            _credit_thoughts(advantages, read_layout(text, tags), places, thoughts, bool(score.facts.correct), penalty)
        elif settings.credit == "step" and outcome < 0 and _only_slipped(score):
            advantages *= moves_of(places, score.steps) <= score.first_error  # What follows a slip is not to blame.
        group.append(advantages)
    return group


def rewards_had_they_finished(scores: Sequence[Score]) -> list[float]:
    """The rewards, where a cut-off has the mean of the finished failures that came nearest to it without passing it.

    With its own reward on every token, the attempts that get furthest would lose most, and the model would learn
    to stop early. Only its overrun keeps that reward, which teaches the model to finish.
    """
    failures = [each for each in scores if not each.facts.correct and each.reward != DISQUALIFIED]

    def stand_in(progress: float) -> float:
        behind = [each for each in failures if (each.facts.progress or 0) <= progress]
        furthest = max((each.facts.progress or 0 for each in behind), default=0)
        return float(np.mean([each.reward for each in behind if (each.facts.progress or 0) == furthest] or [-1]))

    return [stand_in(each.facts.progress or 0) if _ran_out_of_room(each) else each.reward for each in scores]


def _ran_out_of_room(score: Score) -> bool:
    """Whether being cut off is all that disqualified it."""
    facts = score.facts
    return score.reward == DISQUALIFIED and facts.truncated and not (facts.loop or facts.addresses_grader)


def step_advantages(first_errors: Sequence[int | None], moves: int) -> np.ndarray:
    """[completions, moves]: step credit. At each move, it compares the completions that came that far without error.

    A good move gets (1 - rate) / rate, where `rate` is the share of them whose move was good. A first error
    gets -1, unless none was good. What follows it gets 0. One that has finished without error stays good.
    """
    errors = np.array([moves if error is None else error for error in first_errors])[:, None]
    good, wrong = np.arange(moves) < errors, np.arange(moves) == errors
    odds = wrong.sum(axis=0) / np.maximum(good.sum(axis=0), 1)
    return (good * odds - wrong) * good.any(axis=0)


def moves_of(places: Sequence[Span], steps: Sequence[Step]) -> np.ndarray:
    """The move that each token belongs to. A line break is the choice to go on, so it opens the next move."""
    return np.searchsorted([step.end for step in steps], [start for start, _ in places], side="right")


def _takes_step_credit(scores: Sequence[Score]) -> bool:
    """Whether every step was checked, and the reward agrees that work without an error is best."""
    flawless = [score.reward for score in scores if score.first_error is None]
    flawed = [score.reward for score in scores if score.first_error is not None]
    is_checked = all(score.steps_checked and not score.facts.addresses_grader for score in scores)
    return is_checked and min(flawless, default=np.inf) >= max(flawed, default=-np.inf)


def _only_slipped(score: Score) -> bool:
    """Whether its first error is false arithmetic, and nothing else is held against it."""
    return score.first_error in score.facts.false_steps and _is_whole(score) and not score.penalties


def _credit_steps(
    spans: Sequence[Sequence[Span]], scores: Sequence[Score], settings: TrainingSettings
) -> list[np.ndarray]:
    """Step credit by token, and two terms beside it.

    The user's penalties act on all. The reward ranks the flawless or, with a judge, all the right answers.
    """
    by_move = step_advantages([score.first_error for score in scores], max(len(each.steps) for each in scores) + 1)
    penalties = np.array([sum(score.penalties.values()) for score in scores])
    ranks = outcome_advantages(list(-penalties), 1, settings)
    right = [
        index
        for index, score in enumerate(scores)
        if score.first_error is None or (score.judge_score and score.facts.correct)
    ]
    if right:
        ranks[right] += outcome_advantages([scores[i].reward + penalties[i] for i in right], 1, settings)
    rows = zip(by_move, spans, scores, ranks, strict=True)
    return [own[moves_of(places, score.steps)] + rank for own, places, score, rank in rows]


def merge_into_thoughts(steps: Sequence[Step]) -> list[Step]:
    """Join neighbouring steps that have the same label."""
    runs = (list(run) for _, run in itertools.groupby(steps, lambda step: step.label))
    return [Step(start=run[0].start, end=run[-1].end, label=run[0].label) for run in runs]


def thought_advantages(thoughts: Sequence[Step], ending: float, penalty: float) -> np.ndarray:
    """The sum of the rewards from each thought on, where `ending` is the answer's own.

    When labels alternate, as they do after merging, the rewards cancel in pairs and leave the
    paper's two propositions. For that, a last thought that runs on into the answer gets none.
    """
    worth = {"sound": penalty, "flawed": -penalty, "carried": ending, "uncertain": -ending}
    rewards = np.array([worth[thought.label] for thought in thoughts], float)
    if thoughts[-1].label in ("sound", "carried"):
        rewards[-1] = 0
    return ending + np.cumsum(rewards[::-1])[::-1]


def _is_whole(score: Score) -> bool:
    """Whether it has a gold answer and is not broken. Credit for its parts would erase the penalty of a broken one."""
    facts = score.facts
    broken = facts.truncated or facts.loop or facts.addresses_grader or score.reward == DISQUALIFIED
    return facts.well_formed and facts.correct is not None and not broken


def _credit_thoughts(
    advantages: np.ndarray,
    layout: Layout,
    places: Sequence[Span],
    thoughts: Sequence[Step],
    correct: bool,
    penalty: float,
) -> None:
    starts, ends = np.array(places).T
    ending = advantages[0] if correct else min(advantages[0], 0)
    # Only tokens wholly inside a block change, so the tags and the stop token keep the outcome's advantage.
    in_answer, in_reasoning = (
        (starts >= start) & (ends <= end) for start, end in (layout.answer_spans[0], layout.reasoning)
    )
    advantages[in_answer] = ending
    if thoughts:
        # A token belongs where its last character does: " So" opens a thought, and a line break closes one.
        owner = np.searchsorted([thought.start for thought in thoughts], ends - 1, side="right") - 1
        advantages[in_reasoning] = thought_advantages(thoughts, ending, penalty)[np.maximum(owner, 0)][in_reasoning]


def token_weights(lengths: Sequence[int], settings: TrainingSettings) -> np.ndarray:
    """[completions, max_new_tokens]: each token's share of a step's loss, and 0 past a completion's end.

    `grpo` averages over each completion's own tokens, which makes a long mistake cheaper by the token
    than a short one. The others divide by the fixed cap. Tunix's Dr. GRPO divides by the padded width.
    """
    counts = np.asarray(lengths)[:, None]
    divisors = counts if settings.algorithm == "grpo" else settings.max_new_tokens
    return (np.arange(settings.max_new_tokens) < counts) / (divisors * len(counts))


def kl_divergence(logprobs: jax.Array, reference_logprobs: jax.Array) -> jax.Array:
    """For each token, an estimate of the policy's KL divergence from the reference: e^d - d - 1, for d = their gap."""
    # The gradient of Tunix's default estimator does not depend on the reference model at all.
    return compute_kl_divergence(logprobs, reference_logprobs, "low_var_kl")


def grpo_loss(logprobs: jax.Array, tokens: Tokens, settings: TrainingSettings) -> tuple[jax.Array, dict[str, Any]]:
    """The loss, and which tokens were clipped: the default `loss_fn`. It serves batches on time and late.

    The ratio of the policy's probability to the sampler's is cut off at 1 + `clip`. Unlike PPO's
    clip, that caps a token's weight and never removes its gradient.
    """
    ratio = jnp.exp(jax.lax.stop_gradient(logprobs) - tokens.sampled_logprobs)
    # Its value is 1, and its gradient that of the log-probability.
    likelihood = jnp.exp(logprobs - jax.lax.stop_gradient(logprobs))
    losses = -jnp.minimum(ratio, 1 + settings.clip) * tokens.advantages * likelihood
    if settings.beta:
        losses += settings.beta * kl_divergence(logprobs, tokens.reference_logprobs)
    return jnp.sum(tokens.weights * losses), {"clipped": ratio > 1 + settings.clip}


def tokens_of(rollouts: Sequence[Rollout], advantages: np.ndarray, settings: TrainingSettings) -> Tokens:
    """The loss's inputs for these groups. Until the reference model has been run, the sampler stands in for it."""
    samples = [sample for rollout in rollouts for sample in rollout.samples]
    weights = token_weights([len(sample.tokens) for sample in samples], settings)
    sampled = padded([sample.logprobs for sample in samples], settings.max_new_tokens)
    *fields, sampled = (np.asarray(each, np.float32) for each in (weights > 0, weights, advantages, sampled))
    return Tokens(*fields, sampled, sampled.copy() if settings.beta else None)  # type: ignore[call-arg]
