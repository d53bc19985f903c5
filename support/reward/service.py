"""The reward over HTTP, for our own trainer and for OpenRLHF."""

import base64
import dataclasses
import hmac
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Self

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, JsonValue, ValidationError, model_validator

from support.data.columns import parsed
from support.errors import StopRun, UserError, explain
from support.judge.apis import is_loopback
from support.records import Completion, Group, Result, Tags, Text
from support.reward.adapters import SPECIAL_TOKEN, RowReader, ends_in_opening_tag, opening_tag, score_groups
from support.reward.remote import MAX_BODY_BYTES, MAX_GROUPS, STOP_STATUS, TOKEN_VARIABLE, read_token
from support.reward.scoring import Health, LocalScorer, Scorer

_SHORTEST_OVERLAP = 16

MIN_TOKEN_CHARS = 16
OPENRLHF_USER = "openrlhf"

log = logging.getLogger(__name__)


class Queries(BaseModel):
    query: Annotated[list[Text], Field(min_length=1, max_length=MAX_GROUPS, fail_fast=True)]
    """Each prompt and its completion, decoded together with their special tokens."""
    prompts: Annotated[list[Text], Field(max_length=MAX_GROUPS, fail_fast=True)]
    labels: Annotated[list[JsonValue], Field(max_length=MAX_GROUPS)] | None = None
    """Each is a key, or an object of columns."""

    @model_validator(mode="after")
    def _same_lengths(self) -> Self:
        if not len(self.query) == len(self.prompts) == len(self.labels or self.query):
            raise ValueError("`query`, `prompts` and `labels` should be lists of one length")
        return self


def answer(scorer: Scorer, queries: Queries, stop: str = "") -> dict[str, Any]:
    """The reply to a request. Raises UserError if a row cannot be read or scored.

    `stop` is the model's stop token, if it is not among the common ones.
    """
    labels = [parsed(label) if str(label).startswith('{"') else label for label in queries.labels or []]
    rows = [label if isinstance(label, dict) else {"answer": label} for label in labels] or [{}] * len(queries.query)
    prompts = RowReader("The request", scorer).read(rows, queries.prompts)
    groups = [
        Group.of(prompt, [_completion(query, shown, stop, opening_tag(scorer))])
        for prompt, query, shown in zip(prompts, queries.query, queries.prompts, strict=True)
    ]
    results = score_groups(scorer, groups)

    def each(values: list[float]) -> float | list[float]:
        # OpenRLHF sends one query, and wraps what comes back in a list itself.
        return values[0] if len(values) == 1 else values

    return {
        "rewards": each([0.0 if result.dropped else result.scores[0].reward for result in results]),
        "scores": each([_share(result) for result in results]),
        "extra_logs": {"dropped": each([float(bool(result.dropped)) for result in results])},
    }


def _share(result: Result) -> float:
    """From 0 to 1, for dynamic filtering."""
    return 0.0 if result.dropped else result.scores[0].merit


def _completion(query: str, prompt: str, stop: str, opening: str) -> Completion:
    """What follows the prompt, less its stop token. Without one it was cut off."""
    text = _after_prompt(unicodedata.normalize("NFC", query), unicodedata.normalize("NFC", prompt))
    stops = list(re.finditer(re.escape(stop) or SPECIAL_TOKEN, text))
    end = len(text)
    for token in reversed(stops):
        if text[token.end() : end].strip():
            break
        end = token.start()
    return Completion(text=opening * ends_in_opening_tag(prompt, opening) + text[:end], truncated=end == len(text))


def _after_prompt(query: str, prompt: str) -> str:
    if query.startswith(prompt):
        return query[len(prompt) :]
    # Decoding may move spaces, and a prompt that was too long has lost its start, perhaps within a character.
    query = query.lstrip("\ufffd")
    asked, decoded = "".join(prompt.split()), "".join(query.split())
    starts = re.finditer(f"(?={re.escape(decoded[: min(_SHORTEST_OVERLAP, len(asked))])})", asked)
    for start in itertools.islice(starts, 1000):
        if decoded.startswith(kept := asked[start.start() :]) and kept:
            last = next(itertools.islice(re.finditer(r"\S", query), len(kept) - 1, None))
            return query[last.end() :]
    raise UserError("A query does not start with its prompt, so its completion cannot be found.")


class Batch(BaseModel):
    groups: Annotated[list[Group], Field(max_length=MAX_GROUPS, fail_fast=True)]
    profile: str | None = None
    label_steps: bool | None = None
    tags: Tags | None = None
    use_judge: bool = True


def make_app(scorer: LocalScorer, token: str = "") -> FastAPI:
    async def admit(request: Request) -> None:
        accepted = [f"Bearer {token}".encode()]
        if request.url.path == "/openrlhf":
            # OpenRLHF sets no headers, but its HTTP client turns a password in the URL into this one.
            accepted.append(b"Basic " + base64.b64encode(f"{OPENRLHF_USER}:{token}".encode()))
        sent = request.headers.get("authorization", "").encode()
        if token and not any(hmac.compare_digest(sent, each) for each in accepted):
            raise HTTPException(401, f"Send `Authorization: Bearer` and the service's {TOKEN_VARIABLE}.")
        # Without a token, a web page or a tunnel could reach loopback and spend the judge's budget.
        outside = {"origin", "forwarded", "x-forwarded-for"} & set(request.headers)
        if not token and (outside or not is_loopback(request.url.hostname or "")):
            raise HTTPException(403, f"Requests from a browser or through a proxy need {TOKEN_VARIABLE} to be set.")

    app = FastAPI(dependencies=[Depends(admit)], openapi_url=None)

    @app.get("/health")
    def health() -> Health:
        return scorer.health()

    @app.get("/versions/{version}")
    def files(version: str) -> dict[str, str]:
        if version not in scorer.rules.adopted:
            raise HTTPException(404, "This service has not used that version.")
        return scorer.rules.adopted[version]

    def score(body: bytes) -> list[Result]:
        with _as_http_errors():
            batch = Batch.model_validate_json(body)
            profile = scorer.profile if batch.profile is None else batch.profile
            labels = scorer.judge_labels_steps if batch.label_steps is None else batch.label_steps
            chosen = dataclasses.replace(
                scorer, profile=profile, judge_labels_steps=labels, tags=batch.tags or scorer.tags
            )
            return chosen.score(batch.groups, batch.use_judge)

    @app.post("/reward")
    async def reward(request: Request) -> dict[str, list[Result]]:
        return {"results": await run_in_threadpool(score, await _bounded_body(request))}

    def score_queries(body: bytes, stop: str) -> dict[str, Any]:
        with _as_http_errors():
            try:
                return answer(scorer, Queries.model_validate_json(body), stop)
            except UserError as error:
                log.error("%s", error)  # OpenRLHF logs only the status.
                raise

    @app.post("/openrlhf")
    async def openrlhf(request: Request, stop: str = "") -> dict[str, Any]:
        return await run_in_threadpool(score_queries, await _bounded_body(request), stop)

    return app


@contextmanager
def _as_http_errors() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise HTTPException(422, explain(error)) from None
    except UserError as error:
        raise HTTPException(STOP_STATUS if isinstance(error, StopRun) else 422, str(error)) from None


async def _bounded_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"A request may have at most {MAX_BODY_BYTES} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body).removeprefix(b"\xef\xbb\xbf")


def token_for(host: str) -> str:
    token = read_token()
    if not is_loopback(host) and len(token) < MIN_TOKEN_CHARS:
        raise UserError(
            f"To serve on {host}, set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_CHARS} characters."
        )
    return token


def serve(scorer: LocalScorer, host: str, port: int, token: str) -> None:
    uvicorn.run(make_app(scorer, token), host=host, port=port, access_log=False, timeout_keep_alive=120)
