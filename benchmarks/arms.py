"""The experiment's arms, and one run of one of them through the real trainer, scorer and rules."""

import dataclasses
import functools
import itertools
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import chains
from benchmarks.harness import scratch_run
from support.data.mix import Mix
from support.evaluation.heldout import measure
from support.model.loading import Policy, fresh_adapters, load_policy
from support.model.network import Arrays
from support.records import Group, Prompt, Result, Score
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.settings import Settings, load_settings
from support.training.loop import Trainer
from support.training.prompts import save_mix
from support.training.validation import answer

PROBLEMS = 1000
MEASURED_AT = (0.1, 0.2, 0.4, 0.7, 1.0)
"""Shares of a run's samples."""
SHARED = chains.SETTINGS | {
    "algorithm": "max_rl",
    "credit": "outcome",
    "beta": 0,
    "clip": 0.2,
    "noise_floor": 0.05,
    "lora_rank": 16,
    "lora_alpha": 32,
    "max_grad_norm": 1.0,
    "warm_start_steps": 0,
    "warmup_steps": 2,
    "adam_beta1": 0.9,
    "steps": 50,
    "prompts_per_step": 16,
    "generations": 8,
    "temperature": 1.0,
    "eval_batch": 250,
    "rows_per_device": 8,
    "checkpoint_every": 999,
}
OUTCOME_ONLY = """
_tiers = score


def score(prompt, text, facts, rating, config):
    return float(bool(facts.correct)), _tiers(prompt, text, facts, rating, config)[1]
"""


@dataclasses.dataclass(frozen=True)
class Task:
    model: Path
    lengths: tuple[int, ...] = (3, 4, 5, 6)
    """Operations in a chain."""

    @property
    def settings(self) -> dict[str, Any]:
        """With room for the longest chain, and for a solution of one step more."""
        cap = 6 * max(self.lengths) + 8
        limits = {"max_prompt_tokens": 2 * max(self.lengths) + 4, "max_new_tokens": cap, "eval_max_new_tokens": cap}
        return SHARED | limits | {"model": str(self.model)}


@dataclasses.dataclass(frozen=True)
class Arm:
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Its changes to `laptop` and SHARED."""
    outcome_only: bool = False
    shuffled_labels: bool = False
    supervised: bool = False


class ShuffledLabels(LocalScorer):
    """The placebo: each completion keeps its labels, but on steps chosen at random."""

    def score(self, groups: Sequence[Group], use_judge: bool = True) -> list[Result]:
        def shuffled(score: Score, rng: random.Random) -> Score:
            labels = rng.sample([step.label for step in score.steps], len(score.steps))
            steps = [step.model_copy(update={"label": label}) for step, label in zip(score.steps, labels, strict=True)]
            return score.model_copy(update={"steps": steps})

        rng = random.Random(groups[0].prompt)
        return [
            result.model_copy(update={"scores": [shuffled(score, rng) for score in result.scores]})
            for result in super().score(groups)
        ]


@functools.cache
def _policy(model: Path) -> Policy:
    return load_policy(load_settings("laptop", SHARED | {"model": str(model)}))


@functools.cache
def problems(split: str, lengths: tuple[int, ...]) -> list[Prompt]:
    distinct = {chain.prompt: chain for chain in itertools.islice(chains.chains(split, lengths, 0), 2 * PROBLEMS)}
    by_length = [[each for each in distinct.values() if each.difficulty == length] for length in lengths]
    return [chain for some in by_length for chain in some[: PROBLEMS // len(lengths)]]


def measures(policy: Policy, adapters: Arrays, asked: list[Prompt], settings: Settings) -> dict[str, float]:
    """Of greedy answers. Work is judged against the generator's solution, with none of the reward's code."""
    answers = list(answer(policy, adapters, asked, settings))
    found = [measure(*pair) for pair in zip(asked, answers, strict=True)]
    correct, sound = (np.array([each[name] for each in found]) for name in ("correct", "correct_and_sound"))
    lengths = np.array([chain.difficulty for chain in asked])
    return {
        "correct": correct.mean(),
        "correct_and_sound": sound.mean(),
        "false_work": (correct - sound).mean(),
        "steps_written": np.mean([each.text.count("=") for each in answers]),
        **{f"correct_at_{length}": correct[lengths == length].mean() for length in sorted(set(lengths))},
    }


def base_measures(task: Task, split: str) -> dict[str, float]:
    policy, asked = _policy(task.model), problems(split, task.lengths)
    return measures(policy, fresh_adapters(policy.network, 0), asked, load_settings("laptop", task.settings))


def run_arm(
    task: Task, arm: Arm, rate: float, seed: int, split: str, shares: Sequence[float] = MEASURED_AT
) -> dict[int, dict[str, float]]:
    """Train, and return the measures on `split` by the number of samples used. SFT is measured only at its end."""
    chosen = task.settings | {"seed": seed, "learning_rate": rate} | arm.settings
    steps, policy, asked = chosen["steps"], _policy(task.model), problems(split, task.lengths)
    if arm.supervised:
        chosen |= {"warm_start_steps": steps, "warm_start_learning_rate": rate, "steps": 0, "epochs": 0}
    with scratch_run("laptop", chosen) as run:
        settings, rules = run.settings, run.settings.reward_folder
        # SFT gets a new problem for each solution, where GRPO has one for each group.
        count = steps * (settings.samples_per_step if arm.supervised else settings.prompts_per_step)
        save_mix(run, Mix(train=list(itertools.islice(chains.chains("train", task.lengths, seed), count))))
        if arm.outcome_only:
            rules = shutil.copytree(rules, run.path / "rules")
            (rules / "reward.py").write_text((rules / "reward.py").read_text() + OUTCOME_ONLY)
        scorer = (ShuffledLabels if arm.shuffled_labels else LocalScorer)(
            LiveRules(rules), None, settings.reward_profile
        )
        trainer, curve = Trainer(run, policy, scorer, Clock()), {}

        def look(step: int, **sampled: float) -> None:
            if step in [round(share * steps) for share in shares]:
                found = measures(policy, trainer.state.adapters, asked, settings)
                curve[step * settings.samples_per_step] = found | sampled

        trainer.train(lambda metrics: look(metrics["step"], sampled_tokens=metrics["tokens"]), warn=lambda _: None)
        if arm.supervised:
            look(steps)
    return curve
