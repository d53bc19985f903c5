"""Wall-clock time, a deadline, and waiting out an outage until it."""

import itertools
import math
import os
import time
from collections.abc import Callable
from typing import TypeVar

from support.errors import StopRun
from support.settings import Settings

STARTED_AT = "SYW_STARTED_AT"
"""The launcher sets this variable, so that installing and earlier notebooks count against the limit."""

T = TypeVar("T")
PAUSES_SECONDS = (10, 20, 40, 60)
REMIND_SECONDS = 600
LONGEST_HOURS = 12
"""So that a run with no time limit ends too."""


class Clock:
    def __init__(self) -> None:
        self.started = float(os.environ.get(STARTED_AT) or self.now())
        self.deadline = math.inf

    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def left(self) -> float:
        """Seconds until the deadline."""
        return self.deadline - self.now()

    def keep_back(self, settings: Settings, share_of_reserve: float) -> None:
        """Set the deadline this share of `reserve_minutes` before the session's limit, if it has one."""
        limit = 3600 * settings.time_limit_hours or math.inf
        self.deadline = self.started + limit - 60 * settings.reserve_minutes * share_of_reserve


def wait_out(
    result: T,
    outage: Callable[[T], str | None],
    again: Callable[[], T],
    clock: Clock,
    say: Callable[[str], None],
    patience: float = math.inf,
) -> T:
    """This result or, while `outage` finds a reason in it, that of trying `again` after a pause.

    At the clock's deadline, or after `patience` seconds, it returns the last one as it is.
    Raises StopRun after `LONGEST_HOURS`.
    """
    began, told = clock.now(), 0
    for pause in itertools.chain(PAUSES_SECONDS, itertools.repeat(PAUSES_SECONDS[-1])):
        reason, waited = outage(result), clock.now() - began
        if not reason or min(clock.left(), patience - waited) <= pause:
            break
        if waited > 3600 * LONGEST_HOURS:
            raise StopRun(f"The outage has lasted {LONGEST_HOURS} hours ({reason}). When it is over, run this again.")
        if waited >= told * REMIND_SECONDS:
            so_far = f" after {waited / 60:.0f} minutes" * bool(told)
            say(f"Waiting out an outage{so_far}: {reason}. No steps or prompts are spent on it.")
            told += 1
        clock.sleep(pause)
        result = again()
    if told:
        say("Time ran out during the outage." if reason else f"The outage is over, after {waited / 60:.0f} minutes.")
    return result
