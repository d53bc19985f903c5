"""GRPO (group relative policy optimisation) as pure functions: advantages, thought credit, token weights, the loss.

It departs from the textbook in one way. Each batch is learnt from once, so PPO's ratio would always
be 1 and its clip would never act. In their place stands an importance weight, which corrects for a
sampler that is one update behind or rounds differently. docs/method.md has the reasons.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tunix.rl.common import compute_kl_divergence

from support.records import Score, Span, Step
from support.settings import TrainingSettings
from support.steps import read_layout

DISQUALIFIED = -2


def group_accuracy(scores: Sequence[Score]) -> float | None:
    """The share of a group that is correct, or None for a prompt without a key."""
    correct = [score.facts.correct for score in scores]
    return None if None in correct else correct.count(True) / len(correct)


def outcome_advantages(rewards: Sequence[float], accuracy: float | None, settings: TrainingSettings) -> np.ndarray:
    """Each completion's reward minus its group's mean, scaled as `settings.algorithm` says.

    `grpo` divides by the rewards' standard deviation, and `dr_grpo` by nothing. `max_rl` divides by
    the group's accuracy, if any answer is right, so that a rare success on a hard prompt weighs most;
    without a key it divides as `grpo` does. All are 0 where the rewards span less than `noise_floor`.
    """
    values = np.asarray(rewards, float)
    if np.ptp(values) < settings.noise_floor or not np.ptp(values):
        return np.zeros(len(values))
    spread = values.std(ddof=1) + 1e-6
    scales = {"grpo": spread, "dr_grpo": 1, "max_rl": spread if accuracy is None else accuracy or 1}
    return (values - values.mean()) / scales[settings.algorithm]


def token_advantages(
    texts: Sequence[str], spans: Sequence[Sequence[Span]], scores: Sequence[Score], settings: TrainingSettings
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
            _credit_thoughts(advantages, text, places, thoughts, bool(score.facts.correct), penalty)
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
    """A broken completion has no answer to carry thoughts into, and the table would erase its penalty."""
    facts = score.facts
    broken = facts.truncated or facts.loop or facts.addresses_grader or score.reward == DISQUALIFIED
    return facts.well_formed and facts.correct is not None and not broken


def _credit_thoughts(
    advantages: np.ndarray, text: str, places: Sequence[Span], thoughts: Sequence[Step], correct: bool, penalty: float
) -> None:
    starts, ends = np.array(places).T
    ending = advantages[0] if correct else min(advantages[0], 0)
    # Only tokens wholly inside a block change, so the tags and the stop token keep the outcome's advantage.
    layout = read_layout(text)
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


class Tokens(NamedTuple):
    """What the loss needs beside the policy's log-probabilities. Every field is [completions, tokens]."""

    weights: Any
    advantages: Any
    sampled_logprobs: Any
    reference_logprobs: Any


def grpo_loss(logprobs: jax.Array, tokens: Tokens, clip: float, beta: float) -> tuple[jax.Array, dict[str, jax.Array]]:
    """The loss, and figures to log for each token. One loss serves batches on time and late.

    The ratio of the policy's probability to the sampler's is cut off at 1 + `clip`. Unlike PPO's
    clip, that caps a token's weight and never removes its gradient.
    """
    gap = jax.lax.stop_gradient(logprobs) - tokens.sampled_logprobs
    ratio = jnp.exp(gap)
    # Its value is 1, and its gradient that of the log-probability.
    likelihood = jnp.exp(logprobs - jax.lax.stop_gradient(logprobs))
    # The gradient of Tunix's default estimator does not depend on the reference model at all.
    kl = compute_kl_divergence(logprobs, tokens.reference_logprobs, "low_var_kl")
    losses = beta * kl - jnp.minimum(ratio, 1 + clip) * tokens.advantages * likelihood
    return jnp.sum(tokens.weights * losses), {"kl": kl, "clipped": ratio > 1 + clip, "logprob_gap": jnp.abs(gap)}
