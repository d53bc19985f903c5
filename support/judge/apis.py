"""What the paid judges share: their prices, their secrets, and an HTTP client with a bounded time."""

import asyncio
import base64
import functools
import ipaddress
import json
import os
import re
import threading
import weakref
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import httpx2

from support.errors import UserError
from support.redaction import revealed, secrets_in
from support.run.clock import Clock
from support.sections import JudgeSettings
from support.settings import Settings

# US dollars for a million tokens in and out, on the paid standard tier, as listed for January 2027.
LISTED = {
    "gemini-2.5-flash-lite": (0.10, 0.40),
    "gemini-3.1-flash-lite": (0.25, 1.50),
    "gemini-3.5-flash-lite": (0.30, 2.50),
    "gemini-3.5-flash": (1.50, 9.00),
    "gemini-3.6-flash": (1.50, 7.50),
    "gemini-3.7-flash": (1.50, 7.50),
    "gemini-3.8-flash": (1.50, 7.50),
    "gemini-4-hydrogen": (1.50, 7.50),
    "gemini-helium": (1.50, 7.50),
}

SHORTEST_CALL_SECONDS = 1

_loop_lock = threading.Lock()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private(host: str) -> bool:
    """Whether a host is on this machine or its own network. A name without dots is not on the internet."""
    try:
        return ipaddress.ip_address(host).is_private
    except ValueError:
        return "." not in host


def prices_for(model: str, settings: JudgeSettings, self_hosted: bool = False) -> tuple[float, float]:
    """US dollars for a million tokens in, and out. The settings override the list. Raises UserError if unknown."""
    listed = (0.0, 0.0) if self_hosted else LISTED.get(model, (None, None))
    per_input = listed[0] if settings.judge_input_price is None else settings.judge_input_price
    per_output = listed[1] if settings.judge_output_price is None else settings.judge_output_price
    if per_input is None or per_output is None:
        raise UserError(
            f"The price of {model!r} is not known, so the spending cap could not hold. Check judge_model, or set "
            "judge_input_price and judge_output_price, in dollars for a million tokens (0 if it is free). "
            "For the evaluation's own judge, these names start with eval_."
        )
    return per_input, per_output


def with_secrets(settings: Settings) -> Settings:
    """The settings with the hidden values that their judge needs put back. Raises UserError if one is not at hand."""
    # The evaluation's judge finds its own address under `judge_url`.
    name = "eval_judge_url" if settings.judge_url == settings.eval_judge_url != "" else "judge_url"
    whole = {"judge_url": _parsable(revealed(name, settings.judge_url))}
    if settings.judge == "openai":
        whole["judge_extra_body"] = revealed("judge_extra_body", settings.judge_extra_body)
    return settings.model_copy(update=whole)


def _parsable(url: str) -> str:
    """The URL, with its password escaped if it cannot be parsed otherwise."""
    userinfo = re.compile(r"(?<=://).*(?=@)")
    for candidate in (url, userinfo.sub(lambda found: quote(found[0], safe=":%"), url, count=1)):
        try:
            httpx2.URL(candidate)
        except httpx2.InvalidURL:
            continue  # Its message may quote the password.
        return candidate
    raise UserError("judge_url is not a valid address.")


def secret_forms(settings: JudgeSettings, api_key: str) -> list[str]:
    """Each way in which a server might repeat the key or a secret of these settings, longest first."""
    typed = {api_key, *secrets_in(dict(settings))}
    plain = {decode(each) for each in typed for decode in (str, unquote, unquote_plus)}
    plain |= {re.sub(r"(?i)^(?:bearer|basic) ", "", each) for each in plain}
    if (url := httpx2.URL(settings.judge_url)).userinfo:
        plain.add(base64.b64encode(f"{url.username}:{url.password}".encode()).decode())
    forms = set(plain)
    for each in plain:
        forms |= {quote(each, safe=""), quote_plus(each), json.dumps(each)[1:-1], repr(each)[1:-1]}
    return sorted(forms - {""}, key=len, reverse=True)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text


def bounded_client(clock: Clock, **options: Any) -> httpx2.Client:
    """A client whose every call ends by its own timeout and by the clock's deadline. `options` are httpx's.

    A call that runs out of time raises ReadTimeout if the server may have got it, and otherwise ConnectTimeout.
    """
    return httpx2.Client(transport=_BoundedTransport(clock), **options)


@functools.cache
def _event_loop(process_id: int) -> asyncio.AbstractEventLoop:
    """This process's loop: a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()
    return loop


def _close(client: httpx2.AsyncClient) -> None:
    asyncio.run_coroutine_threadsafe(client.aclose(), _event_loop(os.getpid()))


class _BoundedTransport(httpx2.BaseTransport):
    """httpx times each read, so a reply that drips never times out.

    Here the call runs on an event loop, where it can be cancelled at any point. That closes its connection, and
    leaves nothing running.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # Callers limit their own concurrency. Waiting here for a connection would use up the call's time.
        self._client = httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None))
        weakref.finalize(self, _close, self._client).atexit = False

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        seconds = min(request.extensions["timeout"]["read"], max(self._clock.left(), SHORTEST_CALL_SECONDS))
        with _loop_lock:
            loop = _event_loop(os.getpid())
        call = asyncio.run_coroutine_threadsafe(self._fetch(request, request.read(), seconds), loop)
        try:
            return call.result()
        finally:
            call.cancel()  # After an interrupt.

    async def _fetch(self, request: httpx2.Request, body: bytes, seconds: float) -> httpx2.Response:
        timed_out: type[httpx2.TimeoutException] = httpx2.ConnectTimeout

        async def trace(event: str, _: Any) -> None:
            nonlocal timed_out
            if event.endswith("send_request_body.started"):
                timed_out = httpx2.ReadTimeout

        sent = httpx2.Request(
            request.method, request.url, headers=request.headers, content=body, extensions={"trace": trace}
        )
        sent.extensions["timeout"] = httpx2.Timeout(None).as_dict()
        try:
            async with asyncio.timeout(seconds):
                response = await self._client.send(sent, stream=True)
                try:
                    content = b"".join([chunk async for chunk in response.aiter_raw()])
                finally:
                    await response.aclose()
        except TimeoutError:
            raise timed_out(f"no whole reply in {seconds:g} seconds", request=request) from None
        return httpx2.Response(response.status_code, headers=response.headers, stream=httpx2.ByteStream(content))
