"""`make bench-full-size`: train Gemma 2 2B with random weights on an accelerator, for its time and peak memory.

It is the profile's own run from loading to the last checkpoint, on generated problems and with no judge.
"""

import argparse
import statistics
import time
from typing import Any

import jax.numpy as jnp

from benchmarks.harness import scratch_run, trainer_for
from support.model import tiny
from support.model.families import PUBLISHED
from support.model.loading import load_policy
from support.model.tiny import cache_folder
from support.training.memory import GIB, memory_budget

CONFIG = PUBLISHED["gemma-2-2b"]
STEPS = 6


def random_gemma() -> str:
    folder = cache_folder("models/random-gemma-2-2b")
    if not (folder / "config.json").exists():
        tiny.write_random(folder, CONFIG, 0.02, jnp.bfloat16)
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="gpu")
    parser.add_argument("--mean-tokens", type=int, help="stop at random, this often; by default all run to the cap")
    arguments = parser.parse_args()
    overrides = {"model": random_gemma(), "data": "generated", "prompt_count": 100, "heldout_count": 8}
    # Random text must get varied rewards, or its groups would be skipped and no update timed.
    overrides |= {"reward_profile": "smoke", "noise_floor": 0}
    rows: list[dict[str, Any]] = []
    with scratch_run(arguments.profile, overrides | {"judge": "none", "steps": STEPS}) as run:
        began = time.perf_counter()
        policy = load_policy(run.settings)
        if arguments.mean_tokens:
            policy.chat.stop_tokens = tuple(range(1, CONFIG["vocab_size"], arguments.mean_tokens))
        trainer_for(run, policy).train(lambda row: rows.append(row | {"done": time.perf_counter() - began}))
    devices = list(policy.network.mesh.devices.flat)
    print(f"{len(devices)} x {devices[0].device_kind}; first step done after {rows[0]['done']:.0f} s")
    for name in ("tokens", "seconds", "sample_seconds", "update_seconds"):
        print(f"{name}: {statistics.median(row[name] for row in rows[1:]):.2f}")
    phases = memory_budget(run.settings).phases
    print(f"estimated peak, GiB a chip: {max(sum(parts.values()) for parts in phases.values()):.1f}")
    for stats in filter(None, (device.memory_stats() for device in devices)):  # A CPU keeps none.
        print(f"measured peak, GiB: {stats['peak_bytes_in_use'] / GIB:.1f}")


if __name__ == "__main__":
    main()
