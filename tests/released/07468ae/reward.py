"""The reward's rules. Save an edit during a run, and it scores the next batch.

An edit is first tried on a few probe groups. If it fails there, the last good version stays in
force and the run says why. The numbers are in config.yaml.
"""

from collections.abc import Callable
from typing import Any

from support.judge.request import Rating
from support.records import Facts, Prompt, Tiers

Config = dict[str, Any]

# Rules of your own. Each takes the prompt, the completion's text and its facts, and returns how much
# to take off the reward. For example: lambda prompt, text, facts: 0.3 if "obviously" in text else 0
PENALTIES: list[Callable[[Prompt, str, Facts], float]] = []


def weighted(marks: dict[str, float], weights: dict[str, float]) -> float:
    """The judge's marks, from 1 to 5, as one number from -1 to 1."""
    return round((sum(marks[name] * weights[name] for name in marks) / sum(weights.values()) - 3) / 2, 9)


def reasoning_tier(facts: Facts, rating: Rating | None, config: Config) -> float:
    # True sums that reach a wrong answer are the wrong sums. Paying for them teaches a model to always add.
    work = "unchecked" if facts.work == "sound" and facts.correct is False else facts.work
    tier = measured = config["work"][work]
    if rating:
        share = config["judge_share"]
        tier = share * weighted(rating.reasoning, config["reasoning_criteria"]) + (1 - share) * measured
    # Neither the judge's praise nor work outside its block makes up for a measured fault.
    return min(tier, 0) if measured < 0 or not facts.well_formed else tier


def correctness_tier(facts: Facts, rating: Rating | None, config: Config) -> float:
    if facts.correct is not None:
        return 1 if facts.correct else -1
    # Only a completion that addresses the grader has no rating here: the judge is never shown one.
    return weighted(rating.answer, config["answer_criteria"]) if rating and facts.has_answer else -1


def conciseness_tier(facts: Facts, config: Config) -> float:
    band = config["words"]
    # Always falling a little, so that padding never ties with the text that it pads.
    if facts.words <= band["focused"]:
        tier = 1 - 0.2 * facts.words / band["focused"]
    else:
        tier = -1 + 1.8 * 0.5 ** ((facts.words - band["focused"]) / band["halving"])
    # Work shown to be sound is long enough, however short.
    written = 0 if facts.work == "empty" else facts.reasoning_words
    if facts.work == "sound" or written >= band["minimum"]:
        return tier
    return -1 + (tier + 1) * written / band["minimum"]


def score(prompt: Prompt, text: str, facts: Facts, rating: Rating | None, config: Config) -> tuple[float, Tiers]:
    """A reward from -2 to 1, and the tiers behind it."""
    reasoning = reasoning_tier(facts, rating, config)
    shows_work = config["work"][facts.work] >= 0 and reasoning >= config["format_needs_reasoning"]
    tiers = Tiers(
        format=0.5 if facts.well_formed and facts.has_answer and shows_work else 0,
        reasoning=reasoning,
        correctness=correctness_tier(facts, rating, config),
        conciseness=conciseness_tier(facts, config),
    )
    if facts.stray_tags:
        # Which block is meant would be a guess, and any guess could be steered.
        tiers = Tiers(format=0, reasoning=-1, correctness=-1, conciseness=-1)

    weights = config["weights"]["open_ended" if facts.correct is None else "verifiable"]
    best = 0.5 * weights["format"] + weights["reasoning"] + weights["correctness"] + weights["conciseness"]
    total = sum(weights[name] * value for name, value in tiers) / best
    reward = round(max(total - sum(penalty(prompt, text, facts) for penalty in PENALTIES), -1), 9)

    faults = {"truncated": facts.truncated, "addresses_grader": facts.addresses_grader}
    faults["loop"] = facts.loop and not facts.correct
    disqualified = any(faults[name] for name in config["disqualify"])
    return -2 if disqualified else min(reward, 0) if facts.loop else reward, tiers
