"""The reward over HTTP."""

import dataclasses
import hmac
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, ValidationError

from support.addresses import is_loopback
from support.errors import StopRun, UserError, explain
from support.records import Group, Result
from support.reward.remote import MAX_BODY_BYTES, MAX_GROUPS, STOP_STATUS, TOKEN_VARIABLE, read_token
from support.reward.scoring import Health, LocalScorer

MIN_TOKEN_CHARS = 16


class Batch(BaseModel):
    groups: Annotated[list[Group], Field(max_length=MAX_GROUPS, fail_fast=True)]
    profile: str | None = None
    label_steps: bool | None = None
    use_judge: bool = True


def make_app(scorer: LocalScorer, token: str = "") -> FastAPI:
    async def admit(request: Request) -> None:
        if token and not hmac.compare_digest(
            request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()
        ):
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
        try:
            batch = Batch.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
            profile = scorer.profile if batch.profile is None else batch.profile
            labels = scorer.judge_labels_steps if batch.label_steps is None else batch.label_steps
            judge = scorer.judge if batch.use_judge else None
            chosen = dataclasses.replace(scorer, judge=judge, profile=profile, judge_labels_steps=labels)
            return chosen.score(batch.groups)
        except ValidationError as error:
            raise HTTPException(422, explain(error)) from None
        except UserError as error:
            raise HTTPException(STOP_STATUS if isinstance(error, StopRun) else 422, str(error)) from None

    @app.post("/reward")
    async def reward(request: Request) -> dict[str, list[Result]]:
        return {"results": await run_in_threadpool(score, await _bounded_body(request))}

    return app


async def _bounded_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"A request may have at most {MAX_BODY_BYTES} bytes.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def token_for(host: str) -> str:
    token = read_token()
    if not is_loopback(host) and len(token) < MIN_TOKEN_CHARS:
        raise UserError(
            f"To serve on {host}, set {TOKEN_VARIABLE} to a secret of at least {MIN_TOKEN_CHARS} characters."
        )
    return token


def serve(scorer: LocalScorer, host: str, port: int, token: str) -> None:
    uvicorn.run(make_app(scorer, token), host=host, port=port, access_log=False, timeout_keep_alive=120)
