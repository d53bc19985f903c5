"""The judge's client: calls to a back end are cached, rate-limited, retried, and within a spending cap."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tenacity

from support.errors import StopRun
from support.facts.reading import read_completion
from support.judge.cache import VerdictCache
from support.judge.outages import Retrier, backoff, wait
from support.judge.request import (
    Backend,
    BadVerdict,
    Overtaxed,
    Reply,
    Request,
    Rubric,
    TimedOut,
    TransientError,
    Unrated,
    Unreadable,
    rating_request,
)
from support.judge.secrets import redact, with_secrets
from support.judge.strain import Strain
from support.records import Completion, Prompt
from support.run.clock import Clock
from support.settings import Settings

T = TypeVar("T")
CHARS_PER_TOKEN = 3
LONGEST_WAIT_SECONDS = 600
SHORTEST_SECRET_CHARS = 6
"""Anything shorter could be part of an honest verdict."""
_SUM = Prompt(prompt="What is 1 + 1?", answer="2")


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
