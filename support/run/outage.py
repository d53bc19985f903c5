"""Wait for a judge or a reward service that is down."""

import itertools
from collections.abc import Callable
from typing import TypeVar

from support.errors import StopRun
from support.run.clock import Clock

T = TypeVar("T")
PAUSES_SECONDS = (10, 20, 40, 60)
REMIND_SECONDS = 600
LONGEST_HOURS = 12
"""So that a run with no time limit ends too."""


def wait_out(
    result: T, outage: Callable[[T], str | None], again: Callable[[], T], clock: Clock, say: Callable[[str], None]
) -> T:
    """This result or, while `outage` finds a reason in it, that of trying `again` after a pause.

    At the clock's deadline it returns the last one as it is. Raises StopRun after `LONGEST_HOURS`.
    """
    began, told = clock.now(), 0
    for pause in itertools.chain(PAUSES_SECONDS, itertools.repeat(PAUSES_SECONDS[-1])):
        reason, waited = outage(result), clock.now() - began
        if not reason or clock.left() <= pause:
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
