"""One version of the reward's three files, loaded from the very bytes that name it."""

import ast
import contextlib
import copy
import hashlib
import json
import math
import re
import sys
import types
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from numbers import Real
from pathlib import Path
from typing import Any

import yaml

from support.errors import UserError, nearest
from support.facts.worker import CallFailed, Worker
from support.judge.request import Rating, Rubric
from support.records import Facts, Prompt, Score

FILES = ("reward.py", "rubric.md", "config.yaml")
CHECK_SECONDS = 2
MAX_PENALTY_NAME = 80

Sources = dict[str, str]
"""The text of each of the three files, by its name."""

_taken = ContextVar[dict[str, float]]("taken")
"""What each penalty has taken off the completion that this thread is scoring."""


def read_sources(folder: Path) -> Sources:
    return {name: (folder / name).read_text(encoding="utf-8-sig") for name in FILES}


def version_of(sources: Sources) -> str:
    return hashlib.sha256(json.dumps([sources[name] for name in FILES]).encode()).hexdigest()[:12]


class Rules:
    """Building one runs its reward.py in this process, so `versions.LiveRules` probes an edit first."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.version = version_of(sources)
        self._config = yaml.safe_load(sources["config.yaml"])
        if not isinstance(self._config, dict):
            raise ValueError("config.yaml does not hold `name: value` lines")
        self.profiles = dict(self._config.get("profiles") or {})
        module = types.ModuleType(f"reward_rules_{self.version}")
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        exec(compile(sources["reward.py"], "reward.py", "exec"), module.__dict__)
        _note_penalties(getattr(module, "PENALTIES", None), sources["reward.py"])
        self._score = module.score
        self._check = getattr(module, "check", None)
        self.has_check = callable(self._check)
        self.check_failure: str | None = None
        """How `check` last failed, and on what."""
        seconds = float(getattr(module, "CHECK_SECONDS", CHECK_SECONDS))
        self._worker = Worker(_load_check, sources, seconds=seconds)

    def check(self, prompt: Prompt, answer: str) -> bool | None:
        """What reward.py's `check` says, in a worker with bounded time. None without one. Raises CallFailed."""
        try:
            return self._worker(prompt.as_row(), answer) if self.has_check else None
        except CallFailed as error:
            self.check_failure = f"check {error}, on the answer {answer[:80]!r}. Such answers count as unsure."
            raise

    def check_here(self, prompt: Prompt, answer: str) -> bool | None:
        """The same in this process, where nothing bounds it."""
        assert self._check
        verdict = self._check(prompt, answer)
        # Half marks or "no" would count as right.
        if verdict and (isinstance(verdict, str) or (isinstance(verdict, Real) and verdict != 1)):
            raise TypeError(f"check must return True, False or None, not a {type(verdict).__name__}")
        return None if verdict is None else bool(verdict)

    def config(self, profile: str = "") -> dict[str, Any]:
        """A copy of config.yaml's values, with those of this profile over them."""
        if profile and profile not in self.profiles:
            hint = f" Did you mean {nearest(profile, self.profiles)!r}?" if self.profiles else ""
            raise UserError(f"config.yaml has no entry {profile!r} under `profiles`.{hint}")
        return copy.deepcopy(self._config | self.profiles.get(profile, {}))

    def rubric(self, profile: str = "") -> Rubric:
        """rubric.md, with the criteria that config.yaml weighs, or else the usual ones. Raises ValueError."""
        config, names = self.config(profile), {}
        for part in ("reasoning", "answer"):
            weights = config.get(f"{part}_criteria", dict.fromkeys(getattr(Rubric, part), 1))
            if not (isinstance(weights, dict) and weights and all(isinstance(name, str) for name in weights)):
                raise ValueError(f"{part}_criteria in config.yaml should give at least one `name: weight`")
            names[part] = tuple(weights)
        rubric = Rubric(self.sources["rubric.md"], **names)
        for name in (*rubric.reasoning, *rubric.answer):
            if not re.search(".?".join(map(re.escape, name.split("_"))), rubric.text, re.IGNORECASE):
                raise ValueError(f"config.yaml has the criterion {name}, which rubric.md does not describe")
        return rubric

    def score(self, prompt: Prompt, text: str, facts: Facts, rating: Rating | None, config: dict[str, Any]) -> Score:
        """What reward.py's `score` gives, with the amount of each of its PENALTIES that applied."""
        taken: dict[str, float] = {}
        _taken.set(taken)
        reward, tiers = self._score(prompt, text, facts, rating, config)
        return Score.model_validate({"reward": reward, "tiers": tiers, "facts": facts, "penalties": taken}, strict=True)


def _load_check(sources: Sources) -> Callable[[dict[str, Any], str], bool | None]:
    rules = Rules(sources)
    return lambda prompt, answer: rules.check_here(Prompt(**prompt), answer)


def _note_penalties(penalties: Any, source: str) -> None:
    """Make each callable in reward.py's list note its amount, under a name that no other has."""
    names = Counter[str]()
    for index, penalty in enumerate(penalties if isinstance(penalties, list) else []):
        if callable(penalty):
            name = _penalty_name(penalty, source)
            names[name] += 1
            penalties[index] = _NotedPenalty(penalty, name if names[name] == 1 else f"{name} ({names[name]})")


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
    name = getattr(penalty, "__name__", type(penalty).__name__)
    code = getattr(penalty, "__code__", None)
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
