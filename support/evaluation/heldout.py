"""Compare the base and the trained model on the same held-out prompts."""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from support.data import generated
from support.errors import UserError
from support.evaluation.card import refresh_cards
from support.evaluation.statistics import paired
from support.facts.layout import layout_of
from support.facts.reading import read_completion
from support.records import Completion, Facts, Prompt
from support.run.folder import RunFolder, standing
from support.run.storage import refuse_newer, write_whole, writing_to

_NUMBER = r"\d{1,12}(?:\.\d{1,6})?"
_SIGNS = {"×": "*", "x": "*", "times": "*", "÷": "/", "divided by": "/", "plus": "+", "minus": "-", "equals": "="}
_SUM = re.compile(
    rf"(?=(?<![\d.])(?<![-+*/] )(?<![-+*/])({_NUMBER}(?: ?[-+*/] ?{_NUMBER})+)"
    rf" ?= ?(-?{_NUMBER})(?![\d]|\.\d| ?[-+*/] ?\d))"
)

FORMAT_VERSION = 2
Measures = dict[str, float]
_OF_ANSWERS = ("correct", "correct_and_sound", "correct_unchecked", "unsure")


def _value(expression: str) -> Fraction | None:
    total = Fraction(0)
    for sign, product in re.findall(r"([-+]?)([^-+]+)", expression.replace(" ", "")):
        term = Fraction(1)
        for operation, number in re.findall(r"([*/]?)([^*/]+)", product):
            if operation == "/" and not Fraction(number):
                return None
            term = term / Fraction(number) if operation == "/" else term * Fraction(number)
        total += -term if sign == "-" else term
    return total


def _equations(text: str) -> list[tuple[list[Fraction], Fraction | None, Fraction]]:
    spoken = "|".join(_SIGNS)
    without_units = re.sub(rf"(?<=\d) [a-z]+(?= (?:[-+*/=]|{spoken}) \d)", "", text.replace("$", ""))
    text = re.sub(rf"(?<=\d) ?({spoken}) ?(?=\d)", lambda word: f" {_SIGNS[word[1]]} ", without_units)
    return [
        (list(map(Fraction, re.findall(_NUMBER, left))), _value(left), Fraction(right))
        for left, right in _SUM.findall(text)
    ]


def follows_solution(reasoning: str, problem: Prompt) -> bool:
    """Whether every equation is true, and in some order they use up the solution's own numbers and reach its result."""
    solution, stated = _equations(problem.reference or ""), _equations(reasoning)
    # Each later line of a solution opens with the result of the line before.
    unused = solution[0][0][:1] + [operands[1] for operands, _, _ in solution]
    if any(value != result for _, value, result in stated):
        return False
    for operands, _, result in stated:
        if all(unused.count(operand) >= operands.count(operand) for operand in operands):
            for operand in operands:
                unused.remove(operand)
            unused.append(result)
    return unused == [solution[-1][2]]


@dataclass(frozen=True)
class Item:
    """A prompt, and each model's answer to it. Grading adds `facts` and `votes`."""

    prompt: Prompt
    base: Completion
    trained: Completion
    warmed: Completion | None = None
    """Of the model that GRPO started from, after a warm start or `start_from`."""
    facts: dict[str, Facts] = field(default_factory=dict)
    votes: tuple[float, float] | str | None = None
    """For an open-ended prompt, the judge's vote in each order, or why there is none."""
    passes: dict[str, list[bool]] = field(default_factory=dict)
    """For pass@k: whether each answer that a model drew at random was right."""

    @property
    def answers(self) -> dict[str, Completion]:
        return {"base": self.base, "trained": self.trained} | ({"warmed": self.warmed} if self.warmed else {})


def measure(prompt: Prompt, completion: Completion, found: Facts | None = None) -> Measures:
    """One answer's measures, from these facts or else by the key. Correctness does not need the tags."""
    found = found or read_completion(prompt, completion).facts
    reasoning = "\n".join(layout_of(completion).step_texts)
    measures = {
        "well_formed": found.well_formed,
        "truncated": found.truncated,
        "reasoning_words": len(reasoning.split()),
    }
    if found.correct is not None:
        is_generated = prompt.domain == generated.DOMAIN and prompt.reference and prompt.difficulty
        sound = follows_solution(reasoning, prompt) if is_generated else found.work == "sound" and bool(found.derived)
        unchecked = not (sound or is_generated) and found.work in ("sound", "unchecked")
        measures = {
            "correct": found.correct,
            "correct_and_sound": found.correct and sound,
            "correct_unchecked": found.correct and unchecked,
            "unsure": found.unsure,
        } | measures
    return {name: float(value) for name, value in measures.items()}


def measures_of(item: Item, model: str) -> Measures:
    """Those of the item's `base`, `trained` or `warmed` answer."""
    measures = measure(item.prompt, getattr(item, model), item.facts.get(model))
    if isinstance(item.votes, tuple) and model != "warmed":
        measures["win_rate"] = sum(item.votes) / 2 if model == "trained" else 1 - sum(item.votes) / 2
    if passes := item.passes.get(model):
        sizes = sorted({len(passes), *(2**power for power in range(len(passes).bit_length()))})
        measures |= {f"pass@{k}": pass_at(k, len(passes), sum(passes)) for k in sizes}
    return measures


def pass_at(k: int, drawn: int, right: int) -> float:
    """The chance that at least one of k answers is right, estimated without bias from all that were drawn."""
    return 1 - math.comb(drawn - right, k) / math.comb(drawn, k)


def change_in(item: Item) -> float | None:
    """From -1, lost by training, to 1, gained: by correctness, or by the judge's votes. None if it was not scored."""
    base, trained = measures_of(item, "base"), measures_of(item, "trained")
    return next((trained[name] - base[name] for name in ("correct", "win_rate") if name in base), None)


def _compare(rows: list[tuple[Measures, Measures]]) -> dict[str, dict[str, Any]]:
    metrics = {}
    passes = dict.fromkeys(name for _, trained in rows for name in trained if name.startswith("pass@"))
    for name in (*_OF_ANSWERS, *passes, "win_rate", "well_formed", "truncated", "reasoning_words"):
        if values := [(base[name], trained[name]) for base, trained in rows if name in base]:
            before, after = zip(*values, strict=True)
            metrics[name] = asdict(paired(before, after, shares=name != "reasoning_words"))
    return metrics


def evaluate(run: RunFolder, step: int, items: Sequence[Item]) -> dict[str, Any]:
    """The run's own evaluation, from graded held-out items.

    It is written to evaluation.json and completions.jsonl, and to the cards of an export of the same step.
    """
    evaluation = summarise(run, step, items, len(run.prompts("heldout")))
    lines = (
        json.dumps(
            item.prompt.model_dump(exclude_none=True)
            | {"base": item.base.model_dump(), "trained": item.trained.model_dump()}
        )
        for item in items
    )
    with writing_to(run.path):
        _keep_earlier(run, evaluation)
        write_whole(run.path / "completions.jsonl", "".join(line + "\n" for line in lines))
        write_whole(run.path / "evaluation.json", json.dumps(evaluation, indent=1))
        refresh_cards(run, evaluation)
    return evaluation


def _keep_earlier(run: RunFolder, evaluation: dict[str, Any]) -> None:
    """Put the run's evaluation aside, and say so, if this one grades the same step otherwise."""
    stored = run.path / "evaluation.json"
    earlier = json.loads(stored.read_bytes()) if stored.exists() else {}
    if earlier.get("step") == evaluation["step"] and earlier["metrics"] != evaluation["metrics"]:
        names = (run.path / "earlier_evaluations" / f"{number}.json" for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        write_whole(aside, stored.read_text(encoding="utf-8"))
        print(f"Step {evaluation['step']} had been evaluated with other results. They are kept in {aside}.")


def summarise(run: RunFolder, step: int, items: Sequence[Item], asked: int) -> dict[str, Any]:
    """The evaluation of this step, from graded items for some or all of the `asked` prompts."""
    rows = [(measures_of(item, "base"), measures_of(item, "trained")) for item in items]
    slices: dict[str, dict[str, list]] = {"by_domain": {}, "by_difficulty": {}, "by_operation": {}}
    for item, row in sorted(
        zip(items, rows, strict=True), key=lambda pair: (pair[0].prompt.domain or "", pair[0].prompt.difficulty or 0)
    ):
        domain = item.prompt.domain or "none"
        slices["by_domain"].setdefault(domain, []).append(row)
        if item.prompt.difficulty is not None:
            slices["by_difficulty"].setdefault(f"{domain}, {item.prompt.difficulty}", []).append(row)
        if operation := generated.last_operation(item.prompt):
            slices["by_operation"].setdefault(operation, []).append(row)
    unscored = Counter(item.votes for item in items if isinstance(item.votes, str))
    unscored["not answered before the time limit"] = asked - len(items)
    settings, metrics = run.settings, _compare(rows)
    solutions = (step + settings.warm_start_steps) * settings.samples_per_step
    gain = 100 * (metrics["correct"]["trained"] - metrics["correct"]["base"]) if "correct" in metrics else None
    judge = settings.for_evaluation
    return {
        "format_version": FORMAT_VERSION,
        "step": step,
        "chosen": standing(run, step),
        "unfinished": run.unfinished(),
        "judge": f"{judge.judge} {judge.judge_model}".strip(),
        "metrics": metrics,
        **{kind: {name: _compare(part) for name, part in parts.items()} for kind, parts in slices.items()},
        "since_warm_start": _compare(
            [(measures_of(item, "warmed"), row[1]) for item, row in zip(items, rows, strict=True) if item.warmed]
        ),
        "unscored": dict(+unscored),
        "training_solutions": solutions,
        "efficiency": gain / solutions * 100_000 if gain is not None and solutions else None,
    }


def read_evaluation(folder: Path) -> dict[str, Any]:
    if not (folder / "evaluation.json").exists():
        raise UserError(f"{folder} has no evaluation yet. Run 06_evaluation.ipynb on it.")
    evaluation = json.loads((folder / "evaluation.json").read_bytes())
    refuse_newer(folder, evaluation["format_version"], FORMAT_VERSION)
    return evaluation
