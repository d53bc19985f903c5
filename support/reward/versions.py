"""Follow the reward's files as they are edited, and keep the last good version in force."""

import threading
import time
from collections.abc import Iterable
from pathlib import Path

from support.errors import UserError
from support.records import Prompt
from support.reward import examples
from support.reward.probes import describe, find_fault, varied
from support.reward.rules import Rules, Sources, read_sources, version_of
from support.run.storage import write_whole

SETTLE_SECONDS = 0.05


def archive_version(archive: Path, sources: Sources) -> None:
    for name, text in sources.items():
        write_whole(archive / version_of(sources) / name, text)


class LiveRules:
    def __init__(
        self, folder: Path, archive: Path | None = None, profile: str = "", prompts: Iterable[Prompt] = ()
    ) -> None:
        """Follow the rules in `folder`. Each version adopted is kept in `archive`, whose last outlives a restart.

        A version is probed on `prompts`, or else on those that have been scored so far. Until there are
        any, built-in ones stand in, and a first version that fails only on those is taken on trust.
        """
        self.folder, self._archive, self._profile = folder, archive, profile
        self.adopted: dict[str, Sources] = {}
        self._prompts = varied(prompts)
        self._learns_prompts, self._on_trust = not self._prompts, False
        self._lock = threading.Lock()
        self._rules: Rules | None = None
        self._seen: Sources | str | None = None
        self._error: str | None = None
        self.current()

    def current(self, prompts: Iterable[Prompt] = ()) -> tuple[Rules, str | None]:
        """The version in force for these prompts, and why the files on disk are not it, if they are not."""
        with self._lock:
            had_prompts = bool(self._prompts)
            self._prompts = varied([*self._prompts, *prompts]) if self._learns_prompts else self._prompts
            if self._prompts and not had_prompts:
                self._seen = None
            self._refresh()
            if not self._rules and self._archive and (self._archive / "last_good").exists():
                self._adopt(read_sources(self._archive / (self._archive / "last_good").read_text()))
            if not self._rules or (self._on_trust and self._prompts):
                self._prompts = []  # Others may yet suit it.
                raise UserError(f"The reward in {self.folder} cannot be used. {self._error}")
            return self._rules, self._error

    def refusal(self) -> str:
        """A sentence that says why the files on disk are not in force, or "" if they are."""
        error = self.current()[1]
        return f"Your edit in {self.folder} was not adopted, so the last good rules are used. {error}" if error else ""

    def _read(self) -> Sources | str:
        try:
            return read_sources(self.folder)
        except OSError as error:
            return f"{Path(error.filename).name} cannot be read: {error.strerror}"
        except UnicodeDecodeError:
            return "One of its files is not UTF-8 text: save it as UTF-8"

    def _refresh(self) -> None:
        found = self._read()
        if found == self._seen:
            return
        time.sleep(SETTLE_SECONDS)
        if self._read() != found and self._rules:
            self._seen, self._error = None, "The files are still being written"
            return
        self._seen = found
        if isinstance(found, str):
            self._error = found
            return
        prompts, known = self._prompts or [examples.PENS, examples.BAKERY], version_of(found) in self.adopted
        fault = None if known else find_fault(found, {self._profile}, prompts)
        self._error = fault.reason if fault else None
        if not fault:
            self._adopt(found)
        elif fault.on_these_prompts and not self._prompts and (self._on_trust or not self._rules):
            self._rules, self._on_trust, self._error = Rules(found), True, None

    def _adopt(self, sources: Sources) -> None:
        try:
            rules = Rules(sources)
        except Exception as error:  # It passed in another process, and may still fail in this one.
            self._error = describe(error)
            return
        if self._archive:
            archive_version(self._archive, sources)
            write_whole(self._archive / "last_good", rules.version)
        self._rules, self.adopted[rules.version], self._on_trust = rules, sources, False
