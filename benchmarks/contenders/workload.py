"""The work that every contender does, and the gate at which each waits for its turn. Also runs under Python 3.11."""

import json
import random
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GENERATIONS, NEW_TOKENS, RANK = 2, 4, 64, 16
BETA, TEMPERATURE, LEARNING_RATE = 0.04, 0.9, 1e-6
MANY_STEPS = 100
_WORDS = "river stone market winter garden letter window engine forest candle bridge silver morning paper"


@dataclass(frozen=True)
class Workload:
    prompt_tokens: int
    stop_tokens: tuple[int, ...]

    def prompts(self, encode: Callable[[str], list[int]]) -> list[str]:
        """Each exactly `prompt_tokens` long, and with no opening in common."""
        rng, prompts = random.Random(0), []
        for index in range(PROMPTS * MANY_STEPS):
            text = ["Words: rain", "Notes: wind"][index % 2]
            ending = ". Here is a long story that uses them. Once upon a time"
            text += "".join(
                f" {rng.choice(_WORDS.split())}" for _ in range(self.prompt_tokens - len(encode(text + ending)))
            )
            prompts.append(text + ending)
        assert {len(encode(prompt)) for prompt in prompts} == {self.prompt_tokens}
        return prompts


# In SmolLM2's vocabulary, 3 is a token that it never writes and 30 is a full stop.
WORKLOADS = {"short": Workload(24, (3,)), "long": Workload(256, (3, 30))}


class Gate:
    """Called from the reward, once a step. The time from one call to the next is an update and a rollout."""

    def __init__(self) -> None:
        self._output, sys.stdout = sys.stdout, sys.stderr
        self._released = time.perf_counter()
        self.phases: Counter[str] = Counter()

    def timed(self, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            result = function(*args, **kwargs)
            self.phases[phase] += time.perf_counter() - began  # type: ignore[assignment]
            return result

        return wrapper

    def rewards(self, lengths: list[int]) -> list[float]:
        """For completions of these lengths. Varied in every group, so that no contender can skip one."""
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        report = {
            "seconds": time.perf_counter() - self._released,
            "peak_bytes": peak,
            "lengths": lengths,
            **self.phases,
        }
        print(json.dumps(report), file=self._output, flush=True)
        if not sys.stdin.readline():
            raise SystemExit
        self._released = time.perf_counter()
        self.phases.clear()
        return [index % GENERATIONS / GENERATIONS for index in range(len(lengths))]
