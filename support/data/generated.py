"""Problems that are made on demand: our own word problems, and Reasoning Gym's tasks.

A word problem's difficulty is its number of steps. Its numbers are small, so what a small model has left
to learn is which calculation a sentence calls for, and to carry a total from one line to the next.
"""

import functools
import hashlib
import importlib
import importlib.util
import json
import os
import random
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from support.errors import UserError, nearest
from support.records import SINGLE_ROUTE, Prompt

DOMAIN = "word problems"
HELDOUT_ONE_IN = 4
LARGEST_TOTAL = 10

ONE_STEP_EXAMPLE = (
    "Tom has 9 shells and finds 4 more. How many shells in all?",
    "<reasoning>9 + 4 = 13</reasoning><answer>13</answer>",
)
# If its signs alternated, the model would copy that.
STORY_EXAMPLE = (
    "Tom starts with 4 shells. Tom finds 5 shells. Tom drops 2 shells. Tom sells 6 shells. Tom buys 7 shells. "
    "How many shells does Tom have now?",
    "<reasoning>Tom finds 5 shells. 4 + 5 = 9\nTom drops 2 shells. 9 - 2 = 7\nTom sells 6 shells. 7 - 6 = 1\n"
    "Tom buys 7 shells. 1 + 7 = 8</reasoning><answer>8</answer>",
)
"""Stored runs were trained with these two, so they must not change."""

_OPERATIONS = {"+": "addition", "-": "subtraction", "*": "multiplication", "/": "division"}
_NAMES = ["Ann", "Ben", "Carla", "Dev", "Elif", "Femi", "Gus", "Hana", "Ivan", "Jo", "Kai", "Lena", "Mo", "Nina"]
_THINGS = ["pens", "apples", "stamps", "marbles", "cards", "books", "coins", "beads", "eggs", "stickers", "plums"]
_EVENTS = {
    "+": [
        "{name} buys {n} more.",
        "A friend gives {name} {n} more {things}.",
        "{name} finds another {n} {things}.",
        "{name} wins {n} {things} in a game.",
    ],
    "-": [
        "{name} gives away {n} of them.",
        "{name} loses {n} {things}.",
        "{name} sells {n} of the {things}.",
        "A friend takes {n} of them away.",
    ],
}
_VERBS = {"+": ["finds", "buys", "gets", "wins"], "-": ["loses", "drops", "sells", "gives away"]}
_OPENINGS = {
    "*": [
        "{name} has {a} boxes with {b} {things} in each.",
        "{name} buys {a} packs of {b} {things}.",
        "{name} collects {b} {things} a day for {a} days.",
    ],
    "/": [
        "{name} splits {a} {things} into {b} equal piles and keeps one pile.",
        "{a} {things} are shared equally among {b} children, and {name} is one of them.",
    ],
}
# Asked as a school book would, according to the last thing that happened.
_QUESTIONS = {
    "+": ["How many {things} does {name} have now?", "How many {things} does {name} have altogether?"],
    "-": ["How many {things} does {name} have left?", "How many {things} are left?"],
    "*": ["How many {things} is that in total?", "How many {things} does {name} have altogether?"],
    "/": ["How many {things} does {name} get?", "How many {things} does {name} end up with?"],
}

PREFIX = "gym:"
COLUMN = "reasoning_gym"
"""In `extra`, the name of the task. Its `metadata` stands beside it."""
LICENCE = "Apache-2.0; Stojanovski et al."
_HARMLESS = {"os.listdir", "os.scandir"}
_OUTSIDE = {"os", "subprocess", "socket", "shutil", "ctypes", "pty", "webbrowser", "urllib", "http", "sqlite3"}
"""The modules whose audit events a scorer may not raise."""


def generate(count: int, difficulties: Sequence[int], seed: int, held_out: bool) -> list[Prompt]:
    """`count` distinct problems from one side of the split. Raises UserError if there are not that many.

    The difficulties take turns, and within difficulty 1 so do the four operations. Left to chance, the
    split by numbers would give some operations twice the share of others.
    """
    rng = random.Random(f"{seed} {held_out}")
    found: dict[str, Prompt] = {}
    operations = list(_OPERATIONS.values())
    for _ in range(800 * count):
        turn, level = divmod(len(found), len(difficulties))
        problem = make_problem(rng, difficulties[level])
        is_due = problem.difficulty != 1 or last_operation(problem) == operations[turn % len(operations)]
        if is_due and is_held_out(problem) == held_out:
            found[problem.prompt] = problem
        if len(found) == count:
            return list(found.values())
    raise UserError(f"There are not {count} distinct problems of these difficulties. Ask for fewer.")


def make_problem(rng: random.Random, difficulty: int) -> Prompt:
    """A random problem of `difficulty` steps. Its reference has a line for each, and is its only route."""
    cast = {"name": rng.choice(_NAMES), "things": rng.choice(_THINGS)}
    sentences, lines = _one_step(rng) if difficulty == 1 else _story(rng, difficulty)
    return Prompt(
        prompt=" ".join(sentences).format(**cast),
        answer=lines[-1].split()[-1],
        reference="\n".join(lines).format(**cast),
        domain=DOMAIN,
        difficulty=difficulty,
        extra={SINGLE_ROUTE: True},
    )


def _one_step(rng: random.Random) -> tuple[list[str], list[str]]:
    """The sentences and the solution of a problem in any of the four operations."""
    sign = rng.choices(["+", "*", "/"], [2, 1, 1])[0]
    if sign == "+":
        a, sign = rng.randint(4, 12), rng.choice("+-")
        b = rng.randint(2, 9 if sign == "+" else min(9, a - 1))
        total = a + b if sign == "+" else a - b
        story = [f"{{name}} has {a} {{things}}.", rng.choice(_EVENTS[sign]).replace("{n}", str(b))]
    else:
        count, size = rng.randint(2, 9), rng.randint(2, 10)
        a, b, total = (count, size, count * size) if sign == "*" else (count * size, count, size)
        story = [rng.choice(_OPENINGS[sign]).replace("{a}", str(a)).replace("{b}", str(b))]
    return [*story, rng.choice(_QUESTIONS[sign])], [f"{a} {sign} {b} = {total}"]


def _story(rng: random.Random, steps: int) -> tuple[list[str], list[str]]:
    """The sentences of a story of gains and losses, and a solution whose lines each quote one and then calculate."""
    total = rng.randint(2, LARGEST_TOTAL)
    sentences, lines = [f"{{name}} starts with {total} {{things}}."], []
    for _ in range(steps):
        after = rng.choice([each for each in range(1, LARGEST_TOTAL + 1) if abs(each - total) > 1])
        sign, change = "+" if after > total else "-", abs(after - total)
        sentences.append(f"{{name}} {rng.choice(_VERBS[sign])} {change} {{things}}.")
        lines.append(f"{sentences[-1]} {total} {sign} {change} = {after}")
        total = after
    return [*sentences, _QUESTIONS["+"][0]], lines


def last_operation(prompt: Prompt) -> str | None:
    """What a generated problem ends with, such as "subtraction". None for any other prompt."""
    found = re.search(r"\d ([-+*/]) \d+ = \d+$", prompt.reference or "") if prompt.domain == DOMAIN else None
    return _OPERATIONS[found[1]] if found else None


def operands(prompt: Prompt) -> tuple[int, ...]:
    return tuple(sorted(map(int, re.findall(r"\d+", prompt.prompt))))


def is_held_out(prompt: Prompt) -> bool:
    """Whether a problem is in the held-out split. Only its numbers decide, so no rewording or seed moves it."""
    return hashlib.sha256(str(operands(prompt)).encode()).digest()[0] % HELDOUT_ONE_IN == 0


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


def has_own_scorer(prompt: Prompt) -> bool:
    return COLUMN in prompt.extra


def require_gym() -> None:
    if not importlib.util.find_spec("reasoning_gym"):
        raise UserError(
            "Reasoning Gym is not installed. Add it with `pip install 'show-your-work[gym]'`, or `make gym`."
        )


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
        reaches_outside = event.partition(".")[0] in _OUTSIDE and event not in _HARMLESS
        if scoring and (writes or reaches_outside):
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


def _factory() -> Any:
    require_gym()
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return importlib.import_module("reasoning_gym.factory")


def _prompt(task: str, entry: dict[str, Any]) -> Prompt:
    extra = {COLUMN: task, "metadata": json.loads(json.dumps(entry["metadata"], default=str), parse_constant=str)}
    return Prompt(prompt=entry["question"], answer=entry["answer"], domain=task, extra=extra)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(each) for name, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
