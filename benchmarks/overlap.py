"""`make bench-judge`: repeat a finished laptop run's GRPO steps one update late, behind a scorer as slow as a step.

The first steps have an instant scorer. For the rest it sleeps as long as a step computes.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

from support.clock import Clock
from support.evaluation.answering import answer
from support.evaluation.heldout import measure
from support.evaluation.intervals import paired
from support.model.files import fingerprint
from support.model.loading import load_policy
from support.quiet import quieten
from support.records import Completion
from support.reward.setup import local_scorer
from support.run_folder import RunFolder
from support.training import checkpoints
from support.training.loop import Trainer

INSTANT_STEPS = 6


def compute(row: dict) -> float:
    return row["sample_seconds"] + row["update_seconds"]


def main(on_time: RunFolder, folder: str) -> None:
    run = RunFolder.open(on_time.settings.model_copy(update={"overlap_scoring": "on", "run_dir": folder}))
    policy, scorer, rows = load_policy(run.settings), local_scorer(run.settings), []
    instant = scorer.score

    def score(groups: list) -> list:
        if len(rows) >= INSTANT_STEPS:
            time.sleep(statistics.median(map(compute, rows[-3:])))
        return instant(groups)

    scorer.score = score
    trainer, warm = Trainer(run, policy, scorer, Clock()), checkpoints.load_warm_start(on_time, policy.network)
    run.pin("model", fingerprint(policy.folder))
    checkpoints.save(run, policy.network, trainer.learner.start(warm), warm, checkpoints.Progress())
    trainer.train(rows.append)
    # The first step samples two batches, and the last has nothing to overlap with.
    for name, steady in (("instant", rows[1:INSTANT_STEPS]), ("slow", rows[INSTANT_STEPS + 1 : -1])):
        wall, busy = statistics.fmean(row["seconds"] for row in steady), statistics.fmean(map(compute, steady))
        print(f"{name} scorer: {wall:.2f} s a step, {wall / busy:.3f} times the compute of those same steps")
    prompts = run.prompts("heldout")
    stored = (Completion(**json.loads(line)["trained"]) for line in (on_time.path / "completions.jsonl").open())
    late = answer(policy, trainer.state.adapters, prompts, run.settings)
    correct = ([measure(*pair)["correct"] for pair in zip(prompts, each, strict=True)] for each in (stored, late))
    print("Held-out correctness, on time (base) and one update late (trained):", paired(*correct))


if __name__ == "__main__":
    quieten()
    with tempfile.TemporaryDirectory() as scratch:
        main(RunFolder.read(Path("outputs/laptop")), scratch)
