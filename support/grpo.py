"""GRPO (group relative policy optimisation) as pure functions: advantages, thought credit, token weights, the loss.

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
from support.settings import TrainingSettings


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
    accuracy = group_accuracy(scores)
    outcomes = outcome_advantages([score.reward for score in scores], accuracy, settings)
    penalty = settings.credit_alpha * (accuracy or 0) if settings.scale_by_accuracy else 1.0
    group = []
    for text, places, score, outcome in zip(texts, spans, scores, outcomes, strict=True):
        advantages = np.full(len(places), outcome)
        if settings.credit == "thought" and _takes_thought_credit(score):
            thoughts = merge_into_thoughts(score.steps) if settings.merge_thoughts else score.steps
            _credit_thoughts(advantages, read_layout(text, tags), places, thoughts, bool(score.facts.correct), penalty)
        group.append(advantages)
    return group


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


def _takes_thought_credit(score: Score) -> bool:
    """Whether it has a gold answer and is whole. Thought credit would erase the penalty of a broken completion."""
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
