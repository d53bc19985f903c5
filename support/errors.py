"""Errors that are shown as a sentence, without a traceback."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError


class _Sentence(BaseException):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


class UserError(_Sentence, Exception):
    """Something the user can put right. The message says what and how."""


class Interrupted(_Sentence, KeyboardInterrupt):
    """The user stopped the run. The message says what was saved."""


class StopRun(UserError):
    """No later group can be scored either, so the run saves a checkpoint and ends."""


def nearest(name: str, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(name.lower(), list(valid), n=1, cutoff=0)[0]


def explain(error: ValidationError) -> str:
    """Pydantic's first few complaints on one line, without the input, which may be long or private."""
    complaints = []
    for item in error.errors()[:3]:
        place = ".".join(map(str, item["loc"]))
        message = item["msg"].removeprefix("Value error, ")
        complaints.append(f"{place}: {message}" if place else message)
    return "; ".join(complaints)
