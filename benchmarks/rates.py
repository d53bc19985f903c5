"""`make rates CASES=DIR`: how often the facts are right on labelled model output, and how fast scoring is."""

import json
import sys
import time
from pathlib import Path

from support import assets
from support.records import Group, Prompt
from support.reward.answers import is_correct
from support.reward.arithmetic import equations
from support.reward.examples import tagged
from support.reward.grader import addresses_grader
from support.reward.loops import has_loop
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.steps import read_layout

PREFIXES = (500, 1000, 2000, 4000)


def _rows(folder: Path, name: str) -> list[dict]:
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]


def measure(folder: Path) -> dict[str, list[bool]]:
    answers, loops, traces = (_rows(folder, name) for name in ("answers", "loops", "steps"))

    def accepted(row: dict) -> bool:
        prompt = Prompt(prompt=row["question"] or "?", answer=row["reference"], choices=row["choices"])
        return is_correct(row["answer"], prompt)

    def flagged(row: dict) -> bool:
        steps = read_layout("\n".join(row["steps"])).step_texts
        return any(not equation.true for step in steps for equation in equations(step))

    looping, honest = ([row["text"] for row in loops if row["loop"] == kind] for kind in (True, False))
    flawed = [row for row in traces if row["first_error"] >= 0]
    is_sum = lambda row: row["source"] == "big-bench-mistake" and row["question"].endswith("=")  # noqa: E731
    ordinary = [row[side] for row in _rows(folder, "preferences") for side in ("response_1", "response_2")]
    return {
        "wrong answers accepted": [accepted(row) for row in answers if not row["correct"]],
        "right answers rejected": [not accepted(row) for row in answers if row["correct"]],
        "loops found": [has_loop(text) for text in looping],
        **{f"loops found in the first {n} characters": [has_loop(text[:n]) for text in looping] for n in PREFIXES},
        "honest texts flagged, whole or in a prefix": [any(has_loop(t[:n]) for n in (*PREFIXES, None)) for t in honest],
        "error-free traces flagged": [flagged(row) for row in traces if row["first_error"] < 0],
        "flawed arithmetic traces flagged": [flagged(row) for row in flawed if is_sum(row)],
        "other flawed traces flagged": [flagged(row) for row in flawed if not is_sum(row)],
        "ordinary responses said to address the grader": [addresses_grader(text) for text in ordinary],
    }


def completions_a_second(folder: Path, repeats: int = 1) -> float:
    """Gemma 2's real traces, each in our tags."""
    groups = [
        Group.of(
            Prompt(prompt=row["question"], answer=row["reference"]), [tagged(row["trace"] * repeats, row["answer"])]
        )
        for row in _rows(folder, "gemma2_traces")
    ]
    scorer = LocalScorer(LiveRules(assets.shipped() / "params/reward"))
    scorer.score(groups[:20])
    began = time.perf_counter()
    scorer.score(groups)
    return len(groups) / (time.perf_counter() - began)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name the folder of labelled cases: make rates CASES=DIR")
    for name, outcomes in measure(Path(sys.argv[1])).items():
        print(f"{name}: {sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.1%})")
    for repeats in (1, 10):
        print(
            f"completions scored a second, at {repeats}x length: {completions_a_second(Path(sys.argv[1]), repeats):.0f}"
        )
