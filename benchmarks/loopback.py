"""A judge for benchmarks: the tests' server, behind the real Gemini SDK."""

import contextlib
import os
from collections.abc import Iterator
from unittest import mock

from tests.stand_ins import KEY, StandIn


@contextlib.contextmanager
def loopback_gemini(latency: float = 0) -> Iterator[StandIn]:
    """Its marks are all alike, so the facts alone rank a group."""
    with StandIn() as server, mock.patch.dict(os.environ, GEMINI_API_KEY=KEY, GOOGLE_GEMINI_BASE_URL=server.url):
        server.latency, server.mark = latency, lambda _: 3
        yield server
