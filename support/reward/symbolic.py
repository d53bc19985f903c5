"""Compare expressions with math-verify, in worker processes with bounded time and memory.

math-verify's own time limit needs the main thread, and no signal handler can interrupt a huge
integer power. Here the kernel ends the worker. Workers are plain subprocesses, so they never
re-import the caller's script, and they end when their pipe closes, however the parent died.
"""

import atexit
import functools
import json
import logging
import queue
import resource
import signal
import subprocess
import sys

CPU_SECONDS = 2
MEMORY_BYTES = 1 << 30
WORKERS = 2


class _Worker:
    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        atexit.register(self.close)

    def compare(self, key: str, answer: str) -> bool:
        starting = self.process is None or self.process.poll() is not None
        if starting:
            self.close()
            command = [sys.executable, "-P", __file__]
            # In a session of its own, so that interrupting a notebook is not read as a wrong answer.
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
        assert self.process and self.process.stdin and self.process.stdout
        reply = b""
        try:
            if starting and not self.process.stdout.readline():
                raise RuntimeError("The answer checker could not start. Is math-verify installed?")
            self.process.stdin.write(json.dumps([key, answer]).encode() + b"\n")
            self.process.stdin.flush()
            reply = self.process.stdout.readline()
        finally:
            if not reply:
                self.close()
        return reply == b"True\n"

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None


_idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
for _ in range(WORKERS):
    _idle.put(_Worker())


@functools.lru_cache(maxsize=4096)
def equivalent(key: str, answer: str) -> bool:
    """An answer too costly to evaluate is not the key."""
    worker = _idle.get()
    try:
        return worker.compare(key, answer)
    finally:
        _idle.put(worker)


def _same(key: str, answer: str) -> bool:
    import math_verify
    import sympy

    def read(latex: str) -> list:
        config = [math_verify.LatexExtractionConfig()]
        return math_verify.parse(f"${latex}$", config, "no_fallback", "first_match", parsing_timeout=None)

    wanted, given = read(key), read(answer)
    if not wanted or not given:
        return False
    if all(isinstance(value, sympy.Expr) and value.is_number for value in (wanted[0], given[0])):
        # math-verify's tolerance is absolute, under which all very small numbers are equal.
        expected, found = sympy.N(wanted[0], 40), sympy.N(given[0], 40)
        tolerance = 1e-6 if wanted[0].has(sympy.Float) or given[0].has(sympy.Float) else 1e-30
        return bool(expected == found or abs(sympy.N(expected - found)) <= tolerance * abs(expected))
    return math_verify.verify(wanted, given, allow_set_relation_comp=True, timeout_seconds=None)


def _serve() -> None:
    logging.disable()
    _same("1+x", "x+1")
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    print("ready", flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            same = _same(*json.loads(line))
        except Exception:  # SymPy raises almost anything on nonsense, and nonsense is not the key.
            same = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(same, flush=True)


if __name__ == "__main__":
    _serve()
