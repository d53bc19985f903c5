"""`make bench`: time a training step of ours, of stock Tunix and of TRL on the same work.

Each runs in its own process and they take one step each in turn, so a noisy machine slows all alike.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.workloads import WORKLOADS
from support.run.storage import write_whole

CONTENDERS = {
    "ours": (sys.executable, "ours"),
    "tunix": (sys.executable, "stock_tunix"),
    "trl": (".venv-peers/bin/python", "stock_trl"),
}
FASTEST = ["ours", "tunix:1:bfloat16", "trl:1:bfloat16"]
"""A peer is named with its groups a pass and its number type. These were the fastest on the default workload."""
TIMED_STEPS = {"short": 7, "long": 3, "default": 3}


class Contender:
    def __init__(self, name: str, scratch: str) -> None:
        kind, *options = name.split(":")
        python, module = CONTENDERS[kind]
        self._log = Path(scratch, f"{name}.log")
        began = time.perf_counter()
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [python, "-m", f"benchmarks.contenders.{module}", scratch, *options],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"SYW_CACHE_DIR": scratch},  # So that ours also compiles from nothing.
            )
        self._read()
        # The gate lies mid-step. The first update and the second rollout follow it.
        warm_up = self.step()
        self.first_step = time.perf_counter() - began - warm_up["sample"]

    def _read(self) -> dict[str, float]:
        assert self.process.stdout
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise SystemExit(self._log.read_text()[-3000:])

    def step(self) -> dict[str, float]:
        assert self.process.stdin
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        return self._read()


def race(workload: str, names: list[str], steps: int) -> dict[str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        contenders, work = {}, WORKLOADS[workload]()
        write_whole(Path(scratch, "workload.json"), json.dumps(dataclasses.asdict(work)))
        for name in names:
            contenders[name] = Contender(name, scratch)
            stack.callback(contenders[name].process.wait)
            stack.callback(contenders[name].process.kill)
        # Tunix compiles once more in its second update, so one round is thrown away.
        rounds = [{name: each.step() for name, each in contenders.items()} for _ in range(steps + 1)][1:]
    table = {}
    for name, contender in contenders.items():
        reports = [each[name] for each in rounds]
        table[name] = {
            "seconds a step": statistics.median(r["seconds"] for r in reports),
            "sampling": statistics.median(r["sample"] for r in reports),
            "reference and update": statistics.median(r["seconds"] - r["sample"] for r in reports),
            "tokens a completion": statistics.fmean(length for r in reports for length in r["lengths"]),
            "tokens in a step's longest": statistics.median(max(r["lengths"]) for r in reports),
            "first step done after": contender.first_step,
            "peak GB": reports[-1]["peak_bytes"] / 1e9,
        }
        table[name]["samples a second"] = work.prompts_per_step * work.generations / table[name]["seconds a step"]
        table[name]["times ours"] = table[name]["seconds a step"] / table[names[0]]["seconds a step"]
    table[names[0]]["compilations after warm-up"] = sum(each[names[0]].get("compilations", 0) for each in rounds)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, help="timed steps of each contender")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", default=FASTEST, help="such as trl:2:float32")
    arguments = parser.parse_args()
    results = {}
    for workload in arguments.workloads:
        results[workload] = race(workload, arguments.contenders, arguments.steps or TIMED_STEPS[workload])
        print(f"\n{workload}\n{pd.DataFrame(results[workload]).round(2).to_string(na_rep='')}", flush=True)
        if "short" in results:
            medians = {name.split(":")[0]: row["seconds a step"] for name, row in results["short"].items()}
            write_whole(
                Path("outputs/bench.json"), json.dumps({"seconds_per_step": medians, "workloads": results}, indent=1)
            )


if __name__ == "__main__":
    main()
