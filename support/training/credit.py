"""From a group's scores to an advantage for each token. docs/method.md has the table that this follows."""

import itertools
from collections.abc import Sequence

import numpy as np

from support.records import Score, Span, Step
from support.settings import TrainingSettings
from support.steps import read_layout

DISQUALIFIED = -2


def outcome_advantages(rewards: Sequence[float], settings: TrainingSettings) -> np.ndarray:
    # Dividing by the spread would turn a judge's noise into full-size advantages.
    if np.ptp(rewards) < settings.noise_floor or not np.ptp(rewards):
        return np.zeros(len(rewards))
    centred = np.asarray(rewards) - np.mean(rewards)
    return centred if settings.algorithm == "dr_grpo" else centred / (np.std(rewards, ddof=1) + 1e-6)


def merge_into_thoughts(steps: Sequence[Step]) -> list[Step]:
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


def token_advantages(
    texts: Sequence[str], spans: Sequence[Sequence[Span]], scores: Sequence[Score], settings: TrainingSettings
) -> list[np.ndarray]:
    """For each completion of a group, one advantage a token. `spans` are the tokens' places in `texts`."""
    outcomes = outcome_advantages([score.reward for score in scores], settings)
    accuracy = np.mean([bool(score.facts.correct) for score in scores])
    penalty = settings.credit_alpha * accuracy if settings.scale_by_accuracy else 1.0
    group = []
    for text, places, score, outcome in zip(texts, spans, scores, outcomes, strict=True):
        advantages = np.full(len(places), outcome)
        if settings.credit == "thought" and _takes_thought_credit(score):
            thoughts = merge_into_thoughts(score.steps) if settings.merge_thoughts else score.steps
            _credit_thoughts(advantages, text, places, thoughts, bool(score.facts.correct), penalty)
        group.append(advantages)
    return group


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
