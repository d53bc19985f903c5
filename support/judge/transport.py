"""An HTTP client whose timeout bounds the whole call.

httpx times each read, so a reply that drips never times out. Here the call runs on an event loop, where it can be
cancelled at any point. That closes its connection, and leaves nothing running.
"""

import asyncio
import functools
import os
import threading
import weakref
from typing import Any

import httpx2

from support.run.clock import Clock

SHORTEST_CALL_SECONDS = 1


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


_loop_lock = threading.Lock()


def _close(client: httpx2.AsyncClient) -> None:
    asyncio.run_coroutine_threadsafe(client.aclose(), _event_loop(os.getpid()))


class _BoundedTransport(httpx2.BaseTransport):
    def __init__(self, clock: Clock) -> None:
        # Callers limit their own concurrency. Waiting here for a connection would use up the call's time.
        self._clock, self._client = clock, httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None))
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
