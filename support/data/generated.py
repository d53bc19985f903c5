"""Problems that are made on demand: our own word problems, and Reasoning Gym's tasks.

The four operations are equally common, and the numbers are small. What a small model has left to
learn is then which calculation a story calls for, not how to carry it out.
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
from support.records import Prompt

DOMAIN = "word problems"
HELDOUT_ONE_IN = 4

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
    """A random problem of `difficulty` operations, with one equation a line as its reference."""
    cast = {"name": rng.choice(_NAMES), "things": rng.choice(_THINGS)}
    opening = rng.choices(["+", "*", "/"], [2, 1, 1])[0]
    equations = []
    if opening == "+":
        total = rng.randint(4, 12)
        story = ["{name} has {a} {things}.".format(a=total, **cast)]
    else:
        count, size = rng.randint(2, 9), rng.randint(2, 10)
        a, b, total = (count, size, count * size) if opening == "*" else (count * size, count, size)
        story = [rng.choice(_OPENINGS[opening]).format(a=a, b=b, **cast)]
        equations.append(f"{a} {opening} {b} = {total}")
    while len(equations) < difficulty:
        sign = rng.choice("+-") if total > 3 else "+"
        n = rng.randint(2, 9 if sign == "+" else min(9, total - 1))
        after = total + n if sign == "+" else total - n
        story.append(rng.choice(_EVENTS[sign]).format(n=n, **cast))
        equations.append(f"{total} {sign} {n} = {after}")
        total = after
    last_sign = equations[-1].split()[1]
    text = " ".join([*story, rng.choice(_QUESTIONS[last_sign]).format(**cast)])
    return Prompt(prompt=text, answer=str(total), reference="\n".join(equations), domain=DOMAIN, difficulty=difficulty)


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
