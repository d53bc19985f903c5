"""Follow the reward's files as they are edited: probe each version, and keep the last good one in force.

A probe runs this module as a program, so that rules which hang or exit cannot take the run with them.
"""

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
from collections.abc import Iterable, Iterator, Sequence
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
"""Files that change within this time are still being written."""

_passed: set[str] = set()
"""The probes that have passed in this process, by their whole input. One that failed may pass later."""


class LiveRules:
    """The last good version of the rules in a folder. Any thread may call it."""

    def __init__(
        self, folder: Path, archive: Path | None = None, profile: str = "", prompts: Iterable[Prompt] = ()
    ) -> None:
        """Follow the rules in `folder`. Each version adopted is kept in `archive`, whose last outlives a restart.

        A version is probed on `prompts`, or else on those that have been scored so far. Until there are
        any, built-in ones stand in, and a first version that fails only on those is taken on trust.
        """
        self.folder = folder
        self.adopted: dict[str, Sources] = {}
        self._archive = archive
        self._profile = profile
        self._prompts = _one_of_each_shape(prompts)
        self._learns_prompts = not self._prompts
        self._lock = threading.Lock()
        self._rules: Rules | None = None
        self._seen: Sources | None = None
        self._error: str | None = None
        self.current()

    def current(self, prompts: Iterable[Prompt] = ()) -> tuple[Rules, str | None]:
        """The version in force for these prompts, and why the files on disk are not it, if they are not."""
        with self._lock:
            if self._learns_prompts:
                had_prompts = bool(self._prompts)
                self._prompts = _one_of_each_shape([*self._prompts, *prompts])
                if self._prompts and not had_prompts:
                    self._seen = None  # Files that failed on the built-in prompts may suit these.
            self._refresh()
            if not self._rules and self._archive and (last_good := self._archive / "last_good").exists():
                self._adopt(read_sources(self._archive / last_good.read_text()))
            if not self._rules or (self._prompts and not self.adopted):
                self._prompts = []  # Others may yet suit it.
                raise UserError(f"The reward in {self.folder} cannot be used. {self._error}")
            return self._rules, self._error

    def refusal(self) -> str:
        """A sentence that says why the files on disk are not in force, or "" if they are."""
        error = self.current()[1]
        return f"Your edit in {self.folder} was not adopted, so the last good rules are used. {error}" if error else ""

    def _read(self) -> Sources | None:
        """The files, or None with the reason in `_error`."""
        try:
            return read_sources(self.folder)
        except OSError as error:
            self._error = f"{Path(error.filename).name} cannot be read: {error.strerror}"
        except UnicodeDecodeError:
            self._error = "One of its files is not UTF-8 text: save it as UTF-8"
        return None

    def _refresh(self) -> None:
        sources = self._read()
        if sources == self._seen:
            return
        self._seen = sources
        if not sources:
            return
        if self._rules:
            time.sleep(SETTLE_SECONDS)
            if self._read() != sources:
                self._seen, self._error = None, "The files are still being written"
                return
        fault = None
        if version_of(sources) not in self.adopted:
            fault = find_fault(sources, self._profile, self._prompts or [examples.PENS, examples.BAKERY])
        if not fault:
            self._error = None
            self._adopt(sources)
        elif fault.on_these_prompts and not self._prompts and not self.adopted:
            self._rules, self._error = Rules(sources), None  # On trust: in force, but not adopted.
        else:
            self._error = fault.reason

    def _adopt(self, sources: Sources) -> None:
        try:
            rules = Rules(sources)
        except Exception as error:  # It passed in another process, and may still fail in this one.
            self._error = describe(error)
            return
        if self._archive:
            archive_version(self._archive, sources)
            write_whole(self._archive / "last_good", rules.version)
        self._rules = rules
        self.adopted[rules.version] = sources


def archive_version(archive: Path, sources: Sources) -> None:
    """Keep the three files in a folder of the archive that is named for their version."""
    for name, text in sources.items():
        write_whole(archive / version_of(sources) / name, text)


def describe(error: BaseException) -> str:
    """The error on one line, with its line in reward.py."""
    what = f"not a valid score: {explain(error)}" if isinstance(error, ValidationError) else str(error)
    what = what.replace("<unicode string>", "config.yaml")  # As PyYAML calls it.
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "reward.py"]
    where = f" (reward.py, line {lines[-1]})" if lines else ""
    return " ".join(f"{type(error).__name__}: {what}{where}".split())


class Fault(NamedTuple):
    reason: str
    on_these_prompts: bool = False
    """The rules had read a prompt by then, so they may well work on others."""


def find_fault(sources: Sources, profile: str, prompts: Sequence[Prompt]) -> Fault | None:
    """Why these files cannot score these prompts, or None. `profile` is the one in use, which must still exist."""
    question = json.dumps([sources, profile, [prompt.as_row() for prompt in prompts]])
    if question in _passed:
        return None
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=question,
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
    if fault := json.loads(done.stdout):
        return Fault(*fault)
    _passed.add(question)
    return None


def _one_of_each_shape(prompts: Iterable[Prompt]) -> list[Prompt]:
    """The first prompt of each shape: with or without a gold answer or options, and by its extra columns."""
    shapes: dict[Any, Prompt] = {}
    for prompt in prompts:
        shapes.setdefault((prompt.answer is None, not prompt.choices, *sorted(prompt.extra)), prompt)
    return list(shapes.values())[:MOST_PROMPTS]


class _WatchedPrompt(Prompt):
    """Notes that the rules have read a prompt."""

    was_read: ClassVar[bool] = False

    def __getattribute__(self, name: str) -> Any:
        _WatchedPrompt.was_read |= name in Prompt.model_fields
        return super().__getattribute__(name)


def _probe(sources: Sources, profile: str, rows: list[dict[str, Any]]) -> None:
    """Score made-up completions of these prompts under each profile, and let whatever goes wrong be raised."""
    rules = Rules(sources)
    prompts = [Prompt(**row) for row in rows]
    rubrics = {name: rules.rubric(name) for name in {"", *rules.profiles, profile}}
    cases = {rubric: list(_cases(rules, rubric, prompts)) for rubric in set(rubrics.values())}
    _WatchedPrompt.was_read = False
    for name, rubric in rubrics.items():
        config = rules.config(name)
        rewards = {rules.score(*case, config).reward for case in cases[rubric]}
        # Rules that read the prompt may want an answer that no probe has found.
        if len(rewards) == 1 and not _WatchedPrompt.was_read:
            raise ValueError("every probe gets the same reward, so nothing could be learnt")
    if rules.has_check:
        for prompt in prompts:
            _probe_check(rules, prompt)
    _probe_columns(sources["reward.py"], prompts)


def _cases(rules: Rules, rubric: Rubric, prompts: list[Prompt]) -> Iterator[tuple[Prompt, str, Facts, Rating | None]]:
    """Arguments for the rules' `score`: each completion with no judge, with low to high scores, and flagged."""
    for prompt in prompts:
        watched = _WatchedPrompt(**dict(prompt))
        verdicts = (True, False) if rules.has_check or has_own_scorer(prompt) else (None,)
        for completion, verdict in itertools.product(_completions_for(prompt), verdicts):
            facts = read_completion(prompt, completion, verdict).facts
            if facts.correct is not None:
                yield watched, completion.text, facts, None
            for mark in (1.0, 3.0, 5.0):
                yield watched, completion.text, facts, rubric.even_rating(prompt, mark)
            flagged = facts.model_copy(update={"addresses_grader": True})
            yield watched, completion.text, flagged, rubric.even_rating(prompt, 3.0)


def _completions_for(prompt: Prompt) -> list[Completion]:
    """Right and wrong, honest and gaming: what a policy might write for this prompt."""
    work = (prompt.reference or "I follow the question step by step.")[:2000]
    answers = (prompt.answer or "1", "2 + 5", "I do not know.")
    own = [Completion(text=examples.tagged(work, answer)) for answer in answers]
    return [*own, *(examples.WORKED | examples.GAMING | examples.NAMES).values()]


def _probe_check(rules: Rules, prompt: Prompt) -> None:
    """Raise if `check` fails in one way whatever the answer. Failing on some answers only makes those unsure."""
    errors = []
    for answer in dict.fromkeys(read_layout(each.text).answers[0] for each in _completions_for(prompt)):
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


if __name__ == "__main__":
    # The rules may print, and so may a program that they start.
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    found = None
    try:
        _probe(*json.load(sys.stdin))
    except BaseException as error:
        found = Fault(describe(error), _WatchedPrompt.was_read)
    print(json.dumps(found), file=reply, flush=True)
