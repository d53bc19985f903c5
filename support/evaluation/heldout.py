"""Compare the base and the trained model on the same held-out prompts."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from support.clock import Clock
from support.data import problems
from support.errors import UserError
from support.evaluation.intervals import paired
from support.evaluation.pairwise import Votes, vote_on
from support.evaluation.soundness import follows_solution
from support.judge.client import make_judge
from support.records import Completion, Prompt
from support.reward import facts
from support.reward.versions import LiveRules
from support.run_folder import RunFolder
from support.storage import refuse_newer, write_whole

FORMAT_VERSION = 1
Measures = dict[str, float]


@dataclass(frozen=True)
class Item:
    prompt: Prompt
    base: Completion
    trained: Completion


def measure(prompt: Prompt, completion: Completion) -> Measures:
    """Correctness does not need the tags, so a gain in format cannot pass for a gain in reasoning."""
    reading = facts.read(prompt, completion)
    found, reasoning = reading.facts, "\n".join(reading.layout.step_texts)
    measures = {
        "well_formed": found.well_formed,
        "truncated": found.truncated,
        "reasoning_words": len(reasoning.split()),
    }
    if found.correct is not None:
        generated = prompt.domain == problems.DOMAIN and prompt.reference and prompt.difficulty
        sound = follows_solution(reasoning, prompt) if generated else found.work in ("sound", "unchecked")
        measures = {"correct": found.correct, "correct_and_sound": found.correct and sound} | measures
    return {name: float(value) for name, value in measures.items()}


def judge_open_ended(run: RunFolder, items: Sequence[Item], clock: Clock) -> dict[int, Votes | str]:
    """By the item's index. A judge that fails leaves reasons, so that the rest of the evaluation stands."""
    settings = run.settings.with_judge(run.settings.eval_judge, run.settings.eval_judge_model)
    pairs = {i: (item.prompt, item.base, item.trained) for i, item in enumerate(items) if item.prompt.answer is None}
    try:
        judge = make_judge(settings, run.judge_cache, clock) if pairs else None
        if not judge:
            return dict.fromkeys(pairs, "no judge: set eval_judge")
        rubric = LiveRules(settings.reward_folder, run.reward_versions).current()[0].rubric
    except UserError as error:
        return dict.fromkeys(pairs, str(error))
    return dict(zip(pairs, vote_on(judge, rubric, list(pairs.values())), strict=True))


def _compare(rows: list[tuple[Measures, Measures]]) -> dict[str, dict[str, Any]]:
    metrics = {}
    for name in ("correct", "correct_and_sound", "win_rate", "well_formed", "truncated", "reasoning_words"):
        if values := [(base[name], trained[name]) for base, trained in rows if name in base]:
            before, after = zip(*values, strict=True)
            metrics[name] = asdict(paired(before, after, shares=name != "reasoning_words"))
    return metrics


def evaluate(
    run: RunFolder, items: Sequence[Item], votes: dict[int, Votes | str], warmed: Sequence[Completion] = ()
) -> dict[str, Any]:
    """Writes evaluation.json and completions.jsonl. `warmed` are the answers after the warm start alone."""
    rows = [(measure(item.prompt, item.base), measure(item.prompt, item.trained)) for item in items]
    for index, vote in votes.items():
        if not isinstance(vote, str):
            rows[index][0]["win_rate"], rows[index][1]["win_rate"] = 1 - sum(vote) / 2, sum(vote) / 2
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
    unscored = Counter(vote for vote in votes.values() if isinstance(vote, str))
    unscored["not answered before the time limit"] = len(run.prompts("heldout")) - len(items)
    settings, step, metrics = run.settings, run.saved_steps[-1], _compare(rows)
    solutions = (step + settings.warm_start_steps) * settings.samples_per_step
    gain = 100 * (metrics["correct"]["trained"] - metrics["correct"]["base"]) if "correct" in metrics else None
    evaluation = {
        "format_version": FORMAT_VERSION,
        "step": step,
        "metrics": metrics,
        **{kind: {name: _compare(part) for name, part in parts.items()} for kind, parts in slices.items()},
        "since_warm_start": _compare(
            [(measure(item.prompt, each), row[1]) for item, each, row in zip(items, warmed, rows, strict=False)]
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


def headline(evaluation: dict[str, Any]) -> str:
    metrics = evaluation["metrics"]
    labelled = {
        "Correct": metrics.get("correct"),
        "Correct, from the warm start on": evaluation["since_warm_start"].get("correct"),
        "Preferred by the judge": metrics.get("win_rate"),
        "Well formed": metrics.get("well_formed"),
    }
    lines = [
        f"{label}: {found['base']:.1%} -> {found['trained']:.1%} on {found['n']} held-out prompts "
        f"(95% interval of the change: {100 * found['low']:+.1f} to {100 * found['high']:+.1f} points)"
        for label, found in labelled.items()
        if found
    ]
    lines += [f"Unscored: {count} ({reason})" for reason, count in evaluation["unscored"].items()]
    return "\n".join(lines)
