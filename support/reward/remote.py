"""Score through `show-your-work serve`."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2

from support.errors import StopRun, UserError
from support.judge.apis import bounded_client, is_private
from support.judge.client import Judge, Retrier, map_until_outage
from support.judge.request import RateLimited, TimedOut, TransientError, Unavailable, Unrated, Unreadable
from support.records import TAGS, Group, Result
from support.reward.rules import FILES, version_of
from support.reward.scoring import Health
from support.reward.versions import archive_version
from support.run.clock import Clock
from support.settings import Settings

TOKEN_VARIABLE = "REWARD_TOKEN"
MAX_BODY_BYTES = 4 << 20
MAX_GROUPS = 256
STOP_STATUS = 424
TIMEOUT_SECONDS = 600
SMALL_REQUEST_SECONDS = 60
FIRST_HEALTH_SECONDS = 10
HEALTH_SECONDS = 2
ATTEMPTS = 5
SPLIT_CONCURRENCY = 8


def read_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


class RemoteScorer:
    """The service's client. Each version of the rules that scores a group is copied into `archive`."""

    judge: Judge | None = None
    settings: Settings | None = None

    def __init__(
        self,
        url: str,
        profile: str = "",
        label_steps: bool = False,
        archive: Path | None = None,
        clock: Clock | None = None,
        tags: tuple[str, ...] = TAGS,
    ) -> None:
        address = httpx2.URL(url.rstrip("/").removesuffix("/reward"))
        token = read_token()
        if address.scheme not in ("http", "https") or address.userinfo or address.query:
            raise UserError(
                f"reward_url should be a plain http or https address. A secret belongs in {TOKEN_VARIABLE}."
            )
        if token and address.scheme == "http" and not is_private(address.host):
            raise UserError(f"reward_url must use https, or {TOKEN_VARIABLE} would cross the internet in the clear.")
        clock = clock or Clock()
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self._client = bounded_client(clock, base_url=address, headers=headers)
        self._retrier = Retrier(lambda: self._score([], False, SMALL_REQUEST_SECONDS), ATTEMPTS, clock)
        self.tags = tags
        self._options = {"profile": profile, "label_steps": label_steps, "tags": tags}
        self._archive = archive
        self._has_answered = False
        self._health: Health | None = None

    def health(self) -> Health:
        """The service's state, or its last known one if it does not answer soon. Raises StopRun if there is none."""
        if not self._health:
            try:
                self._health = Health(**self._request("GET", "/health", FIRST_HEALTH_SECONDS))
            except (TransientError, Unrated, TypeError) as error:
                reason = f"The reward service cannot be reached ({error}): start it, or check reward_url."
                raise StopRun(reason) from None
        elif not self._retrier.outage:
            with contextlib.suppress(StopRun, TransientError, Unrated, TypeError):
                self._health = Health(**self._request("GET", "/health", HEALTH_SECONDS))
        return self._health

    def score(self, groups: Sequence[Group], use_judge: bool = True) -> list[Result]:
        """A result for each group. If the service or its judge is down, it is `dropped` with `outage`.

        A group that by itself makes the service fail is dropped without `outage`, and the others are scored.
        """
        try:
            return self._score_or_split(groups, use_judge)
        except Unrated as error:
            return [_failed(str(error), isinstance(error, Unavailable)) for _ in groups]

    def _score_or_split(self, groups: Sequence[Group], use_judge: bool) -> list[Result]:
        try:
            return self._retrier.call(lambda: self._score(groups, use_judge, TIMEOUT_SECONDS))
        except Unreadable as error:
            if len(groups) == 1:
                return [_failed(str(error), outage=False)]
        return map_until_outage(
            lambda group: self._score_or_split([group], use_judge)[0], groups, _failed, threads=SPLIT_CONCURRENCY
        )

    def _score(self, groups: Sequence[Group], use_judge: bool, timeout: float) -> list[Result]:
        body = {"groups": [group.model_dump(exclude_none=True) for group in groups], "use_judge": use_judge}
        reply = self._request("POST", "/reward", timeout, body | self._options)
        try:
            results = [Result.model_validate(result) for result in reply["results"]]
            for result, group in zip(results, groups, strict=True):
                if not result.dropped and len(result.scores) != len(group.completions):
                    raise ValueError("not one score a completion")
        except (KeyError, TypeError, ValueError):
            raise TransientError("its reply is not one result a group") from None
        for version in {result.version for result in results}:
            self._keep(version)
        return results

    def _keep(self, version: str) -> None:
        """Copy this version of the service's rules into the archive. They are never run here."""
        if self._archive and version.isalnum() and not (self._archive / version / FILES[-1]).exists():
            sources = self._request("GET", f"/versions/{version}", SMALL_REQUEST_SECONDS)
            if set(sources) != set(FILES) or version_of(sources) != version:
                raise TransientError("its rules do not match their version")
            archive_version(self._archive, sources)

    def _request(self, method: str, path: str, timeout: float, body: Any = None) -> Any:
        try:
            response = self._client.request(method, path, json=body, timeout=timeout)
            if response.status_code in (401, 403):
                raise StopRun(f"The reward service refused the request: give both sides the same {TOKEN_VARIABLE}.")
            if response.status_code in (413, 422, STOP_STATUS):
                raise StopRun(f"The reward service says: {response.json()['detail']}")
            if response.status_code == 404 and not self._has_answered:
                raise Unrated("HTTP 404")  # A wrong address. Later it would be a tunnel that has lost its far end.
            if response.status_code != 200:
                raise (RateLimited if response.status_code == 429 else TransientError)(f"HTTP {response.status_code}")
            reply, self._has_answered = response.json(), True
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            kind = TimedOut if isinstance(error, httpx2.ReadTimeout) else TransientError
            raise kind(type(error).__name__) from None
        return reply


def _failed(reason: str, outage: bool = True) -> Result:
    return Result(version="", dropped=f"the reward service failed ({reason})", outage=outage)
