"""The reward over HTTP, for our own trainer and for OpenRLHF."""

import base64
import codecs
import dataclasses
import hmac
import itertools
import logging
import re
import unicodedata
from typing import Annotated, Any, Self

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, JsonValue, ValidationError, model_validator

from support.data.columns import parsed
from support.errors import StopRun, UserError, explain
from support.judge.apis import is_loopback
from support.records import Completion, Group, Result, Tags, Text
from support.reward.adapters import SPECIAL_TOKEN, RowReader, ends_in_opening_tag, opening_tag, score_groups
from support.reward.remote import MAX_BODY_BYTES, MAX_GROUPS, STOP_STATUS, TOKEN_VARIABLE, read_token
from support.reward.scoring import Health, LocalScorer, Scorer

MIN_TOKEN_CHARS = 16
OPENRLHF_USER = "openrlhf"
SHORTEST_OVERLAP_CHARS = 16

log = logging.getLogger(__name__)


class Batch(BaseModel):
    """The body of POST /reward. An option that is left out is the service's own."""

    groups: Annotated[list[Group], Field(max_length=MAX_GROUPS, fail_fast=True)]
    profile: str | None = None
    label_steps: bool | None = None
    tags: Tags | None = None
    use_judge: bool = True


class Queries(BaseModel):
    """The body of POST /openrlhf."""

    query: Annotated[list[Text], Field(min_length=1, max_length=MAX_GROUPS, fail_fast=True)]
    """Each prompt and its completion, decoded together with their special tokens."""
    prompts: Annotated[list[Text], Field(max_length=MAX_GROUPS, fail_fast=True)]
    labels: Annotated[list[JsonValue], Field(max_length=MAX_GROUPS, fail_fast=True)] | None = None
    """Each is a gold answer, or an object of columns."""

    @model_validator(mode="after")
    def _same_lengths(self) -> Self:
        if not len(self.query) == len(self.prompts) == len(self.labels or self.query):
            raise ValueError("`query`, `prompts` and `labels` should be lists of one length")
        return self


def serve(scorer: LocalScorer, host: str, port: int, token: str) -> None:
    uvicorn.run(make_app(scorer, token), host=host, port=port, access_log=False, timeout_keep_alive=120)


def token_for(host: str) -> str:
    """The token that clients must send, or "". Raises UserError if this address needs one and there is none."""
    token = read_token()
    if not is_loopback(host) and len(token) < MIN_TOKEN_CHARS:
        raise UserError(
            f"To serve on {host}, set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_CHARS} characters."
        )
    return token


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

    app = FastAPI(
        dependencies=[Depends(admit)],
        exception_handlers={ValidationError: _refusal, UserError: _refusal},
        openapi_url=None,
    )

    @app.get("/health")
    def health() -> Health:
        return scorer.health()

    @app.get("/versions/{version}")
    def files(version: str) -> dict[str, str]:
        if version not in scorer.rules.adopted:
            raise HTTPException(404, "This service has not used that version.")
        return scorer.rules.adopted[version]

    @app.post("/reward")
    def reward(body: Annotated[bytes, Depends(_bounded_body)]) -> dict[str, list[Result]]:
        batch = Batch.model_validate_json(body)
        options = {"profile": batch.profile, "judge_labels_steps": batch.label_steps, "tags": batch.tags}
        given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        return {"results": dataclasses.replace(scorer, **given).score(batch.groups, batch.use_judge)}

    @app.post("/openrlhf")
    def openrlhf(body: Annotated[bytes, Depends(_bounded_body)], stop: str = "") -> dict[str, Any]:
        try:
            return _score_queries(scorer, Queries.model_validate_json(body), stop)
        except UserError as error:
            log.error("%s", error)  # OpenRLHF logs only the status.
            raise

    return app


async def _refusal(_: Request, error: Exception) -> JSONResponse:
    detail = explain(error) if isinstance(error, ValidationError) else str(error)
    return JSONResponse({"detail": detail}, STOP_STATUS if isinstance(error, StopRun) else 422)


async def _bounded_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"A request may have at most {MAX_BODY_BYTES} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body).removeprefix(codecs.BOM_UTF8)


def _score_queries(scorer: Scorer, queries: Queries, stop: str) -> dict[str, Any]:
    """The reply to OpenRLHF. Raises UserError if a row cannot be read or scored.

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
        "scores": each([0.0 if result.dropped else result.scores[0].merit for result in results]),
        "extra_logs": {"dropped": each([float(bool(result.dropped)) for result in results])},
    }


def _completion(query: str, prompt: str, stop: str, opening: str) -> Completion:
    """What follows the prompt, less its stop token. Without one it was cut off."""
    text = _after_prompt(unicodedata.normalize("NFC", query), unicodedata.normalize("NFC", prompt))
    stops = list(re.finditer(re.escape(stop) or SPECIAL_TOKEN, text))
    end = len(text)
    for token in reversed(stops):
        if text[token.end() : end].strip():
            break
        end = token.start()
    prefix = opening if ends_in_opening_tag(prompt, opening) else ""
    return Completion(text=prefix + text[:end], truncated=end == len(text))


def _after_prompt(query: str, prompt: str) -> str:
    if query.startswith(prompt):
        return query[len(prompt) :]
    # Decoding may move spaces, and a prompt that was too long has lost its start, perhaps within a character.
    query = query.lstrip("\ufffd")
    asked, decoded = "".join(prompt.split()), "".join(query.split())
    starts = re.finditer(f"(?={re.escape(decoded[: min(SHORTEST_OVERLAP_CHARS, len(asked))])})", asked)
    for start in itertools.islice(starts, 1000):
        if decoded.startswith(kept := asked[start.start() :]) and kept:
            last = next(itertools.islice(re.finditer(r"\S", query), len(kept) - 1, None))
            return query[last.end() :]
    raise UserError("A query does not start with its prompt, so its completion cannot be found.")
