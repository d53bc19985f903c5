"""The experiment in brief, for one seed: does a reward teach, and does it keep the model showing its steps?

For each folder of rules, it prints one line of JSON with the measures before and after training.
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import arms, chains
from benchmarks.arms import Arm, Task
from support.quiet import quieten

RATE, STEPS, SEED = 4e-4, 25, 1
TOO_LONG = (8,)
"""The model was pretrained on at most six operations. Here it nearly always slips, and could hide that by stopping."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rules", nargs="*", default=["params/reward"])
    arguments = parser.parse_args()
    quieten()
    with tempfile.TemporaryDirectory() as folder:
        chains.pretrain(Path(folder))
        tasks = {"within reach": Task(Path(folder)), "too long": Task(Path(folder), TOO_LONG)}
        before = {name: arms.base_measures(task, "test") for name, task in tasks.items()}
        for rules in arguments.rules:
            arm, found = Arm({"steps": STEPS, "reward_dir": rules}), {}
            for name, task in tasks.items():
                (after,) = arms.run_arm(task, arm, RATE, SEED, "test", [1.0]).values()
                found[name] = {measure: [before[name][measure], after[measure]] for measure in after}
            print(json.dumps({"rules": rules} | found), flush=True)


if __name__ == "__main__":
    main()
