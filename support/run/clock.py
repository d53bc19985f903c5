"""Wall-clock time and a deadline, in one object that a test can replace."""

import math
import os
import time

from support.settings import Settings

STARTED_AT = "SYW_STARTED_AT"
"""The launcher sets this variable, so that installing and earlier notebooks count against the limit."""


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
