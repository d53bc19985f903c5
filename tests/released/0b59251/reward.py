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

# For a task that a key cannot settle, define check(prompt, answer) here. It is given the answer's text,
# and the row's other columns in prompt.extra. It returns True or False, or None to leave it to the key.


def weighted(marks: dict[str, float], weights: dict[str, float]) -> float:
    """The judge's marks, from 1 to 5, as one number from -1 to 1."""
    return round((sum(marks[name] * weights[name] for name in marks) / sum(weights.values()) - 3) / 2, 9)


def measured_work(facts: Facts, config: Config) -> float:
    """The reasoning tier as the facts see it. It pays for what the work reaches, and never looks at its slips."""
    work = config["reasoning"]
    if not facts.attempted:
        return work["no_attempt"]
    if not facts.answered:
        return work["no_answer"]
    if facts.correct and facts.derived and facts.well_formed:
        return work["derived"]
    least, most = work["wrong" if facts.correct is False else "unproven"]
    return least + (most - least) * (facts.progress or 0)


def reasoning_tier(facts: Facts, marks: float | None, config: Config) -> float:
    measured, share = measured_work(facts, config), config["judge_share"]
    tier = measured if marks is None else share * marks + (1 - share) * measured
    # The judge's praise does not make up for having attempted nothing.
    return tier if facts.attempted else min(tier, 0)


def correctness_tier(facts: Facts, rating: Rating | None, config: Config) -> float:
    if facts.correct is not None:
        return 1 if facts.correct and facts.answered else -1
    # Only a completion that addresses the grader has no rating here: the judge is never shown one.
    return weighted(rating.answer, config["answer_criteria"]) if rating and facts.answered else -1


def conciseness_tier(facts: Facts, config: Config) -> float:
    """Charges for padding, not for length: a charge for every word would pay for leaving steps out."""
    band = config["words"]
    if band.get("charge_all"):
        return 1 - 2 * facts.words / (facts.words + band["halving"])
    if facts.correct is False or not (facts.attempted and facts.answered):
        return -1
    # Without a key the judge decides, and judges favour length.
    idle = (facts.padding or 0) + (max(facts.words - band["focused"], 0) if facts.correct is None else 0)
    cost = idle / (idle + band["halving"])
    if facts.correct is None:
        return 1 - 2 * cost
    # However padded, work that reaches the answer stays above work that is not shown to.
    return 1 - cost if facts.derived and facts.well_formed else -cost


def score(prompt: Prompt, text: str, facts: Facts, rating: Rating | None, config: Config) -> tuple[float, Tiers]:
    """A reward from -2 to 1, and the tiers behind it."""
    marks = weighted(rating.reasoning, config["reasoning_criteria"]) if rating else None
    shows_work = facts.attempted and facts.answered and (marks is None or marks >= config["format_needs_marks"])
    tiers = Tiers(
        format=0.5 if facts.well_formed and shows_work else 0,
        reasoning=reasoning_tier(facts, marks, config),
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
    faults["loop"] = facts.loop and not (facts.correct and facts.answered)
    disqualified = any(faults[name] for name in config["disqualify"])
    return -2 if disqualified else min(reward, 0) if facts.loop else reward, tiers
