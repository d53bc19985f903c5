"""`teach`: the judge's model writes solutions for the warm start, and the reward's facts say which are kept."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from support.data.tables import read_json_rows
from support.errors import StopRun, UserError
from support.facts.layout import tagged
from support.judge.client import Judge, map_until_outage
from support.judge.questions import solve
from support.judge.request import Unreadable
from support.records import Completion, Prompt
from support.reward.rules import Rules
from support.reward.scoring import read_group
from support.reward.setup import local_scorer
from support.run.storage import write_whole, writing_to
from support.settings import Settings

TERMS = (
    "Check that the provider's terms let you train on its model's text. "
    "Gemini's forbid using it to develop models that compete with it."
)


class NotAsked(str):
    """Why a prompt has no solution yet. Asking again later may give one."""


def teach(
    prompts: Sequence[Prompt], out: Path, settings: Settings, cache: Path | None, say: Callable[[str], None]
) -> None:
    """Add to `out` each prompt that gets a good solution, as its reference, and `say` what was left out.

    The rows that `out` has already stay as they are, and their prompts are not asked again.
    Raises StopRun, after writing what it has, if the judge is down or may not be paid any more.
    """
    if settings.judge not in ("gemini", "openai"):
        raise UserError("teach needs a judge that writes text: --judge gemini or --judge openai.")
    cache = cache or out.with_suffix(".cache.sqlite")
    if out.suffix != ".jsonl" or out.resolve() == cache.resolve():
        raise UserError("--out should name a file of its own that ends in .jsonl.")
    rows = _taught_before(out)
    done = {Prompt.model_validate(row).question for row in rows}
    prompts = [prompt for prompt in prompts if prompt.question not in done]
    scorer = local_scorer(settings, cache, prompts=prompts)
    assert scorer.judge
    say(f"Prompts to solve, within ${settings.spending_cap:g}: {len(prompts):,}. {TERMS}")
    found = _solutions(scorer.judge, scorer.rules.current()[0], prompts)

    # An explicit null tells the reader that an open-ended solution's answer block is no gold answer.
    rows += [
        prompt.model_dump(exclude_none=True) | {"answer": prompt.answer, "reference": solution.text}
        for prompt, solution in zip(prompts, found, strict=True)
        if isinstance(solution, Completion)
    ]
    if rows:
        with writing_to(out.parent):
            write_whole(out, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    for reason, count in Counter(each for each in found if isinstance(each, str)).items():
        say(f"{'Not solved yet' if isinstance(reason, NotAsked) else 'Left out'} {count:,}: {reason.rstrip('.')}.")
    say(f"Solutions in {out}: {len(rows):,}, for ${scorer.judge.cache.spent:.2f} in all.")
    if any(isinstance(each, NotAsked) for each in found):
        raise StopRun("The judge stopped early. The same command goes on, and pays only for the rest.")
    if not rows:
        raise UserError(f"No solution was good enough to keep, so {out} was not written.")


def _solutions(judge: Judge, rules: Rules, prompts: Sequence[Prompt]) -> list[Completion | str]:
    """For each prompt, a solution or why it has none."""

    def attempt(prompt: Prompt) -> Completion | str:
        try:
            solution = Completion(text=tagged(*solve(judge, prompt)))
            (reading,) = read_group(prompt, [solution], rules, judge, can_rate=True)
        except Unreadable as error:
            return str(error)
        facts = reading.facts
        if facts.correct is False:
            return "the answer could not be checked" if facts.unsure else "the answer is wrong"
        if facts.false_steps:
            return "its arithmetic is false"
        if facts.loop or not (facts.well_formed and facts.attempted and facts.answered):
            return "it is empty, loops or has stray tags"
        return solution

    return map_until_outage(attempt, prompts, NotAsked, judge.settings.judge_concurrency, stopped=NotAsked)


def _taught_before(out: Path) -> list[dict[str, Any]]:
    """The rows of an earlier output. Raises UserError if it is another kind of file, or cannot be made."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{out} cannot be written: {error.strerror}.") from None
    if not out.exists():
        return []
    rows = [row for _, row in read_json_rows(out)]
    if not all("prompt" in row and "<answer>" in str(row.get("reference")) for row in rows):
        raise UserError(f"{out} exists, and was not written by teach. Name another file in --out.")
    return rows
