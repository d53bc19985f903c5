"""Note what each of the PENALTIES in a user's reward.py takes off, without changing what their `score` does."""

import ast
import contextlib
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

MAX_PENALTY_NAME = 80
_taken = ContextVar[dict[str, float]]("taken")
"""What each penalty has taken off the completion that this thread is scoring."""


class _NotedPenalty:
    """Stands for an entry of PENALTIES, and notes in `_taken` what it returns."""

    def __init__(self, penalty: Callable[..., Any], name: str) -> None:
        self.__wrapped__, self._noted_as = penalty, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        amount = self.__wrapped__(*args, **kwargs)
        # What is not a number is for the user's `score` to use or refuse.
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if math.isfinite(amount) and amount:
                _taken.get({})[self._noted_as] = float(amount)
        return amount

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __eq__(self, other: object) -> bool:
        return self is other or self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def _penalty_name(penalty: Callable[..., Any], source: str) -> str:
    """A function's name, a lambda's expression, or else the class of the callable."""
    penalty = getattr(penalty, "func", penalty)  # A partial has no name of its own.
    name, code = getattr(penalty, "__name__", type(penalty).__name__), getattr(penalty, "__code__", None)
    if name != "<lambda>" or not code or code.co_filename != "reward.py":
        return name
    # A line may hold several lambdas, so the place of the first instruction tells them apart.
    start = min(((line or 0, column or 0) for line, _, column, end in code.co_positions() if end), default=(0, 0))
    bodies = [
        node.body
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    begun = [body for body in bodies if (body.lineno, body.col_offset) <= start]
    name = ast.unparse(max(begun, key=lambda body: (body.lineno, body.col_offset))) if begun else name
    return name if len(name) <= MAX_PENALTY_NAME else name[: MAX_PENALTY_NAME - 1] + "…"


def note_penalties(penalties: Any, source: str) -> None:
    """Make each callable in reward.py's list note its amount, under a name that no other has."""
    names = Counter[str]()
    for index, penalty in enumerate(penalties if isinstance(penalties, list) else []):
        if callable(penalty):
            name = _penalty_name(penalty, source)
            names[name] += 1
            penalties[index] = _NotedPenalty(penalty, name if names[name] == 1 else f"{name} ({names[name]})")


@contextlib.contextmanager
def noting() -> Iterator[dict[str, float]]:
    """The amounts, by name, that penalties take off in this thread until the context ends."""
    token = _taken.set({})
    try:
        yield _taken.get()
    finally:
        _taken.reset(token)
