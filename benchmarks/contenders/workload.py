"""The work that every contender does, and the gate at which each waits for its turn. Also runs under Python 3.11."""

import json
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, RANK, LEARNING_RATE = 30, 16, 1e-6
MANY_STEPS = 100


@dataclass(frozen=True)
class Workload:
    prompts: list[str]
    """As the model reads them: no contender adds a chat format."""
    prompt_tokens: int
    """Of the longest."""
    stop_tokens: list[int]
    prompts_per_step: int = 2
    generations: int = 4
    max_new_tokens: int = 64
    lora_layers: int = LAYERS
    beta: float = 0.04
    temperature: float = 0.9

    @classmethod
    def given(cls) -> "Workload":
        """The one that the benchmark wrote into this contender's scratch folder."""
        return cls(**json.loads(Path(sys.argv[1], "workload.json").read_text()))


def peer_options() -> tuple[int, str]:
    """The groups that this peer takes in one pass of an update, and its number type."""
    return int(sys.argv[2]), sys.argv[3]


class Gate:
    """Called from the reward, once a step. The time from one call to the next is an update and a rollout."""

    def __init__(self, work: Workload) -> None:
        self._generations = work.generations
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
        return [index % self._generations / self._generations for index in range(len(lengths))]
