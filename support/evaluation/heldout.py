"""Compare the base and the trained model on the same held-out prompts: each answer's measures, and evaluation.json."""

import itertools
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from support.data import generated
from support.data.labels import baselines
from support.errors import UserError
from support.evaluation.card import refresh_cards
from support.evaluation.statistics import length_controlled, paired
from support.evaluation.wording import Evaluation
from support.facts.layout import layout_of
from support.facts.reading import read_completion
from support.records import Completion, Facts, Prompt
from support.run.folder import RunFolder, is_worse_than_its_start, standing
from support.run.storage import refuse_newer, write_whole, writing_to

FORMAT_VERSION = 2
Measures = dict[str, float]
_Row = tuple[Measures, Measures]
"""One prompt's measures before training, and after."""
_OF_ANSWERS = ("correct", "correct_and_sound", "correct_unchecked", "unsure")

_NUMBER = r"\d{1,12}(?:\.\d{1,6})?"
_SIGNS = {"×": "*", "x": "*", "times": "*", "÷": "/", "divided by": "/", "plus": "+", "minus": "-", "equals": "="}
_SUM = re.compile(
    rf"(?=(?<![\d.])(?<![-+*/] )(?<![-+*/])({_NUMBER}(?: ?[-+*/] ?{_NUMBER})+)"
    rf" ?= ?(-?{_NUMBER})(?![\d]|\.\d| ?[-+*/] ?\d))"
)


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
    """For an open-ended prompt, the judge's vote in each order. Or why the judge did not do its part."""
    passes: dict[str, list[bool]] = field(default_factory=dict)
    """For pass@k: whether each answer that a model drew at random was right."""

    @property
    def answers(self) -> dict[str, Completion]:
        return {"base": self.base, "trained": self.trained} | ({"warmed": self.warmed} if self.warmed else {})


def evaluate(run: RunFolder, step: int, items: Sequence[Item]) -> Evaluation:
    """The run's own evaluation, from graded held-out items.

    It is written to evaluation.json and completions.jsonl, and to the cards of an export of the same step.
    """
    evaluation = summarise(run, step, items, len(run.prompts("heldout")))
    lines = []
    for item in items:
        answers = {"base": item.base.model_dump(), "trained": item.trained.model_dump()}
        lines.append(json.dumps(item.prompt.model_dump(exclude_none=True) | answers) + "\n")
    with writing_to(run.path):
        _keep_earlier(run, evaluation)
        write_whole(run.path / "completions.jsonl", "".join(lines))
        write_whole(run.path / "evaluation.json", json.dumps(evaluation, indent=1))
        refresh_cards(run, evaluation)
    return evaluation


def add_to_evaluation(run: RunFolder, **parts: Any) -> Evaluation:
    """The run's own evaluation with these further parts, which are stored in it."""
    evaluation = read_evaluation(run.path) | parts
    with writing_to(run.path):
        write_whole(run.path / "evaluation.json", json.dumps(evaluation, indent=1))
    return evaluation


def read_evaluation(folder: Path) -> Evaluation:
    """The folder's evaluation.json. Raises UserError if there is none, or if a newer release wrote it."""
    if not (folder / "evaluation.json").exists():
        raise UserError(f"{folder} has no evaluation yet. Run 06_evaluation.ipynb on it.")
    evaluation = json.loads((folder / "evaluation.json").read_bytes())
    refuse_newer(folder, evaluation["format_version"], FORMAT_VERSION)
    return evaluation


def summarise(run: RunFolder, step: int, items: Sequence[Item], asked: int) -> Evaluation:
    """The evaluation of this step, from graded items for some or all of the `asked` prompts."""
    rows = [(measures_of(item, "base"), measures_of(item, "trained")) for item in items]
    slices = _slices([item.prompt for item in items], rows)
    warmed = [(measures_of(item, "warmed"), row[1]) for item, row in zip(items, rows, strict=True) if item.warmed]
    unscored = Counter(item.votes for item in items if isinstance(item.votes, str))
    unscored["not answered before the time limit"] = asked - len(items)
    settings, metrics = run.settings, _compare(rows)
    solutions = step * settings.samples_per_step + run.warm_start_steps * settings.solutions_per_warm_step
    gain = 100 * (metrics["correct"]["trained"] - metrics["correct"]["base"]) if "correct" in metrics else None
    judge = settings.for_evaluation
    return {
        "format_version": FORMAT_VERSION,
        "step": step,
        "chosen": standing(run, step),
        "worse_than_its_start": step == 0 and is_worse_than_its_start(run),
        "unfinished": run.unfinished(),
        "judge": f"{judge.judge} {judge.judge_model}".strip(),
        "judge_also_trained": judge.judge != "none" and judge.judge_name == settings.judge_name,
        "metrics": metrics,
        "baselines": baselines(run.prompts("train"), [item.prompt for item in items]),
        **{kind: {name: _compare(part) for name, part in parts.items()} for kind, parts in slices.items()},
        "warm_start_steps": run.warm_start_steps,
        "since_warm_start": _compare(warmed),
        "unscored": dict(+unscored),
        "training_solutions": solutions,
        "efficiency": gain / solutions * 100_000 if gain is not None and solutions else None,
    }


def measures_of(item: Item, model: str) -> Measures:
    """Those of the item's `base`, `trained` or `warmed` answer."""
    measures = measure(item.prompt, getattr(item, model), item.facts.get(model))
    if isinstance(item.votes, tuple) and model != "warmed":
        measures["win_rate"] = sum(item.votes) / 2 if model == "trained" else 1 - sum(item.votes) / 2
        measures["characters"] = len(getattr(item, model).text)
    if passes := item.passes.get(model):
        sizes = sorted({len(passes), *(2**power for power in range(len(passes).bit_length()))})
        measures |= {f"pass@{k}": pass_at(k, len(passes), sum(passes)) for k in sizes}
    return measures


def measure(prompt: Prompt, completion: Completion, found: Facts | None = None) -> Measures:
    """One answer's measures, from these facts or else by the gold answer. Correctness does not need the tags."""
    found = found or read_completion(prompt, completion).facts
    reasoning = "\n".join(layout_of(completion).step_texts)
    measures = {
        "well_formed": found.well_formed,
        "truncated": found.truncated,
        "reasoning_words": len(reasoning.split()),
    }
    if found.correct is not None:
        if prompt.domain == generated.DOMAIN and prompt.reference and prompt.difficulty:
            sound, unchecked = follows_solution(reasoning, prompt), False
        else:
            sound = found.work == "sound" and bool(found.derived)
            unchecked = not sound and found.work in ("sound", "unchecked")
        measures = {
            "correct": found.correct,
            "correct_and_sound": found.correct and sound,
            "correct_unchecked": found.correct and unchecked,
            "unsure": found.unsure,
        } | measures
    return {name: float(value) for name, value in measures.items()}


def change_in(item: Item) -> float | None:
    """From -1, lost by training, to 1, gained: by correctness, or by the judge's votes. None if it was not scored.

    Between two right answers, false work counts half.
    """
    base, trained = measures_of(item, "base"), measures_of(item, "trained")
    if item.facts and base.get("correct") and trained.get("correct"):
        return (item.facts["base"].right_by_false_work - item.facts["trained"].right_by_false_work) / 2
    return next((trained[name] - base[name] for name in ("correct", "win_rate") if name in base), None)


def pass_at(k: int, drawn: int, right: int) -> float:
    """The chance that at least one of k answers is right, estimated without bias from all that were drawn."""
    return 1 - math.comb(drawn - right, k) / math.comb(drawn, k)


def follows_solution(reasoning: str, problem: Prompt) -> bool:
    """Whether every equation is true, and in some order they use up the solution's own numbers and reach its result.

    It shares no code with the reward, so a gap that the policy finds there cannot flatter it here.
    """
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


def _compare(rows: list[_Row]) -> dict[str, dict[str, Any]]:
    metrics = {}
    passes = dict.fromkeys(name for _, trained in rows for name in trained if name.startswith("pass@"))
    for name in (*_OF_ANSWERS, *passes, "win_rate", "well_formed", "truncated", "reasoning_words"):
        if values := [(base[name], trained[name]) for base, trained in rows if name in base]:
            before, after = zip(*values, strict=True)
            metrics[name] = asdict(paired(before, after, shares=name != "reasoning_words"))
        if values and name == "win_rate":
            lengths = zip(*((a["characters"], b["characters"]) for a, b in rows if name in a), strict=True)
            metrics["length_controlled_win_rate"] = asdict(length_controlled(after, *lengths))
    return metrics


def _slices(prompts: list[Prompt], rows: list[_Row]) -> dict[str, dict[str, list[_Row]]]:
    """These prompts' rows by domain, difficulty and operation, under evaluation.json's names."""
    domains, difficulties, operations = defaultdict(list), defaultdict(list), defaultdict(list)
    pairs = sorted(zip(prompts, rows, strict=True), key=lambda pair: (pair[0].domain or "", pair[0].difficulty or 0))
    for prompt, row in pairs:
        domain = prompt.domain or "none"
        domains[domain].append(row)
        if prompt.difficulty is not None:
            difficulties[f"{domain}, {prompt.difficulty}"].append(row)
        if operation := generated.last_operation(prompt):
            operations[operation].append(row)
    return {"by_domain": domains, "by_difficulty": difficulties, "by_operation": operations}


def _keep_earlier(run: RunFolder, evaluation: Evaluation) -> None:
    """Put the run's evaluation aside, and say so, if this one grades the same step otherwise."""
    stored = run.path / "evaluation.json"
    earlier = json.loads(stored.read_bytes()) if stored.exists() else {}
    if earlier.get("step") == evaluation["step"] and earlier["metrics"] != evaluation["metrics"]:
        names = (run.path / "earlier_evaluations" / f"{number}.json" for number in itertools.count(1))
        aside = next(name for name in names if not name.exists())
        write_whole(aside, stored.read_text(encoding="utf-8"))
        print(f"Step {evaluation['step']} had been evaluated with other results. They are kept in {aside}.")


def _equations(text: str) -> list[tuple[list[Fraction], Fraction | None, Fraction]]:
    """Each equation's operands, their true value, and the result that it states."""
    spoken = "|".join(_SIGNS)
    without_units = re.sub(rf"(?<=\d) [a-z]+(?= (?:[-+*/=]|{spoken}) \d)", "", text.replace("$", ""))
    text = re.sub(rf"(?<=\d) ?({spoken}) ?(?=\d)", lambda word: f" {_SIGNS[word[1]]} ", without_units)
    return [
        (list(map(Fraction, re.findall(_NUMBER, left))), _value(left), Fraction(right))
        for left, right in _SUM.findall(text)
    ]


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
