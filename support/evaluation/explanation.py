"""Why a logged completion scored what it did, from the log and the run's stored config.yaml. No rule is run again."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from support.facts.layout import layout_of
from support.records import DISQUALIFIED, Completion, Facts, LoggedGroup, Score
from support.run.folder import RunFolder

FLOOR = -1
VISIBLE = 0.005
"""A smaller difference does not show in two decimals."""
_FAULTS = {"truncated": "cut off", "addresses_grader": "addresses the grader", "loop": "loops"}
_WORK = {
    "sound": "sound work",
    "unchecked": "work that code could not check",
    "invented": "work from invented numbers",
    "copied": "copied work",
    "empty": "no work",
    "false": "false work",
}


@dataclass(frozen=True)
class Term:
    """One reason for a reward, and what it added. None where the log cannot say how much."""

    reason: str
    amount: float | None


def pieces(completion: Completion, facts: Facts | None) -> list[str]:
    """The text, cut so that every second piece is a false step. Unlike offsets, pieces mean the same in JavaScript."""
    text = completion.text
    if not (facts and facts.false_steps):
        return [text]
    spans = [span for index, span in enumerate(layout_of(completion).steps) if index in facts.false_steps]
    cuts = [0, *(place for span in spans for place in span), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(cuts)]


def remarks(facts: Facts) -> list[tuple[str, str]]:
    """The facts in a few words each, with whether they are `good`, `bad` or `plain`."""
    said = []
    if facts.correct is not None:
        wrong = ("answer could not be checked", "plain") if facts.unsure else ("wrong", "bad")
        said.append(("right", "good") if facts.correct else wrong)
    if facts.correct is not None or facts.work != "unchecked":
        said.append((_WORK[facts.work], {"sound": "good", "unchecked": "plain"}.get(facts.work, "bad")))
    faults = {words: getattr(facts, name) for name, words in _FAULTS.items()} | {
        "stray tags": facts.stray_tags,
        "not well formed": not (facts.well_formed or facts.stray_tags or facts.truncated),
        "the judge could not read it": facts.unreadable,
    }
    return said + [(words, "bad") for words, found in faults.items() if found]


class Explainer:
    def __init__(self, run: RunFolder) -> None:
        manifest = run.manifest
        self._profile = manifest["settings"].get("reward_profile", "")
        self._earlier = sorted(manifest.get("earlier_settings", []), key=lambda each: each["until_step"])
        self._configs: dict[str, Any] = {
            file.parent.name: yaml.safe_load(file.read_bytes()) for file in run.reward_versions.glob("*/config.yaml")
        }

    def terms(self, group: LoggedGroup) -> list[list[Term]]:
        """For each score, what its tiers come to, then each penalty, then whatever accounts for the rest."""
        return [_terms(score, self._weighted(group, score), group.scores) for score in group.scores]

    def _weighted(self, group: LoggedGroup, score: Score) -> float | None:
        """The tiers as the shipped rules weigh them. None if this version's config.yaml has no such weights."""
        held = (each["settings"] for each in self._earlier if group.step <= each["until_step"])
        profile = next((each["reward_profile"] for each in held if "reward_profile" in each), self._profile)
        try:
            config = self._configs[group.version]
            config = config | (config.get("profiles") or {}).get(profile, {})
            weights = config["weights"]["open_ended" if score.facts.correct is None else "verifiable"]
            best = sum(weights[name] * (0.5 if name == "format" else 1) for name, _ in score.tiers)
            return sum(weights[name] * value for name, value in score.tiers) / best
        except (KeyError, TypeError, AttributeError, ZeroDivisionError):
            return None


def _terms(score: Score, weighted: float | None, siblings: Sequence[Score]) -> list[Term]:
    penalties = [Term(f"Penalty: {name}", -amount) for name, amount in score.penalties.items()]
    taken = sum(score.penalties.values())
    if weighted is not None:
        rest = score.reward - (weighted - taken)
        others = [Term(_cause(score, rest), rest)] if abs(rest) >= VISIBLE else []
        return [Term("Tiers, weighted", weighted), *penalties, *others]
    # Without weights, a sibling with the same tiers still shows that something else was taken off.
    best = max(each.reward + sum(each.penalties.values()) for each in siblings if each.tiers == score.tiers)
    rest = score.reward + taken - best
    if abs(rest) >= VISIBLE:
        return [*penalties, Term(_cause(score, rest), rest)]
    return penalties + [Term(_cause(score, rest), None)] * (score.reward == DISQUALIFIED)


def _cause(score: Score, rest: float) -> str:
    """Why the reward lies this far from what its tiers and named penalties come to."""
    faults = [words for name, words in _FAULTS.items() if getattr(score.facts, name)]
    if score.reward == DISQUALIFIED:
        return f"Disqualified ({', '.join(faults) or 'by a rule in reward.py'})"
    if score.facts.loop and score.reward == 0 and rest < 0:
        return "A loop scores at most 0"
    if score.facts.text_after_answer and rest < 0:
        return "Text after the answer"
    if score.reward == FLOOR and rest > 0:
        return "Only a disqualified completion scores below −1"
    return "A penalty or other rule in reward.py that the log does not name"
