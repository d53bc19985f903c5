"""Retry calls to a server, and tell a server that is down from a request that it cannot take."""

import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from support.judge.request import Overtaxed, RateLimited, TimedOut, TransientError, Unavailable, Unreadable
from support.run.clock import Clock

Item = TypeVar("Item")
T = TypeVar("T")
STRIKES = 4
"""A request is to blame once it has failed this often in a row, each time just before a trial that passed."""
LONGEST_BACKOFF_SECONDS = 30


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
