"""`teach`: the judge's model writes solutions for the warm start, and the reward's facts say which are kept."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from support.errors import StopRun, UserError
from support.judge.client import Judge, map_until_outage
from support.judge.questions import solve
from support.judge.request import Unreadable
from support.records import Completion, Prompt
from support.reward.examples import tagged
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
    """Write the prompts that get a good solution to `out`, with it as their reference, and `say` what was left out.

    Raises StopRun, after writing what it has, if the judge is down or may not be paid any more.
    """
    if settings.judge not in ("gemini", "openai"):
        raise UserError("teach needs a judge that writes text: --judge gemini or --judge openai.")
    if out.suffix != ".jsonl":
        raise UserError("--out should name a file that ends in .jsonl.")
    cache = cache or out.with_suffix(".cache.sqlite")
    if out.exists() and not (cache.exists() and _is_taught(out)):
        raise UserError(f"{out} exists, and would be replaced. Name another file in --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    scorer = local_scorer(settings, cache, prompts=prompts)
    assert scorer.judge
    say(f"Asking for {len(prompts):,} solutions, within ${settings.spending_cap:g}. {TERMS}")
    found = _solutions(scorer.judge, scorer.rules.current()[0], prompts)

    # An explicit null tells the reader that an open-ended solution's answer block is no gold answer.
    rows = [
        prompt.model_dump(exclude_none=True) | {"answer": prompt.answer, "reference": solution.text}
        for prompt, solution in zip(prompts, found, strict=True)
        if isinstance(solution, Completion)
    ]
    if rows:
        with writing_to(out.parent):
            write_whole(out, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    for reason, count in Counter(each for each in found if isinstance(each, str)).items():
        say(f"Left out {count:,}: {reason.rstrip('.')}.")
    say(f"Wrote {len(rows):,} of {len(prompts):,} solutions to {out}, for ${scorer.judge.cache.spent:.2f} in all.")
    if any(isinstance(each, NotAsked) for each in found):
        raise StopRun("Not every prompt was asked. The same command goes on, and pays only for the rest.")
    if not rows:
        raise UserError(f"No solution was good enough to keep, so {out} was not written.")


def _solutions(judge: Judge, rules: Rules, prompts: Sequence[Prompt]) -> list[Completion | str]:
    """For each prompt, a solution or why it has none."""
    stops: list[NotAsked] = []

    def attempt(prompt: Prompt) -> Completion | str:
        if stops:
            return stops[0]
        try:
            solution = Completion(text=tagged(*solve(judge, prompt)))
            (reading,) = read_group(prompt, [solution], rules, judge, can_rate=True)
        except Unreadable as error:
            return str(error)
        except StopRun as error:
            stops.append(NotAsked(error))
            return stops[0]
        facts = reading.facts
        if facts.correct is False:
            return "the answer could not be checked" if facts.unsure else "the answer is wrong"
        if facts.loop or not (facts.well_formed and facts.attempted and facts.answered):
            return "it is empty, loops or has stray tags"
        return solution

    return map_until_outage(attempt, prompts, NotAsked, judge.settings.judge_concurrency)


def _is_taught(file: Path) -> bool:
    with file.open("rb") as lines:
        return all(b'"reference": "<reasoning>' in line for line in lines)
