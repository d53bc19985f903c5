"""Stop a run whose judge passes a small trial but cannot cope with real groups."""

import threading
from collections import deque

from support.errors import StopRun

WINDOW_GROUPS = 32
FEWEST_GROUPS = 8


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
