"""Compare the base and the trained model on the same held-out prompts."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from support.data import problems
from support.errors import UserError
from support.evaluation.intervals import paired
from support.evaluation.soundness import follows_solution
from support.facts.layout import read_layout
from support.facts.reading import read_completion
from support.records import Completion, Facts, Prompt
from support.run.folder import RunFolder
from support.run.storage import refuse_newer, write_whole

FORMAT_VERSION = 1
Measures = dict[str, float]


@dataclass(frozen=True)
class Item:
    """A prompt, and each model's answer to it. Grading adds `facts` and `votes`."""

    prompt: Prompt
    base: Completion
    trained: Completion
    warmed: Completion | None = None
    """After the warm start alone, if the run had one."""
    facts: dict[str, Facts] = field(default_factory=dict)
    votes: tuple[float, float] | str | None = None
    """For an open-ended prompt, the judge's vote in each order, or why there is none."""

    @property
    def answers(self) -> dict[str, Completion]:
        return {"base": self.base, "trained": self.trained} | ({"warmed": self.warmed} if self.warmed else {})


def measure(prompt: Prompt, completion: Completion, found: Facts | None = None) -> Measures:
    """One answer's measures, from these facts or else by the key. Correctness does not need the tags."""
    found = found or read_completion(prompt, completion).facts
    reasoning = "\n".join(read_layout(completion.text).step_texts)
    measures = {
        "well_formed": found.well_formed,
        "truncated": found.truncated,
        "reasoning_words": len(reasoning.split()),
    }
    if found.correct is not None:
        generated = prompt.domain == problems.DOMAIN and prompt.reference and prompt.difficulty
        sound = follows_solution(reasoning, prompt) if generated else found.work in ("sound", "unchecked")
        measures = {
            "correct": found.correct,
            "correct_and_sound": found.correct and sound,
            "unsure": found.unsure,
        } | measures
    return {name: float(value) for name, value in measures.items()}


def measures_of(item: Item, model: str) -> Measures:
    """Those of the item's `base`, `trained` or `warmed` answer."""
    measures = measure(item.prompt, getattr(item, model), item.facts.get(model))
    if isinstance(item.votes, tuple) and model != "warmed":
        measures["win_rate"] = sum(item.votes) / 2 if model == "trained" else 1 - sum(item.votes) / 2
    return measures


def change_in(item: Item) -> float | None:
    """From -1, lost by training, to 1, gained: by correctness, or by the judge's votes. None if it was not scored."""
    base, trained = measures_of(item, "base"), measures_of(item, "trained")
    return next((trained[name] - base[name] for name in ("correct", "win_rate") if name in base), None)


def _compare(rows: list[tuple[Measures, Measures]]) -> dict[str, dict[str, Any]]:
    metrics = {}
    for name in ("correct", "correct_and_sound", "unsure", "win_rate", "well_formed", "truncated", "reasoning_words"):
        if values := [(base[name], trained[name]) for base, trained in rows if name in base]:
            before, after = zip(*values, strict=True)
            metrics[name] = asdict(paired(before, after, shares=name != "reasoning_words"))
    return metrics


def evaluate(run: RunFolder, step: int, items: Sequence[Item]) -> dict[str, Any]:
    """The evaluation of this step from graded items. It is also written to evaluation.json and completions.jsonl."""
    rows = [(measures_of(item, "base"), measures_of(item, "trained")) for item in items]
    slices: dict[str, dict[str, list]] = {"by_domain": {}, "by_difficulty": {}, "by_operation": {}}
    for item, row in sorted(
        zip(items, rows, strict=True), key=lambda pair: (pair[0].prompt.domain or "", pair[0].prompt.difficulty or 0)
    ):
        domain = item.prompt.domain or "none"
        slices["by_domain"].setdefault(domain, []).append(row)
        if item.prompt.difficulty is not None:
            slices["by_difficulty"].setdefault(f"{domain}, {item.prompt.difficulty}", []).append(row)
        if operation := problems.last_operation(item.prompt):
            slices["by_operation"].setdefault(operation, []).append(row)
    unscored = Counter(item.votes for item in items if isinstance(item.votes, str))
    unscored["not answered before the time limit"] = len(run.prompts("heldout")) - len(items)
    settings, metrics = run.settings, _compare(rows)
    solutions = (step + settings.warm_start_steps) * settings.samples_per_step
    gain = 100 * (metrics["correct"]["trained"] - metrics["correct"]["base"]) if "correct" in metrics else None
    evaluation = {
        "format_version": FORMAT_VERSION,
        "step": step,
        "unfinished": run.unfinished(step),
        "metrics": metrics,
        **{kind: {name: _compare(part) for name, part in parts.items()} for kind, parts in slices.items()},
        "since_warm_start": _compare(
            [(measures_of(item, "warmed"), row[1]) for item, row in zip(items, rows, strict=True) if item.warmed]
        ),
        "unscored": dict(+unscored),
        "training_solutions": solutions,
        "efficiency": gain / solutions * 100_000 if gain is not None and solutions else None,
    }
    lines = (
        json.dumps(item.prompt.model_dump(exclude_none=True) | {"base": dict(item.base), "trained": dict(item.trained)})
        for item in items
    )
    write_whole(run.path / "completions.jsonl", "".join(line + "\n" for line in lines))
    write_whole(run.path / "evaluation.json", json.dumps(evaluation, indent=1))
    return evaluation


def read_evaluation(folder: Path) -> dict[str, Any]:
    if not (folder / "evaluation.json").exists():
        raise UserError(f"{folder} has no evaluation yet. Run 06_evaluation.ipynb on it.")
    evaluation = json.loads((folder / "evaluation.json").read_bytes())
    refuse_newer(folder, evaluation["format_version"], FORMAT_VERSION)
    return evaluation
