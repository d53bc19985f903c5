"""Score through `show-your-work serve`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx2
import tenacity

from support.errors import StopRun, UserError
from support.judge.addresses import is_private
from support.judge.client import Judge
from support.judge.request import TransientError
from support.records import Group, Result
from support.reward.rules import FILES, version_of
from support.reward.scoring import Health
from support.reward.versions import archive_version
from support.run.clock import Clock

TOKEN_VARIABLE = "REWARD_TOKEN"
MAX_BODY_BYTES = 4 << 20
MAX_GROUPS = 256
STOP_STATUS = 424
TIMEOUT_SECONDS = 600
ATTEMPTS = 5


def read_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "").strip()


class RemoteScorer:
    judge: Judge | None = None

    def __init__(
        self,
        url: str,
        profile: str = "",
        label_steps: bool = False,
        archive: Path | None = None,
        clock: Clock | None = None,
    ) -> None:
        address, token = httpx2.URL(url.rstrip("/").removesuffix("/reward")), read_token()
        if address.scheme not in ("http", "https") or address.userinfo or address.query:
            raise UserError(
                f"reward_url should be a plain http or https address. A secret belongs in {TOKEN_VARIABLE}."
            )
        if token and address.scheme == "http" and not is_private(address.host):
            raise UserError(f"reward_url must use https, or {TOKEN_VARIABLE} would cross the internet in the clear.")
        self._client = httpx2.Client(base_url=address, headers={"authorization": f"Bearer {token}"} if token else {})
        self._options = {"profile": profile, "label_steps": label_steps}
        self._archive, self._clock = archive, clock or Clock()
        self._health: Health | None = None

    def health(self) -> Health:
        """The service's state, or during an outage its last known one. Raises StopRun if it has never answered."""
        try:
            self._health = Health(**self._request("GET", "/health", timeout=10))
        except (TransientError, TypeError) as error:
            if not self._health:
                raise StopRun(
                    f"The reward service cannot be reached ({error}): start it, or check reward_url."
                ) from None
        assert self._health
        return self._health

    def score(self, groups: Sequence[Group], use_judge: bool = True) -> list[Result]:
        body = {"groups": [group.model_dump(exclude_none=True) for group in groups], "use_judge": use_judge}
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(ATTEMPTS) | (lambda _: self._clock.left() < 30),  # type: ignore[operator]
            wait=tenacity.wait_exponential(),
            sleep=self._clock.sleep,
            reraise=True,
        )
        try:
            return retrying(self._score, body | self._options, groups)
        except TransientError as error:
            return [Result(version="", dropped=f"the reward service failed ({error})") for _ in groups]

    def _score(self, body: dict[str, Any], groups: Sequence[Group]) -> list[Result]:
        reply = self._request("POST", "/reward", body)
        try:
            results = [Result.model_validate(result) for result in reply["results"]]
            if any(not r.dropped and len(r.scores) != len(g.completions) for r, g in zip(results, groups, strict=True)):
                raise ValueError("not one score a completion")
        except (KeyError, TypeError, ValueError):
            raise TransientError("its reply is not one result a group") from None
        for version in {result.version for result in results}:
            self._keep(version)
        return results

    def _keep(self, version: str) -> None:
        """Copy this version of the service's rules into the archive. They are never run here."""
        if self._archive and version.isalnum() and not (self._archive / version / FILES[-1]).exists():
            sources = self._request("GET", f"/versions/{version}")
            if set(sources) != set(FILES) or version_of(sources) != version:
                raise TransientError("its rules do not match their version")
            archive_version(self._archive, sources)

    def _request(self, method: str, path: str, body: Any = None, timeout: float = TIMEOUT_SECONDS) -> Any:
        try:
            response = self._client.request(method, path, json=body, timeout=max(1, min(timeout, self._clock.left())))
            if response.status_code in (401, 403):
                raise StopRun(f"The reward service refused the request: give both sides the same {TOKEN_VARIABLE}.")
            if response.status_code in (413, 422, STOP_STATUS):
                raise StopRun(f"The reward service says: {response.json()['detail']}")
            if response.status_code != 200:
                raise TransientError(f"HTTP {response.status_code}")
            return response.json()
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            raise TransientError(type(error).__name__) from None
