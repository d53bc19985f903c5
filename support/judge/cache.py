"""Verdicts and what they cost, in one SQLite file. Rewards are not cached: rules change, verdicts do not."""

import sqlite3
import threading
from pathlib import Path

from support.errors import UserError
from support.run.storage import refuse_newer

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


class VerdictCache:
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
