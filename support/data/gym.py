"""Reasoning Gym's tasks as prompts, and its own scorers as their check. It is an optional extra."""

import functools
import importlib
import importlib.util
import json
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from support.errors import UserError, nearest
from support.records import Prompt

PREFIX = "gym:"
COLUMN = "reasoning_gym"
"""In `extra`, the name of the task. Its `metadata` stands beside it."""
LICENCE = "Apache-2.0; Stojanovski et al."
_HARMLESS = {"os.listdir", "os.scandir"}
_OUTSIDE = (
    "os.",
    "subprocess.",
    "socket.",
    "shutil.",
    "ctypes.",
    "pty.",
    "webbrowser.",
    "urllib.",
    "http.",
    "sqlite3.",
)


def require_gym() -> None:
    if not importlib.util.find_spec("reasoning_gym"):
        raise UserError(
            "Reasoning Gym is not installed. Add it with `pip install 'show-your-work[gym]'`, or `make gym`."
        )


def _factory() -> Any:
    require_gym()
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return importlib.import_module("reasoning_gym.factory")


def gym_prompts(name: str, count: int) -> list[Prompt]:
    """`count` prompts for `gym:TASK[,TASK]`, the tasks taking turns. They are always the same ones."""
    factory = _factory()
    tasks = list(dict.fromkeys(task.strip() for task in name.removeprefix(PREFIX).split(",")))
    known = factory.DATASETS.keys() - {"composite"}
    for task in set(tasks) - known:
        raise UserError(f"Reasoning Gym has no task {task!r}. Did you mean {nearest(task, known)!r}?")
    datasets = {task: factory.create_dataset(task, seed=0, size=count) for task in tasks}
    turns = (divmod(index, len(tasks)) for index in range(count))
    return [_prompt(tasks[which], datasets[tasks[which]][index]) for index, which in turns]


def _prompt(task: str, entry: dict[str, Any]) -> Prompt:
    extra = {COLUMN: task, "metadata": json.loads(json.dumps(entry["metadata"], default=str), parse_constant=str)}
    return Prompt(prompt=entry["question"], answer=entry["answer"], domain=task, extra=extra)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(each) for name, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def load_scorers() -> Callable[[dict[str, Any], str], bool | None]:
    """A function that says whether an answer gets its task's full score. Only for a worker's own process.

    It gives None where the scorer would give nonsense that score too, as one does.

    Some scorers evaluate the answer as Python. So this process forgets its environment, and while
    one runs it may not start programs, write files or use the network.
    """
    scorer_of = functools.cache(_factory().get_score_answer_fn)
    scoring: list[Any] = []

    def forbid(event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if scoring and (writes or (event.startswith(_OUTSIDE) and event not in _HARMLESS)):
            raise PermissionError(f"a scorer may not use {event}")

    def has_full_score(scorer: Any, answer: str, entry: dict[str, Any]) -> bool:
        scoring.append(scorer)
        try:
            return bool(scorer(answer, entry) >= 1)
        except Exception:  # Several raise on an answer that they cannot parse.
            return False
        finally:
            scoring.clear()

    def is_right(prompt: dict[str, Any], answer: str) -> bool | None:
        scorer = scorer_of(prompt["extra"][COLUMN])
        entry = {"question": prompt["prompt"], "answer": prompt["answer"], "metadata": prompt["extra"]["metadata"]}
        if has_full_score(scorer, "no idea", entry):
            return None
        # JSON has turned tuples into lists, and the scorers of grids tell the two apart.
        return any(has_full_score(scorer, answer, each) for each in (entry, _with_tuples(entry)))

    os.environ.clear()
    sys.addaudithook(forbid)
    return is_right
