"""`make bench-judge`: the laptop recipe, trained one update late behind a scorer as slow as a step.

Blocks of steps alternate between an instant scorer and one that sleeps for a step's compute time.
"""

import statistics
import tempfile
import time

import psutil

from support.clock import Clock
from support.evaluation import heldout
from support.evaluation.answering import answer_with_both
from support.model.loading import load_policy
from support.quiet import quieten
from support.reward.setup import local_scorer
from support.run_folder import RunFolder
from support.settings import load_settings
from support.training.loop import Trainer

BLOCK = 5


def main(folder: str) -> None:
    run = RunFolder.open(load_settings("laptop", {"overlap_scoring": "on", "run_dir": folder}))
    policy, scorer, rows = load_policy(run.settings), local_scorer(run.settings), []
    instant = scorer.score

    def compute(row: dict) -> float:
        return row["sample_seconds"] + row["update_seconds"]

    def score(groups: list) -> list:
        if len(rows) // BLOCK % 2:
            time.sleep(statistics.median(map(compute, rows[-3:])))
        return instant(groups)

    scorer.score = score
    trainer = Trainer(run, policy, scorer, Clock())
    trainer.train(lambda row: rows.append(row | {"memory": psutil.Process().memory_info().rss / 1e9}))
    # A block's first step still waits on the block before, and the run's last has nothing to overlap with.
    for name, parity in (("instant", 0), ("slow", 1)):
        steady = [row for index, row in enumerate(rows[:-1]) if index // BLOCK % 2 == parity and index % BLOCK]
        wall, busy = statistics.fmean(row["seconds"] for row in steady), statistics.fmean(map(compute, steady))
        print(f"{name} scorer: {wall:.2f} s a step, {wall / busy:.3f} times the compute of those same steps")
    print("Memory in GB, block by block:", *(f"{row['memory']:.2f}" for row in rows[BLOCK - 1 :: BLOCK]))
    items = answer_with_both(policy, trainer.state.adapters, run.prompts("heldout"), run.settings)
    print(heldout.headline(heldout.evaluate(run, items, {})))


if __name__ == "__main__":
    quieten()
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
