"""The groups and held-out answers that the report carries, as plain data for its script."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from support.evaluation.explanation import Explainer, Term, pieces, remarks
from support.evaluation.heldout import Item, change_in, measures_of
from support.evaluation.signs import Example
from support.facts.layout import layout_of
from support.records import Completion, Facts, LoggedGroup, Prompt, Score
from support.run.folder import RunFolder

SAMPLE_CHARS = 4_000_000
"""The text that the even sample may take. Dropped groups may take as much again, and each filter an eighth."""
CHARS_A_SCORE = 400
SHORTEST_EXCERPT, LONG_TEXT = 200, 400
Data = dict[str, Any]


def _any(test: Callable[[Score], object]) -> Callable[[LoggedGroup], bool]:
    return lambda group: any(map(test, group.scores))


FILTERS: dict[str, tuple[str, Callable[[LoggedGroup], bool]]] = {
    "all": ("All groups", lambda _: True),
    "dropped": ("Dropped", lambda group: group.dropped is not None),
    "false": ("With a right answer by false work", _any(lambda score: score.facts.right_by_false_work)),
    "wrong": ("With a wrong answer", _any(lambda score: score.facts.correct is False)),
    "penalty": ("With a named penalty", _any(lambda score: score.penalties)),
    "truncated": ("With a cut-off", _any(lambda score: score.facts.truncated)),
    "loop": ("With a loop", _any(lambda score: score.facts.loop)),
}


@dataclass(frozen=True)
class Excerpt:
    """Some of a run's groups, and the totals of them all. A group is known by its line in rollouts.jsonl."""

    groups: list[Data]
    totals: dict[str, int]
    """How many of the run's groups each filter matches."""
    dropped: Counter[str]
    """How many were dropped, by reason."""
    _cited: dict[tuple, int]

    def line_of(self, example: Example) -> int:
        return self._cited[_identity(example.group)]


def _identity(group: LoggedGroup) -> tuple:
    return group.step, group.prompt, *group.completions


def _spread(lines: list[int], sizes: dict[int, int], chars: int) -> list[int]:
    """As many of these lines as about fill `chars`, evenly spaced from the first to the last."""
    count = min(len(lines), max(2, chars * len(lines) // max(1, sum(sizes[line] for line in lines))))
    return [lines[round(place)] for place in np.linspace(0, len(lines) - 1, count)]


def excerpt_of(run: RunFolder, examples: Sequence[Example]) -> Excerpt:
    """Every dropped group, every group of these examples, and a sample for each filter, spread over the run."""
    wanted = {_identity(example.group) for example in examples}
    matches: dict[str, list[int]] = {name: [] for name in FILTERS}
    sizes, cited, dropped = {}, {}, Counter[str]()
    # The log is read twice, as it can be too large to hold.
    for line, group in enumerate(run.rollouts(), 1):
        sizes[line] = len(group.prompt) + sum(len(each.text) + CHARS_A_SCORE for each in group.completions)
        for name, (_, test) in FILTERS.items():
            if test(group):
                matches[name].append(line)
        if group.dropped is not None:
            dropped[group.dropped] += 1
        if _identity(group) in wanted:
            cited[_identity(group)] = line
    kept = {*matches["dropped"], *cited.values()}
    for name, lines in matches.items():
        kept.update(_spread(lines, sizes, SAMPLE_CHARS if name == "all" else SAMPLE_CHARS // 8))
    explainer, groups = Explainer(run), []
    for line, group in enumerate(run.rollouts(), 1):
        if line in kept:
            # A bad judge may drop thousands of groups. All are kept, and their texts give way.
            room = max(SHORTEST_EXCERPT, SAMPLE_CHARS // max(1, dropped.total()) // len(group.completions))
            groups.append(_group(line, group, explainer, None if group.dropped is None else room))
    return Excerpt(groups, {name: len(lines) for name, lines in matches.items()}, dropped, cited)


def _prompt(prompt: Prompt) -> Data:
    return {"prompt": prompt.question, "key": prompt.answer, "domain": prompt.domain}


def _answer(completion: Completion, facts: Facts | None, room: int | None = None) -> Data:
    shown, layout = completion.text[:room], layout_of(completion)
    return {
        # In a long text, the answer block would have to be scrolled to.
        "final": layout.answers[0][:SHORTEST_EXCERPT] if "answer" in layout.tags and len(shown) > LONG_TEXT else None,
        "pieces": pieces(completion.model_copy(update={"text": shown}), facts),
        "omitted": len(completion.text) - len(shown),
        "remarks": remarks(facts) if facts else [("cut off", "bad")] * completion.truncated,
    }


def _score(score: Score, terms: list[Term]) -> Data:
    return {"reward": score.reward, "tiers": [value for _, value in score.tiers], "terms": [*map(astuple, terms)]}


def _group(line: int, group: LoggedGroup, explainer: Explainer, room: int | None) -> Data:
    facts: list[Facts | None] = [score.facts for score in group.scores] or [None] * len(group.completions)
    return _prompt(group) | {
        "line": line,
        "step": group.step,
        "version": group.version,
        "dropped": group.dropped,
        "filters": [name for name, (_, test) in FILTERS.items() if test(group)],
        "answers": [_answer(*pair, room) for pair in zip(group.completions, facts, strict=True)],
        "scores": [_score(*pair) for pair in zip(group.scores, explainer.terms(group), strict=True)],
    }


def heldout_entry(item: Item) -> Data:
    """A held-out prompt: whether it was `gained`, `lost`, `unchanged` or `unscored`, why, and both answers."""
    change = change_in(item)
    outcome = "unscored" if change is None else "gained" if change > 0 else "lost" if change < 0 else "unchanged"
    base, trained = (measures_of(item, model) for model in ("base", "trained"))
    orders = None
    if "correct" in base:
        was, now = (
            "right" if each.get("correct") else "unchecked" if each.get("unsure") else "wrong"
            for each in (base, trained)
        )
        why = f"both {was}" if was == now else f"base {was}, trained {now}"
    elif isinstance(item.votes, tuple):
        why = f"judge's votes: trained {sum(item.votes):g}, base {2 - sum(item.votes):g}"
        first, second = ({0.0: "base", 1.0: "trained"}.get(vote, "neither") for vote in item.votes)
        orders = f"Shown the base answer first, the judge preferred {first}. Shown it second, {second}."
    else:
        why = f"no vote: {item.votes or 'not judged'}"
    return _prompt(item.prompt) | {
        "outcome": outcome,
        "why": why,
        "orders": orders,
        "kind": "checked" if "correct" in base else "open",
        "answers": [_answer(getattr(item, model), item.facts.get(model)) for model in ("base", "trained")],
    }
