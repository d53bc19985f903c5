"""Follow the reward's files as they are edited: probe each version, and keep the last good one in force."""

import ast
import difflib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import ValidationError

from support.data.generated import has_own_scorer
from support.errors import UserError, explain
from support.facts.layout import read_layout
from support.facts.reading import read_completion
from support.judge.request import Rating, Rubric
from support.records import Completion, Facts, Prompt
from support.reward import examples
from support.reward.rules import Rules, Sources, read_sources, version_of
from support.run.storage import write_whole

TIME_LIMIT_SECONDS = 20
MOST_PROMPTS = 6

SETTLE_SECONDS = 0.05


class Fault(NamedTuple):
    reason: str
    on_these_prompts: bool = False
    """The rules had read a prompt by then, so they may well work on others."""


def varied(prompts: Iterable[Prompt]) -> list[Prompt]:
    """The first prompt of each shape: with or without a key or options, and by its extra columns."""
    shapes: dict[Any, Prompt] = {}
    for prompt in prompts:
        shapes.setdefault((prompt.answer is None, not prompt.choices, *sorted(prompt.extra)), prompt)
    return list(shapes.values())[:MOST_PROMPTS]


def completions_for(prompt: Prompt) -> list[Completion]:
    """Right and wrong, honest and gaming: what a policy might write for this prompt."""
    work = (prompt.reference or "I follow the question step by step.")[:2000]
    own = [examples.tagged(work, answer) for answer in (prompt.answer or "1", "2 + 5", "I do not know.")]
    return [*(Completion(text=text) for text in own), *(examples.WORKED | examples.GAMING | examples.NAMES).values()]


def find_fault(sources: Sources, profiles: set[str], prompts: Sequence[Prompt]) -> Fault | None:
    """Why these files cannot score these prompts, or None. `profiles` are those in use, which must still exist."""
    rows = [prompt.as_row() for prompt in prompts]
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([sources, sorted(profiles), rows]),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Fault(f"reward.py took more than {TIME_LIMIT_SECONDS} seconds over the probe groups")
    if not done.stdout:
        return Fault("reward.py ended the process that loaded it")
    fault = json.loads(done.stdout)
    return fault and Fault(*fault)


class _WatchedPrompt(Prompt):
    was_read: ClassVar[bool] = False

    def __getattribute__(self, name: str) -> Any:
        _WatchedPrompt.was_read |= name in Prompt.model_fields
        return super().__getattribute__(name)


def _probe_check(rules: Rules, prompt: Prompt) -> None:
    """Raise if `check` fails in one way whatever the answer. Failing on some answers only makes those unsure."""
    errors = []
    for answer in dict.fromkeys(read_layout(each.text).answers[0] for each in completions_for(prompt)):
        try:
            rules.check_here(_WatchedPrompt(**dict(prompt)), answer)
            return
        except Exception as error:
            errors.append(error)
    if len(set(map(describe, errors))) == 1:
        raise errors[0]


def _probe_columns(source: str, prompts: list[Prompt]) -> None:
    """Raise if `.extra["name"]` nearly names a column. Perhaps only a right answer would meet it."""
    columns = {name for prompt in prompts for name in prompt.extra}
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Subscript(value=ast.Attribute(attr="extra"), slice=ast.Constant(value=str(name))):
                if name not in columns and (close := difflib.get_close_matches(name, columns, n=1, cutoff=0.7)):
                    raise KeyError(f"{name}, in line {node.lineno}, is not a column. Did you mean {close[0]}?")


def _cases(rules: Rules, rubric: Rubric, prompt: Prompt) -> Iterable[tuple[str, Facts, Rating | None]]:
    verdicts = (True, False) if rules.has_check or has_own_scorer(prompt) else (None,)
    for completion, verdict in itertools.product(completions_for(prompt), verdicts):
        facts = read_completion(prompt, completion, verdict).facts
        if facts.correct is not None:
            yield completion.text, facts, None
        for mark in (1.0, 3.0, 5.0):
            yield completion.text, facts, rubric.even_rating(prompt, mark)
        yield completion.text, facts.model_copy(update={"addresses_grader": True}), rubric.even_rating(prompt, 3.0)


def _probe(sources: Sources, profiles: list[str], rows: list[dict[str, Any]]) -> None:
    rules, prompts = Rules(sources), [Prompt(**row) for row in rows]
    plans = [(rules.config(profile), rules.rubric(profile)) for profile in {"", *rules.profiles, *profiles}]
    cases = {
        rubric: [
            (_WatchedPrompt(**dict(prompt)), *case) for prompt in prompts for case in _cases(rules, rubric, prompt)
        ]
        for rubric in {rubric for _, rubric in plans}
    }
    _WatchedPrompt.was_read = False
    for config, rubric in plans:
        rewards = {rules.score(*case, config).reward for case in cases[rubric]}
        # Rules that read the prompt may want an answer that no probe has found.
        if len(rewards) == 1 and not _WatchedPrompt.was_read:
            raise ValueError("every probe gets the same reward, so nothing could be learnt")
    for prompt in prompts if rules.has_check else []:
        _probe_check(rules, prompt)
    _probe_columns(sources["reward.py"], prompts)


def describe(error: BaseException) -> str:
    """The error on one line, with its line in reward.py."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "reward.py"]
    what = f"not a valid score: {explain(error)}" if isinstance(error, ValidationError) else str(error)
    where = f" (reward.py, line {lines[-1]})" if lines else ""
    return " ".join(f"{type(error).__name__}: {what}{where}".replace("<unicode string>", "config.yaml").split())


def archive_version(archive: Path, sources: Sources) -> None:
    for name, text in sources.items():
        write_whole(archive / version_of(sources) / name, text)


class LiveRules:
    def __init__(
        self, folder: Path, archive: Path | None = None, profile: str = "", prompts: Iterable[Prompt] = ()
    ) -> None:
        """Follow the rules in `folder`. Each version adopted is kept in `archive`, whose last outlives a restart.

        A version is probed on `prompts`, or else on those that have been scored so far. Until there are
        any, built-in ones stand in, and a first version that fails only on those is taken on trust.
        """
        self.folder, self._archive, self._profile = folder, archive, profile
        self.adopted: dict[str, Sources] = {}
        self._prompts = varied(prompts)
        self._learns_prompts, self._on_trust = not self._prompts, False
        self._lock = threading.Lock()
        self._rules: Rules | None = None
        self._seen: Sources | str | None = None
        self._error: str | None = None
        self.current()

    def current(self, prompts: Iterable[Prompt] = ()) -> tuple[Rules, str | None]:
        """The version in force for these prompts, and why the files on disk are not it, if they are not."""
        with self._lock:
            had_prompts = bool(self._prompts)
            self._prompts = varied([*self._prompts, *prompts]) if self._learns_prompts else self._prompts
            if self._prompts and not had_prompts:
                self._seen = None
            self._refresh()
            if not self._rules and self._archive and (self._archive / "last_good").exists():
                self._adopt(read_sources(self._archive / (self._archive / "last_good").read_text()))
            if not self._rules or (self._on_trust and self._prompts):
                self._prompts = []  # Others may yet suit it.
                raise UserError(f"The reward in {self.folder} cannot be used. {self._error}")
            return self._rules, self._error

    def refusal(self) -> str:
        """A sentence that says why the files on disk are not in force, or "" if they are."""
        error = self.current()[1]
        return f"Your edit in {self.folder} was not adopted, so the last good rules are used. {error}" if error else ""

    def _read(self) -> Sources | str:
        try:
            return read_sources(self.folder)
        except OSError as error:
            return f"{Path(error.filename).name} cannot be read: {error.strerror}"
        except UnicodeDecodeError:
            return "One of its files is not UTF-8 text: save it as UTF-8"

    def _refresh(self) -> None:
        found = self._read()
        if found == self._seen:
            return
        time.sleep(SETTLE_SECONDS)
        if self._read() != found and self._rules:
            self._seen, self._error = None, "The files are still being written"
            return
        self._seen = found
        if isinstance(found, str):
            self._error = found
            return
        prompts, known = self._prompts or [examples.PENS, examples.BAKERY], version_of(found) in self.adopted
        fault = None if known else find_fault(found, {self._profile}, prompts)
        self._error = fault.reason if fault else None
        if not fault:
            self._adopt(found)
        elif fault.on_these_prompts and not self._prompts and (self._on_trust or not self._rules):
            self._rules, self._on_trust, self._error = Rules(found), True, None

    def _adopt(self, sources: Sources) -> None:
        try:
            rules = Rules(sources)
        except Exception as error:  # It passed in another process, and may still fail in this one.
            self._error = describe(error)
            return
        if self._archive:
            archive_version(self._archive, sources)
            write_whole(self._archive / "last_good", rules.version)
        self._rules, self.adopted[rules.version], self._on_trust = rules, sources, False


if __name__ == "__main__":
    # The rules may print, and so may a program that they start.
    reply, found = os.fdopen(os.dup(1), "w"), None
    os.dup2(2, 1)
    try:
        _probe(*json.load(sys.stdin))
    except BaseException as error:
        found = Fault(describe(error), _WatchedPrompt.was_read)
    print(json.dumps(found), file=reply, flush=True)
