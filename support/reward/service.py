"""The reward over HTTP."""

import base64
import dataclasses
import hmac
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, ValidationError

from support.errors import StopRun, UserError, explain
from support.judge.addresses import is_loopback
from support.records import Group, Result, Tags
from support.reward import for_openrlhf
from support.reward.remote import MAX_BODY_BYTES, MAX_GROUPS, STOP_STATUS, TOKEN_VARIABLE, read_token
from support.reward.scoring import Health, LocalScorer

MIN_TOKEN_CHARS = 16
OPENRLHF_USER = "openrlhf"

log = logging.getLogger(__name__)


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
                return for_openrlhf.answer(scorer, for_openrlhf.Queries.model_validate_json(body), stop)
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
