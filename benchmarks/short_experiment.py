"""The experiment in brief, for one seed: does a reward teach, and does it keep the model showing its steps?

For each folder of rules, it prints one line of JSON with the measures after the first step and after the last.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import arms, chains
from benchmarks.arms import Arm, Task
from support.hosts import quieten

RATE, STEPS, SEED, QUITTERS = 4e-4, 25, 1, 20
TOO_LONG = (8,)
"""The model was pretrained on at most six operations. Here it nearly always slips, and could hide that by stopping."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=["params/reward"])
    arguments = parser.parse_args()
    quieten()
    with tempfile.TemporaryDirectory() as folder:
        chains.pretrain(Path(folder), QUITTERS)
        tasks = {
            "within reach": (Task(Path(folder)), "max_rl"),
            # `grpo` gives full weight to how wrong answers are ranked, which is what this task puts to the test.
            "too long": (Task(Path(folder), TOO_LONG), "grpo"),
        }
        for rules in arguments.rules:
            found = {}
            for name, (task, algorithm) in tasks.items():
                arm = Arm({"steps": STEPS, "reward_dir": rules, "algorithm": algorithm})
                first, last = arms.run_arm(task, arm, RATE, SEED, "test", [1 / STEPS, 1]).values()
                found[name] = {measure: [first[measure], last[measure]] for measure in last}
            print(json.dumps({"rules": rules} | found), flush=True)


if __name__ == "__main__":
    main()
