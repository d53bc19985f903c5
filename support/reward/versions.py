"""Follow the reward's files as they are edited, and keep the last good version in force."""

import threading
import time
from pathlib import Path

from support.errors import UserError
from support.reward.probes import describe, find_fault
from support.reward.rules import Rules, Sources, read_sources, version_of
from support.storage import write_whole

SETTLE_SECONDS = 0.05


def archive_version(archive: Path, sources: Sources) -> None:
    for name, text in sources.items():
        write_whole(archive / version_of(sources) / name, text)


class LiveRules:
    def __init__(self, folder: Path, archive: Path | None = None, profile: str = "") -> None:
        """With an archive, every version adopted is kept there, and the last one outlives a restart."""
        self.folder, self._archive, self._profile = folder, archive, profile
        self.adopted: dict[str, Sources] = {}
        self._lock = threading.Lock()
        self._rules: Rules | None = None
        self._seen: Sources | str | None = None
        self._error: str | None = None
        self._refresh()
        if not self._rules and archive and (archive / "last_good").exists():
            self._adopt(read_sources(archive / (archive / "last_good").read_text()))
        if not self._rules:
            raise UserError(f"The reward in {folder} cannot be used. {self._error}")

    def current(self) -> tuple[Rules, str | None]:
        """The version in force, and why the files on disk are not it, if they are not."""
        with self._lock:
            self._refresh()
            assert self._rules
            return self._rules, self._error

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
        known = version_of(found) in self.adopted
        self._error = None if known else find_fault(found, {self._profile})
        if not self._error:
            self._adopt(found)

    def _adopt(self, sources: Sources) -> None:
        try:
            rules = Rules(sources)
        except Exception as error:  # It passed in another process, and may still fail in this one.
            self._error = describe(error)
            return
        if self._archive:
            archive_version(self._archive, sources)
            write_whole(self._archive / "last_good", rules.version)
        self._rules, self.adopted[rules.version] = rules, sources
