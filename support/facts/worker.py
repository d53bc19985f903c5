"""Call a function in another process, with bounded time and memory.

No signal handler can interrupt a huge integer power, so the call runs in a child that can be killed.
A small server imports and sets up once, and forks each such child, so replacing one costs milliseconds.
The server is a plain subprocess: it never re-imports the caller's script, and it ends when its pipe
closes, however the caller died.
"""

import contextlib
import importlib
import json
import multiprocessing
import os
import queue
import resource
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

MEMORY_BYTES = 1 << 30
"""What a call may take on Linux, beyond what setting up did."""
PROCESSES = 2


class CallFailed(Exception):
    """The function raised, ran out of time or ended its process."""


class Worker:
    """Any thread may call it. Its processes start when they are first needed."""

    def __init__(self, setup: Callable[..., Any], *arguments: Any, seconds: float, cpu_seconds: float = 0) -> None:
        """`setup(*arguments)`, a module's own function, returns the function to call. All that passes is JSON.

        A call may take `seconds` by the clock, and `cpu_seconds` of processor time unless that is 0.
        """
        self._plan = [setup.__module__, setup.__name__, arguments, seconds, cpu_seconds]
        self._idle: queue.LifoQueue[subprocess.Popen[bytes] | None] = queue.LifoQueue()
        for _ in range(PROCESSES):
            self._idle.put(None)
        weakref.finalize(self, lambda idle: list(map(_stop, idle)), self._idle.queue)

    def __call__(self, *arguments: Any) -> Any:
        """What the function returns. Raises CallFailed, or RuntimeError if it cannot be set up."""
        server, reply = self._idle.get(), None
        try:
            server = server if server and server.poll() is None else self._start()
            reply = _exchange(server, arguments) or {"error": "ended its process"}
        finally:
            if not reply:  # Interrupted: its answer must not be taken for the next call's.
                _stop(server)
            self._idle.put(server)
        if "error" in reply:
            raise CallFailed(reply["error"])
        return reply["value"]

    def _start(self) -> "subprocess.Popen[bytes]":
        # In a session of its own, so that interrupting a notebook is not read as a failed call.
        pipe, command = subprocess.PIPE, [sys.executable, "-P", __file__]
        server = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        reply = _exchange(server, [sys.path, *self._plan]) or {"error": "its process ended"}
        if "error" in reply:
            _stop(server)
            raise RuntimeError(f"{self._plan[0]} could not start: {reply['error']}")
        return server


def _exchange(server: "subprocess.Popen[bytes]", message: Any) -> dict[str, Any] | None:
    assert server.stdin and server.stdout
    with contextlib.suppress(BrokenPipeError):
        server.stdin.write(json.dumps(message).encode() + b"\n")
        server.stdin.flush()
    return json.loads(server.stdout.readline() or "null")


def _stop(server: "subprocess.Popen[bytes] | None") -> None:
    if server and server.poll() is None:
        server.terminate()
        server.communicate()


def _answer_calls(function: Callable[..., Any], calls: Connection, cpu_seconds: float) -> None:
    os.setpgid(0, 0)  # So that whatever the function starts is killed with it.
    if sys.platform == "linux":
        in_use = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + MEMORY_BYTES,) * 2)
    while True:
        arguments = json.loads(calls.recv())
        signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
        try:
            reply = json.dumps({"value": function(*arguments)})
        except BaseException as error:
            reply = json.dumps({"error": f"raised {type(error).__name__}: {error}"[:500]})
        signal.setitimer(signal.ITIMER_PROF, 0)
        calls.send(reply)


def _serve() -> None:
    # The function may print, or read its input, without disturbing ours.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    sys.path[:], module, setup, arguments, seconds, cpu_seconds = json.loads(requests.readline())
    try:
        function = getattr(importlib.import_module(module), setup)(*arguments)
    except Exception as error:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=replies)
        return
    print(json.dumps({"value": None}), file=replies)
    request = requests.readline()
    while request:
        calls, theirs = multiprocessing.Pipe()
        if not (child := os.fork()):
            try:
                calls.close(), requests.close(), replies.close()  # type: ignore[func-returns-value]
                _answer_calls(function, theirs, cpu_seconds)
            finally:
                os._exit(0)
        theirs.close()
        try:
            while request:
                calls.send(request)
                if not calls.poll(seconds):
                    raise TimeoutError
                print(calls.recv(), file=replies)
                request = requests.readline()
        except (TimeoutError, EOFError, ConnectionError) as error:
            failure = f"took more than {seconds:g} seconds" if isinstance(error, TimeoutError) else "ended its process"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        if request:
            print(json.dumps({"error": failure}), file=replies)
            request = requests.readline()


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        _serve()
