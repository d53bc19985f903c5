"""`make bench-judge`: what a judge as slow as a step costs in wall time. `make experiment` has its cost in learning."""

import argparse
import statistics
from typing import Any

from benchmarks.harness import scratch_run, trainer_for
from benchmarks.loopback import loopback_gemini
from support.model.loading import Policy, load_policy
from support.settings import load_settings

RECIPE = {"steps": 20, "prompts_per_step": 2, "generations": 4, "lora_layers": 8, "checkpoint_every": 99}


def train(policy: Policy, seed: int, latency: float = 0) -> tuple[float, float]:
    """Seconds from the first rollout to the last update, and how many of them went in waiting for the judge."""
    rows: list[dict[str, Any]] = []
    with loopback_gemini(latency), scratch_run("laptop", RECIPE | {"seed": seed, "judge": "gemini"}) as run:
        trainer_for(run, policy).train(rows.append)
    return sum(row["seconds"] for row in rows), sum(row["wait_seconds"] for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    policy, ratios = load_policy(load_settings("laptop", RECIPE)), []
    for seed in parser.parse_args().seeds:
        # The same seed and lag make it the same work, to the token.
        instant, waiting = train(policy, seed)
        latency = (instant - waiting) / RECIPE["steps"]
        slow, waiting = train(policy, seed, latency)
        ratios.append(slow / instant)
        print(
            f"Seed {seed}: {instant:.1f} s with an instant judge, and {slow:.1f} s with one of "
            f"{latency:.2f} s ({ratios[-1]:.2f} times), of which {waiting:.1f} s waiting",
            flush=True,
        )
    print(f"Slow judge against instant judge: {statistics.median(ratios):.2f} times the wall time")


if __name__ == "__main__":
    main()
