"""`make bench-judge`: what a judge as slow as a step costs in wall time, and what learning one update late costs.

The recipe is one in which GRPO alone raises the reward within a minute, by updates large enough for lag to matter.
"""

import argparse
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.harness import interval, scratch_run, trainer_for
from benchmarks.loopback import loopback_gemini
from support.model.loading import Policy, fresh_adapters, load_policy
from support.model.network import Arrays
from support.records import Prompt
from support.reward.setup import local_scorer
from support.settings import Settings, load_settings
from support.training.rollouts import roll_out

RECIPE = {
    "warm_start_steps": 0,
    "steps": 20,
    "prompts_per_step": 2,
    "max_new_tokens": 32,
    "lora_layers": 8,
    "learning_rate": 5e-4,
    "beta": 0,
    "noise_floor": 0.05,
    "heldout_count": 48,
    "checkpoint_every": 99,
}
MEASURES = ("reward", "correct", "well formed")


@dataclass(frozen=True)
class Outcome:
    adapters: Arrays
    heldout: list[Prompt]
    seconds: float
    """From the first rollout to the last update."""
    waiting: float


def train(policy: Policy, seed: int, overlap: str, latency: float = 0) -> Outcome:
    rows: list[dict[str, Any]] = []
    overrides = RECIPE | {"seed": seed, "overlap_scoring": overlap, "judge": "gemini"}
    with loopback_gemini(latency), scratch_run("laptop", overrides) as run:
        trainer = trainer_for(run, policy)
        trainer.train(rows.append)
        seconds, waiting = (sum(row[name] for row in rows) for name in ("seconds", "wait_seconds"))
        heldout = sorted(run.prompts("heldout"), key=lambda problem: problem.prompt)  # Each seed shuffles them.
        return Outcome(trainer.state.adapters, heldout, seconds, waiting)


def measure(policy: Policy, adapters: Arrays, heldout: list[Prompt], settings: Settings) -> np.ndarray:
    """[measure, problem]. Sampled as in training, since that is the policy which GRPO improves."""
    at_once = settings.model_copy(update={"prompts_per_step": len(heldout)})
    results = local_scorer(settings).score([each.group for each in roll_out(policy, adapters, heldout, 0, at_once)])
    found = [[(s.reward, s.facts.correct, s.facts.well_formed) for s in result.scores] for result in results]
    return np.mean(found, axis=1).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 13))
    parser.add_argument("--timed-seeds", type=int, default=5, help="how many of them also meet the slow judge")
    arguments = parser.parse_args()
    settings = load_settings("laptop", RECIPE)
    policy, ratios, learnt = load_policy(settings), [], []
    for seed in arguments.seeds:
        on_time, late = train(policy, seed, "off"), train(policy, seed, "on")
        if len(ratios) < arguments.timed_seeds:
            # The same seed and lag make it the same work, to the token.
            latency = (late.seconds - late.waiting) / settings.steps
            slow = train(policy, seed, "on", latency)
            ratios.append(slow.seconds / late.seconds)
            print(
                f"Seed {seed}: {late.seconds:.1f} s with an instant judge, and {slow.seconds:.1f} s with one of "
                f"{latency:.2f} s ({ratios[-1]:.2f} times), of which {slow.waiting:.1f} s waiting"
            )
        learnt.append([measure(policy, each.adapters, each.heldout, settings) for each in (on_time, late)])
        print(f"Seed {seed}: reward on time and late, {np.mean(learnt[-1], axis=2)[:, 0].round(2)}", flush=True)
    if ratios:
        print(f"Slow judge against instant judge: {statistics.median(ratios):.2f} times the wall time")
    base = measure(policy, fresh_adapters(policy.network, 0), late.heldout, settings)
    for name, before, (first, second) in zip(MEASURES, base, np.transpose(learnt, (2, 1, 0, 3)), strict=True):
        print(
            f"{name}: base {before.mean():.3f}, on time {first.mean():.3f}, late {second.mean():.3f}, "
            f"late minus on time {interval(second - first)}"
        )


if __name__ == "__main__":
    main()
