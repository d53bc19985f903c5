"""`make experiment`: does scoring the reasoning beat scoring the answer alone? docs/experiment.md has the design.

Every run is notebook 05 under Papermill, in a folder of its own. The same command resumes.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import interval
from support import assets, series
from support.data.prepare import ensure_prompts
from support.evaluation.answering import answer
from support.evaluation.heldout import measure
from support.model.loading import Policy, load_policy
from support.run_folder import RunFolder
from support.settings import load_settings
from support.storage import write_whole
from support.training.checkpoints import load_adapters

SEEDS = (1, 2, 3)
WARM_STEPS, STEPS, MEASURED_EVERY = 8, 8, 4
SHARED = {
    "difficulties": [2, 3],
    "heldout_count": 96,
    "eval_batch": 96,
    "max_prompt_tokens": 104,
    "worked_example": False,
    "max_new_tokens": 56,
    "eval_max_new_tokens": 56,
    "prompts_per_step": 4,
    "generations": 4,
    "lora_layers": 15,
    "beta": 0,
    "noise_floor": 0.05,
    "learning_rate": 2e-4,
    "warmup_steps": 1,
    "warm_start_steps": WARM_STEPS,
    "warm_start_learning_rate": 2e-3,
    "credit": "outcome",
    "steps": STEPS,
    "checkpoint_every": MEASURED_EVERY,
    "checkpoints_kept": 99,
}
BASELINE, CONTROL = "outcome only", "SFT alone"
MEASURES = ("correct", "correct_and_sound")
OUTCOME_ONLY = """
_four_tiers = score


def score(prompt, text, facts, rating, config):
    return 1.0 if facts.correct else -1.0, _four_tiers(prompt, text, facts, rating, config)[1]
"""


def arms(folder: Path) -> dict[str, dict[str, Any]]:
    rules = shutil.copytree(assets.home() / "params/reward", folder / "outcome-rules", dirs_exist_ok=True)
    with (rules / "reward.py").open("a") as file:
        file.write(OUTCOME_ONLY)
    return {
        BASELINE: {"reward_dir": str(rules)},
        "four tiers": {},
        "four tiers, thought credit": {"credit": "thought"},
        CONTROL: {"warm_start_steps": WARM_STEPS + STEPS, "steps": 0, "epochs": 0},
    }


def train(folder: Path, overrides: dict[str, Any], warm: RunFolder | None) -> RunFolder:
    run = RunFolder.open(load_settings("laptop", overrides | {"run_dir": str(folder)}))
    if warm and not run.saved_steps:
        # A seed's GRPO arms would each compute this same warm start.
        ensure_prompts(run)
        run.pin("model", warm.manifest["model_fingerprint"])
        draft = shutil.copytree(warm.checkpoints / "0", run.checkpoints / "copying", dirs_exist_ok=True)
        draft.rename(run.checkpoints / "0")
    if (run.manifest.get("ending") or {}).get("reason") != "finished":
        series.execute(assets.home() / "notebooks/05_grpo_training.ipynb", run, overrides, echo=False)
    return run


def measured(policy: Policy, run: RunFolder, step: int) -> np.ndarray:
    """[measure, problem], for one checkpoint."""
    file, problems = run.path / f"heldout-{step}.json", run.prompts("heldout")
    if not file.exists():
        problems.sort(key=lambda problem: (problem.difficulty, problem.prompt))
        adapters = load_adapters(run, policy.network, step)
        completions = answer(policy, adapters, problems, run.settings)
        rows = [measure(problem, each) | dict(each) for problem, each in zip(problems, completions, strict=True)]
        write_whole(file, json.dumps(rows))
    return np.array([[row[name] for row in json.loads(file.read_text())] for name in MEASURES])


def summarise(curves: dict[str, dict[int, np.ndarray]], runs: dict[str, list[RunFolder]]) -> dict[str, Any]:
    """`curves` holds [seed, measure, problem] for each arm, by the steps taken since the shared warm start."""
    baseline, summary = curves[BASELINE][STEPS], {}
    for name, curve in curves.items():
        final, per_step = curve[STEPS], SHARED["prompts_per_step"] * SHARED["generations"]
        by_samples = {step * per_step: round(found[:, 0].mean(), 4) for step, found in curve.items()}
        rows = [row for run in runs[name] for row in run.metrics()]
        summary[name] = {
            **{
                m: interval(final[:, i]) | {"by_seed": final[:, i].mean(1).round(4).tolist()}
                for i, m in enumerate(MEASURES)
            },
            "against_outcome_only": {m: interval(final[:, i] - baseline[:, i]) for i, m in enumerate(MEASURES)},
            "against_warm_start": {m: interval(final[:, i] - curve[0][:, i]) for i, m in enumerate(MEASURES)},
            "correct_by_samples": by_samples,
            "samples_to_match": next((n for n, v in by_samples.items() if v >= round(baseline[:, 0].mean(), 4)), None),
            "tokens_with_changed_advantage": round(np.mean([row["credit_changed"] for row in rows]), 4)
            if rows
            else None,
        }
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("outputs/experiment"))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    policy = load_policy(load_settings("laptop", SHARED))
    runs: dict[str, list[RunFolder]] = {}
    for seed in arguments.seeds:
        for name, change in arms(arguments.out).items():
            warm = None if name in (BASELINE, CONTROL) else runs[BASELINE][-1]
            folder = arguments.out / f"{name.replace(',', '').replace(' ', '-')}-{seed}"
            run = train(folder, SHARED | change | {"seed": seed}, warm)
            runs.setdefault(name, []).append(run)
            print(f"{name}, seed {seed}: {measured(policy, run, run.saved_steps[-1]).mean(1).round(3)}", flush=True)
    start = np.array([measured(policy, run, 0) for run in runs[BASELINE]])
    curves = {}
    for name, own in runs.items():
        saved = {STEPS: 0} if name == CONTROL else {step: step for step in own[0].saved_steps[1:]}
        curves[name] = {0: start} | {at: np.array([measured(policy, run, s) for run in own]) for at, s in saved.items()}
    results = {
        "seeds": list(arguments.seeds),
        "warm_start": {name: interval(start[:, index]) for index, name in enumerate(MEASURES)},
        "arms": summarise(curves, runs),
    }
    write_whole(arguments.out / "experiment.json", json.dumps(results, indent=1) + "\n")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
