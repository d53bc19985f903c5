"""The judge's client: calls to a back end are cached, rate-limited, retried, and within a spending cap."""

import contextlib
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import tenacity

from support.errors import StopRun, UserError
from support.facts.reading import read_completion
from support.judge.apis import redact, with_secrets
from support.judge.request import (
    Backend,
    BadVerdict,
    NeedsRoom,
    Overtaxed,
    RateLimited,
    Reply,
    Request,
    RoomyRequest,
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

CHARS_PER_TOKEN = 3
LONGEST_BACKOFF_SECONDS = 30
LONGEST_PAUSE_SECONDS = 600
"""However long a server asks for."""
TIMEOUT_ATTEMPTS = 2
"""Timeouts are too slow and too dear to use up all the attempts before a health check."""
STRIKES = 4
"""A request is to blame once it has failed this often, each time just before a health check that passed."""
WINDOW_GROUPS = 32
FEWEST_GROUPS = 8
"""The run stops if the judge is too limited for most groups of the window, and for at least this many."""
SHORTEST_SECRET_CHARS = 6
"""Anything shorter could be part of an honest verdict."""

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
Fault = TypeVar("Fault", bound=Exception)


def make_judge(settings: Settings, cache_file: Path | None = None, clock: Clock | None = None) -> "Judge | None":
    """The judge that the settings name, or None for "none". To add a kind, write a `Backend` and name it here.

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


@dataclass
class Usage:
    """What one judge has done in this process."""

    requests: int = 0
    cache_hits: int = 0
    calls: int = 0
    verdicts: int = 0
    """Calls that have come back with a usable reply."""
    dollars: float = 0
    model_version: str = ""

    @property
    def hit_rate(self) -> float:
        return self.cache_hits / max(self.requests, 1)


class Judge:
    """A back end, with its cache and its limits. Any thread may call it."""

    def __init__(self, backend: Backend, settings: Settings, cache: "VerdictCache", clock: Clock) -> None:
        self.backend = backend
        self.settings = settings
        self.cache = cache
        self.clock = clock
        self.usage = Usage()
        self._retrier = Retrier(self._health_check, settings.judge_attempts, clock)
        self._slots = threading.Semaphore(settings.judge_concurrency)
        self._lock = threading.Lock()
        self._overtaxed: dict[str, Overtaxed] = {}
        self._too_limited = deque[bool](maxlen=WINDOW_GROUPS)
        self._next_turn = self._paused_until = 0.0
        self._reserved_dollars = 0.0

    def ask(
        self, request: Request, parse: Callable[[Request, str], T], use_cache: bool = True, retry: bool = True
    ) -> T:
        """The parsed verdict on a request, from the cache or the back end.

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
        if use_cache and key in self._overtaxed:
            raise self._redacted(self._overtaxed[key])

        def fetch_verdict() -> T:
            try:
                reply = self._retrier.call(lambda: self._call(request))
            except NeedsRoom:
                reply = self._retrier.call(lambda: self._call(RoomyRequest(**vars(request))))
            text = self._redact(reply.text)
            parse(request, text)  # An invalid verdict is never cached.
            with self._lock:
                self.usage.verdicts += 1
            return parse(request, self.cache.put(key, text, self._redact(reply.model_version)))

        stop = tenacity.stop_after_attempt(self.settings.judge_attempts if retry else 1)
        try:
            with self._slots:
                return _retrying(BadVerdict, self.clock, stop=stop)(fetch_verdict)
        except BadVerdict as error:
            raise Unreadable(self._redact(str(error))) from None
        except (Unrated, StopRun) as error:
            if isinstance(error, Overtaxed):
                self._overtaxed[key] = self._redacted(error)  # Scoring the group again must not pay for this again.
            raise self._redacted(error) from None

    def note_group(self, limit_met: str | None) -> None:
        """Record which of the judge's own limits a group met, if any. Raises StopRun if most recent groups met one."""
        with self._lock:
            self._too_limited.append(bool(limit_met))
            failed, seen = sum(self._too_limited), len(self._too_limited)
        if limit_met and failed >= FEWEST_GROUPS and 2 * failed > seen:
            raise StopRun(f"The judge could not rate {failed} of the last {seen} groups: {limit_met}.")

    def cost(self, input_tokens: float, output_tokens: float) -> float:
        """The price of these tokens in US dollars."""
        per_input, per_output = self.backend.prices
        return (input_tokens * per_input + output_tokens * per_output) / 1e6

    def _call(self, request: Request) -> Reply:
        """One call to the back end, in its turn and within the cap. Whatever it costs is charged."""
        self._wait_for_turn()
        estimated_input = (len(request.instructions) + len(request.document)) // CHARS_PER_TOKEN
        worst_cost = self.cost(estimated_input, request.room * self.settings.judge_max_output_tokens)
        self._reserve(worst_cost)
        try:
            reply = self.backend.send(request)
            estimated_output = len(reply.text) // CHARS_PER_TOKEN
            dollars = self.cost(reply.input_tokens or estimated_input, reply.output_tokens or estimated_output)
            with self._lock:
                self.cache.charge(dollars)
                self.usage.dollars += dollars
                self.usage.model_version = self._redact(reply.model_version)
        except TimedOut:
            # Its bill is never seen. It counts against the cap, but not in `usage`, which prices a verdict.
            self.cache.charge(worst_cost)
            raise
        except TransientError as error:
            # A quota is shared, so the server's delay holds back every thread.
            until = self.clock.now() + min(error.delay, LONGEST_PAUSE_SECONDS)
            with self._lock:
                self._paused_until = max(self._paused_until, until)
            raise
        finally:
            with self._lock:
                self._reserved_dollars -= worst_cost
        if reply.fault:
            raise reply.fault
        return reply

    def _wait_for_turn(self) -> None:
        while True:
            with self._lock:
                now = self.clock.now()
                turn = max(now, self._next_turn, self._paused_until)
                self._next_turn = turn + 60 / self.settings.judge_requests_per_minute
            _sleep(self.clock, turn - now)
            if self._paused_until <= turn:  # No pause began meanwhile.
                return

    def _reserve(self, dollars: float) -> None:
        """Count a call in flight at its dearest, so that such calls cannot together pass the cap."""
        with self._lock:
            if dollars and self.cache.spent + self._reserved_dollars + dollars > self.settings.spending_cap:
                raise StopRun(
                    f"The judge has reached the spending cap of ${self.settings.spending_cap:g}: "
                    "raise spending_cap and run the same command to go on."
                )
            self._reserved_dollars += dollars
            self.usage.calls += 1

    def _health_check(self) -> None:
        """Send a small request of the usual kind. Whatever the model makes of it, the server is up."""
        prompt = Prompt(prompt="What is 1 + 1?", answer="2")
        reading = read_completion(prompt, Completion(text="1 + 1 = 2"))
        request, _ = rating_request(Rubric("Rate each candidate."), prompt, [(reading.layout, reading.facts)])
        with contextlib.suppress(BadVerdict, Unreadable):
            self._call(request)

    def _redact(self, text: str) -> str:
        return redact(text, (each for each in self.backend.secrets if len(each) >= SHORTEST_SECRET_CHARS))

    def _redacted(self, error: Fault) -> Fault:
        """A new error of the same kind, without secrets."""
        return type(error)(self._redact(str(error)))


class VerdictCache:
    """Verdicts by the hash of their request, and the dollars spent so far, in one SQLite file."""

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


class Retrier:
    """Makes the calls to one server, from any thread, and tells an outage from a request that the server fails on.

    `health_check` sends a small neutral request, and raises TransientError unless it is answered.
    """

    def __init__(self, health_check: Callable[[], object], attempts: int, clock: Clock) -> None:
        self._health_check = health_check
        self._attempts = attempts
        self._clock = clock
        self._checking = threading.Lock()
        self.outage: str | None = None
        """Why the server is taken to be down, until it answers again."""

    def call(self, send: Callable[[], T]) -> T:
        """What `send` returns, after retrying each TransientError.

        Raises Unavailable if the server is down or rate-limited, or the deadline comes first. Raises Unreadable if
        it fails on this request alone. During an outage only the health check is sent.
        """
        strikes = 0

        def after_failure(state: Any) -> None:
            nonlocal strikes
            fault = state.outcome.exception()
            attempts = min(self._attempts, TIMEOUT_ATTEMPTS) if isinstance(fault, TimedOut) else self._attempts
            if state.attempt_number < attempts:
                return
            if isinstance(fault, RateLimited):  # A health check may fit in a quota that no real request does.
                self._declare_outage(fault)
            self._require_health()
            strikes += 1
            if strikes == STRIKES:
                blame = Overtaxed if isinstance(fault, TimedOut) else Unreadable
                raise blame(f"{fault}, though a health check passes")

        if self.outage:
            self._require_health()
        result = _retrying(TransientError, self._clock, after=after_failure)(send)
        self.outage = None
        return result

    def _require_health(self) -> None:
        """Raise Unavailable unless a health check passes. Threads that wait for one that fails share its answer."""
        waited = self._checking.locked()
        with self._checking:
            if waited and self.outage:
                raise Unavailable(self.outage)
            try:
                self._health_check()
            except TransientError as fault:
                self._declare_outage(fault)
            self.outage = None

    def _declare_outage(self, fault: TransientError) -> NoReturn:
        self.outage = str(fault)
        raise Unavailable(str(fault)) from None


def map_until_outage(
    work: Callable[[Item], T],
    items: Sequence[Item],
    lost: Callable[[str], T],
    threads: int,
    stopped: Callable[[str], T] | None = None,
) -> list[T]:
    """`work` on each item, in threads. One that raises Unavailable, and each not yet begun, gives `lost(reason)`.

    StopRun is raised, unless `stopped` is given, which then acts for it as `lost` does.
    """
    ends: list[T] = []

    def attempt(item: Item) -> T:
        try:
            return ends[0] if ends else work(item)
        except Unavailable as error:
            end = lost(str(error))
        except StopRun as error:
            if not stopped:
                raise
            end = stopped(str(error))
        ends.append(end)
        return end

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(attempt, items))


def _retrying(fault: type[Exception], clock: Clock, **options: Any) -> tenacity.Retrying:
    """Retries this kind of fault, after waits that double from one second. `options` are tenacity's."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(fault),
        wait=tenacity.wait_exponential(max=LONGEST_BACKOFF_SECONDS) + tenacity.wait_random(0, 0.5),
        sleep=lambda seconds: _sleep(clock, seconds),
        reraise=True,
        **options,
    )


def _sleep(clock: Clock, seconds: float) -> None:
    """Sleep, or raise Unavailable if the deadline would come first."""
    if seconds >= clock.left():
        raise Unavailable("the time limit came before the answer")
    if seconds > 0:
        clock.sleep(seconds)
