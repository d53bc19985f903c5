"""The judge's client: calls to a back end are cached, rate-limited, retried, and within a spending cap."""

import contextlib
import random
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tenacity

from support.errors import StopRun, UserError
from support.facts.reading import read_completion
from support.judge.apis import redact, with_secrets
from support.judge.request import (
    Backend,
    BadVerdict,
    Overtaxed,
    RateLimited,
    Reply,
    Request,
    Rubric,
    TimedOut,
    TransientError,
    Unavailable,
    Unrated,
    Unreadable,
    rating_request,
)
from support.records import Completion, Prompt
from support.run.clock import Clock
from support.run.storage import refuse_newer
from support.settings import Settings

FORMAT_VERSION = 1
_APPLICATION_ID = 0x53595731
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS verdicts (key TEXT PRIMARY KEY, verdict TEXT NOT NULL, model_version TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS spending (id INTEGER PRIMARY KEY, dollars REAL NOT NULL);
INSERT OR IGNORE INTO spending VALUES (1, 0);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""

Item = TypeVar("Item")
T = TypeVar("T")
STRIKES = 4
"""A request is to blame once it has failed this often in a row, each time just before a trial that passed."""
LONGEST_BACKOFF_SECONDS = 30

WINDOW_GROUPS = 32
FEWEST_GROUPS = 8

CHARS_PER_TOKEN = 3
LONGEST_WAIT_SECONDS = 600
SHORTEST_SECRET_CHARS = 6
"""Anything shorter could be part of an honest verdict."""
_SUM = Prompt(prompt="What is 1 + 1?", answer="2")


class VerdictCache:
    def __init__(self, path: Path | None = None) -> None:
        """Open or create the cache at `path`, or in memory without one. Raises UserError for any other file."""
        self._lock = threading.Lock()
        try:
            self._db = sqlite3.connect(path or ":memory:", timeout=60, check_same_thread=False, isolation_level=None)
            if not self._one("SELECT count(*) FROM sqlite_master")[0]:
                self._db.executescript(_SCHEMA)
            if self._one("PRAGMA application_id")[0] != _APPLICATION_ID:
                raise sqlite3.DatabaseError("it belongs to another program")
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} cannot be used as a judge cache: {error}.") from None
        refuse_newer(path, self._one("PRAGMA user_version")[0], FORMAT_VERSION)

    def _one(self, query: str, *values: object) -> tuple:
        with self._lock:
            return self._db.execute(query, values).fetchone() or (None,)

    def get(self, key: str) -> str | None:
        return self._one("SELECT verdict FROM verdicts WHERE key = ?", key)[0]

    def put(self, key: str, verdict: str, model_version: str) -> str:
        """Store a verdict, and return the one now stored. If two calls raced, the first wins, so replay agrees."""
        self._one("INSERT OR IGNORE INTO verdicts VALUES (?, ?, ?)", key, verdict, model_version)
        return self.get(key) or verdict

    def charge(self, dollars: float) -> None:
        self._one("UPDATE spending SET dollars = dollars + ?", dollars)

    @property
    def spent(self) -> float:
        return self._one("SELECT dollars FROM spending")[0]

    def __len__(self) -> int:
        return self._one("SELECT count(*) FROM verdicts")[0]


def wait(clock: Clock, seconds: float) -> None:
    """Sleep, or raise Unavailable if the deadline would come first."""
    if seconds >= clock.left():
        raise Unavailable("the time limit came before the answer")
    if seconds > 0:
        clock.sleep(seconds)


def backoff(attempt: int) -> float:
    """Seconds to wait after this attempt, counted from 1."""
    return min(2 ** (attempt - 1), LONGEST_BACKOFF_SECONDS) + random.uniform(0, 0.5)


class Retrier:
    """Makes the calls to one server, from any thread.

    `trial` sends it a small neutral request, and raises TransientError unless it answers.
    """

    def __init__(self, trial: Callable[[], object], attempts: int, clock: Clock) -> None:
        self._trial, self._attempts, self._clock = trial, attempts, clock
        self._lock = threading.Lock()
        self._trials = self._outages = 0
        self._trial_fault: str | None = None
        self.outage: str | None = None
        """Why the server is taken to be down, until it answers again."""

    def call(self, send: Callable[[], T]) -> T:
        """What `send` returns, after retrying each TransientError.

        Raises Unavailable if the server is down or rate-limited, or the deadline comes first. Raises Unreadable if
        it fails on this request alone. During an outage only the trial is sent, once.
        """
        if self.outage and (reason := self._try_server()):
            raise Unavailable(reason)
        outages, failures, strikes = self._outages, 0, 0
        while True:
            try:
                result = send()
            except TransientError as error:
                fault, failures = error, failures + 1
            else:
                self.outage = None
                return result
            if self._outages > outages and self.outage:
                raise Unavailable(self.outage)  # Another thread has just found out.
            reason = None
            if isinstance(fault, RateLimited):
                # A small trial may fit in a quota of tokens that no real request does.
                reason = str(fault)
            elif failures >= self._attempts or isinstance(fault, TimedOut):  # Timeouts are too slow to use up first.
                reason = self._try_server()
                failures, strikes = failures + bool(reason), strikes + 1
            if reason and failures >= self._attempts:
                self.outage, self._outages = reason, self._outages + 1
                raise Unavailable(reason)
            if reason:
                strikes = 0
            if strikes >= STRIKES:
                blame = Overtaxed if isinstance(fault, TimedOut) else Unreadable
                raise blame(f"{fault}, though a small trial request is answered")
            wait(self._clock, backoff(failures))

    def _try_server(self) -> str | None:
        """Why a trial failed, or None if it passed. Threads that ask while one is under way share it."""
        trials = self._trials
        with self._lock:
            if self._trials == trials:
                try:
                    self._trial()
                    self._trial_fault = self.outage = None
                except TransientError as error:
                    self._trial_fault = str(error)
                self._trials += 1
            return self._trial_fault


def map_until_outage(
    work: Callable[[Item], T], items: Sequence[Item], lost: Callable[[str], T], threads: int
) -> list[T]:
    """`work` on each item, in threads. One that raises Unavailable, and each not yet begun, gives `lost(reason)`."""
    reasons: list[str] = []

    def attempt(item: Item) -> T:
        try:
            return lost(reasons[0]) if reasons else work(item)
        except Unavailable as error:
            reasons.append(str(error))
            return lost(str(error))

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(attempt, items))


class Strain:
    def __init__(self) -> None:
        self._latest, self._lock = deque[bool](maxlen=WINDOW_GROUPS), threading.Lock()

    def note(self, reason: str | None) -> None:
        """Record why the judge could not cope with a group, or None if it could.

        Raises StopRun with that reason if it could not cope with most of the latest groups.
        """
        with self._lock:
            self._latest.append(bool(reason))
            failed, seen = sum(self._latest), len(self._latest)
        if reason and failed >= FEWEST_GROUPS and 2 * failed > seen:
            raise StopRun(f"The judge could not rate {failed} of the last {seen} groups: {reason}.")


@dataclass
class Usage:
    requests: int = 0
    cache_hits: int = 0
    calls: int = 0
    verdicts: int = 0
    """Calls that have come back with a usable reply."""
    faults: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    dollars: float = 0
    model_version: str = ""

    @property
    def hit_rate(self) -> float:
        return self.cache_hits / max(self.requests, 1)


class Judge:
    def __init__(self, backend: Backend, settings: Settings, cache: VerdictCache, clock: Clock) -> None:
        self.backend, self.settings, self.cache, self.clock = backend, settings, cache, clock
        self.usage, self.strain = Usage(), Strain()
        self._retrier = Retrier(self._trial, settings.judge_attempts, clock)
        self._too_much: dict[str, tuple[type[Overtaxed], str]] = {}
        self._slots = threading.Semaphore(settings.judge_concurrency)
        self._lock = threading.Lock()
        self._next_turn = self._paused_until = self._reserved = 0.0

    def ask(
        self, request: Request, parse: Callable[[Request, str], T], use_cache: bool = True, retry: bool = True
    ) -> T:
        """The parsed verdict on a request, from the cache or the back end. Safe to call from several threads.

        Without `retry`, an invalid verdict is not asked for again. Raises Unavailable in an outage, Unreadable when
        this request alone gets no verdict, and StopRun when no other would either, until the user acts.
        """
        key = request.key(self.backend.identity)
        stored = self.cache.get(key) if use_cache else None
        with self._lock:
            self.usage.requests += 1
            self.usage.cache_hits += stored is not None
        if stored is not None:
            return parse(request, stored)
        if use_cache and key in self._too_much:
            kind, reason = self._too_much[key]
            raise kind(reason)

        def attempt() -> T:
            reply = self._retrier.call(lambda: self._call(request))
            text = self._redact(reply.text)
            parse(request, text)
            with self._lock:
                self.usage.verdicts += 1
            return parse(request, self.cache.put(key, text, self._redact(reply.model_version)))

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(BadVerdict),
            stop=tenacity.stop_after_attempt(self.settings.judge_attempts if retry else 1),
            wait=lambda state: backoff(state.attempt_number),
            sleep=lambda seconds: wait(self.clock, seconds),
            after=lambda _: self._note_fault(),
            reraise=True,
        )
        try:
            with self._slots:
                return retrying(attempt)
        except BadVerdict as error:
            raise Unreadable(self._redact(str(error))) from None
        except (Unrated, StopRun) as error:
            reason = self._redact(str(error))
            if isinstance(error, Overtaxed):
                self._too_much[key] = type(error), reason  # Scoring the group again must not pay for this again.
            raise type(error)(reason) from None

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        """The price of these tokens in US dollars."""
        return (input_tokens * self.backend.prices[0] + output_tokens * self.backend.prices[1]) / 1e6

    def _redact(self, text: str) -> str:
        return redact(text, (each for each in self.backend.secrets if len(each) >= SHORTEST_SECRET_CHARS))

    def _trial(self) -> None:
        """Send a small request of the usual kind. Whatever the model makes of it, the server is up."""
        reading = read_completion(_SUM, Completion(text="1 + 1 = 2"))
        with contextlib.suppress(BadVerdict, Unreadable):
            self._call(rating_request(Rubric("Rate each candidate."), _SUM, [(reading.layout, reading.facts)])[0])

    def _note_fault(self, delay: float = 0) -> None:
        with self._lock:
            self.usage.faults += 1
            # A quota is shared, so the server's delay holds back every thread.
            self._paused_until = max(self._paused_until, self.clock.now() + min(delay, LONGEST_WAIT_SECONDS))

    def _wait_for_rate_limit(self) -> None:
        while True:
            with self._lock:
                now = self.clock.now()
                turn = max(now, self._next_turn, self._paused_until)
                self._next_turn = turn + 60 / self.settings.judge_requests_per_minute
            wait(self.clock, turn - now)
            if self._paused_until <= turn:
                return

    def _call(self, request: Request) -> Reply:
        self._wait_for_rate_limit()
        estimated_input = (len(request.instructions) + len(request.document)) // CHARS_PER_TOKEN
        worst_cost = self.cost(estimated_input, self.settings.judge_max_output_tokens)
        with self._lock:
            # Calls in flight count at their dearest, so that together they cannot pass the cap.
            if worst_cost and self.cache.spent + self._reserved + worst_cost > self.settings.spending_cap:
                raise StopRun(
                    f"The judge has reached the spending cap of ${self.settings.spending_cap:g}: "
                    "raise spending_cap and run the same command to go on."
                )
            self._reserved += worst_cost
            self.usage.calls += 1
        try:
            reply = self.backend.send(request)
            self._charge(
                reply, reply.input_tokens or estimated_input, reply.output_tokens or len(reply.text) // CHARS_PER_TOKEN
            )
        except TransientError as error:
            self._note_fault(error.delay)
            if isinstance(error, TimedOut):
                # Its bill is never seen. It counts against the cap, but not in `usage`, which prices a verdict.
                self.cache.charge(worst_cost)
            raise
        finally:
            with self._lock:
                self._reserved -= worst_cost
        if reply.fault:
            raise reply.fault
        return reply

    def _charge(self, reply: Reply, input_tokens: int, output_tokens: int) -> None:
        dollars = self.cost(input_tokens, output_tokens)
        with self._lock:
            self.cache.charge(dollars)
            self.usage.dollars += dollars
            self.usage.input_tokens += input_tokens
            self.usage.output_tokens += output_tokens
            self.usage.model_version = self._redact(reply.model_version)


def make_judge(settings: Settings, cache_file: Path | None = None, clock: Clock | None = None) -> Judge | None:
    """The judge that the settings name, or None for "none".

    Each back end is imported only when chosen: the local one starts JAX.
    """
    backend: Backend
    clock = clock or Clock()
    match settings.judge:
        case "none":
            return None
        case "gemini":
            from support.judge.gemini import Gemini

            backend = Gemini(with_secrets(settings), clock)
        case "openai":
            from support.judge.openai_api import OpenAICompatible

            backend = OpenAICompatible(with_secrets(settings), clock)
        case "local":
            from support.judge.local import LocalModel

            backend = LocalModel(settings)
    return Judge(backend, settings, VerdictCache(cache_file), clock)
