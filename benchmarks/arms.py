"""The experiment's arms, and one run of one of them through the real trainer, scorer and rules."""

import dataclasses
import functools
import random
import shutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from benchmarks.harness import scratch_run
from support import grpo
from support.data.generated import generate
from support.data.mix import Mix
from support.evaluation.heldout import measure
from support.model.loading import Policy, fresh_adapters, load_policy
from support.model.network import Arrays
from support.records import Group, Prompt, Result, Score
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.settings import load_settings
from support.training.loop import Trainer
from support.training.prompts import save_mix
from support.training.validation import answer

SHARED = {"credit": "outcome", "checkpoint_every": 999, "eval_max_new_tokens": 0}
"""Every arm's changes to `laptop`."""
TUNING_SEED, TUNING_STORIES = 101, 100
STORIES_A_STEP = load_settings("laptop").prompts_per_step
JUDGE_ERROR_RATE = 0.2
OUTCOME_ONLY = """
_tiers = score


def score(prompt, text, facts, rating, config):
    return float(bool(facts.correct and not facts.truncated)), _tiers(prompt, text, facts, rating, config)[1]
"""
"""A cut-off earns nothing. If its last number could be right by luck, the model would learn never to stop."""
Curve = dict[int, dict[str, float]]
"""Measures by the number of samples used."""


def anywhere(score: Score, rng: random.Random) -> int | None:
    """The placebo: a flawed solution stays flawed, but at a move chosen at random."""
    return None if score.first_error is None else rng.randint(0, len(score.steps))


def sometimes_wrong(score: Score, rng: random.Random) -> int | None:
    """A fallible judge. It may blame a flawless solution, but code still knows a wrong answer."""
    possible = [*range(len(score.steps) + 1), *([None] if score.facts.correct else [])]
    others = [move for move in possible if move != score.first_error]
    return rng.choice(others) if others and rng.random() < JUDGE_ERROR_RATE else score.first_error


def on_every_token(batch: grpo.Batch) -> np.ndarray:
    """Outcome credit in which a cut-off's own reward falls on all of it."""
    pairs = zip(batch.rewards, batch.correct.mean(axis=1), strict=True)
    return np.array([grpo.outcome_advantages(list(rewards), accuracy, batch.settings) for rewards, accuracy in pairs])


@dataclasses.dataclass(frozen=True)
class Arm:
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    rates: tuple[float, ...] = (1e-4, 2e-4)
    """Those that tuning tries."""
    outcome_only: bool = False
    supervised: bool = False
    first_error: Callable[[Score, random.Random], int | None] = lambda score, _: score.first_error
    advantage_fn: grpo.AdvantageFn = grpo.grpo_advantages


@dataclasses.dataclass
class ArmScorer(LocalScorer):
    """The real scorer, with the arm's first errors."""

    arm: Arm = dataclasses.field(default_factory=Arm)

    def score(self, groups: Sequence[Group], use_judge: bool = True) -> list[Result]:
        rng, results = random.Random(groups[0].prompt), []
        for result in super().score(groups):
            scores = [
                each.model_copy(update={"first_error": self.arm.first_error(each, rng)}) for each in result.scores
            ]
            results.append(result.model_copy(update={"scores": scores}))
        return results


@functools.cache
def _policy() -> Policy:
    return load_policy(load_settings("laptop", SHARED))


def stories(split: str) -> list[Prompt]:
    """The default run's `heldout` stories, or those for `tuning`, which share no numbers with them."""
    settings = _policy().settings
    if split == "heldout":
        return generate(settings.heldout_count, settings.difficulties, 0, held_out=True)
    return generate(TUNING_STORIES, settings.difficulties, TUNING_SEED + 1, held_out=False)


def measures(adapters: Arrays | None, split: str) -> dict[str, float]:
    """Of greedy answers; None is the base model. Work is checked with none of the reward's code."""
    policy, asked = _policy(), stories(split)
    answers = list(answer(policy, adapters or fresh_adapters(policy.network, 0), asked, policy.settings))
    found = [measure(*pair) for pair in zip(asked, answers, strict=True)]
    sound, lengths = np.array([each["correct_and_sound"] for each in found]), np.array([p.difficulty for p in asked])
    means = {
        "every_step_right": sound.mean(),
        **{f"at_{length}_steps": sound[lengths == length].mean() for length in sorted(set(lengths))},
        **{name: np.mean([each[name] for each in found]) for name in ("correct", "truncated")},
        "steps_written": np.mean([each.text.count("=") for each in answers]),
    }
    return {name: round(float(value), 4) for name, value in means.items()}


def run_arm(arm: Arm, rate: float, seed: int, measured_at: Sequence[int], split: str) -> Curve:
    """Train up to the last of these steps, and measure on `split` at each. SFT is measured only at its end."""
    steps = measured_at[-1]
    chosen = SHARED | {"seed": seed, "learning_rate": rate, "steps": steps} | arm.settings
    if arm.supervised:
        chosen |= {"warm_start_steps": steps, "warm_start_learning_rate": rate, "steps": 0, "epochs": 0}
        # A warm start reads as many references as a step has samples. So it reads the other arms' stories, once.
        chosen |= {"prompts_per_step": STORIES_A_STEP // 2, "generations": 2}
    with scratch_run("laptop", chosen) as run:
        settings, rules = run.settings, run.settings.reward_folder
        count = steps * STORIES_A_STEP
        save_mix(run, Mix(train=generate(count, settings.difficulties, seed, held_out=False)))
        if arm.outcome_only:
            rules = shutil.copytree(rules, run.path / "rules")
            (rules / "reward.py").write_text((rules / "reward.py").read_text() + OUTCOME_ONLY)
        scorer = ArmScorer(LiveRules(rules), None, settings.reward_profile, arm=arm)
        trainer, curve = Trainer(run, _policy(), scorer, Clock(), arm.advantage_fn), {}

        def record(step: int) -> None:
            if step in measured_at:
                curve[step * settings.samples_per_step] = measures(trainer.state.adapters, split)

        trainer.train(lambda metrics: record(metrics["step"]), warn=lambda _: None)
        if arm.supervised:
            record(steps)
    return curve
