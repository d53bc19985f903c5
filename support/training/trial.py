"""Find out in a run's first minute whether it can teach and measure anything, and how long it will take."""

import math
import time
from collections.abc import Mapping

import jax
import numpy as np

from support.model.loading import fresh_adapters, load_policy
from support.records import Prompt
from support.reward.setup import check_scorer, make_scorer
from support.run.folder import RunFolder
from support.settings import Settings
from support.training.batches import roll_out, scored_only
from support.training.schedule import wanted_steps

STEP_OVER_SAMPLING = (1.2, 3.0)
"""A step is its sampling and its update. The update's share depends on the devices and on how many groups it skips."""


def warnings_from(shares: Mapping[str, float], settings: Settings) -> list[str]:
    """What a first batch with these means says is wrong, each with the settings to change."""
    warnings = []
    if shares.get("truncated", 0) > 0.5:
        warnings.append(
            f"{shares['truncated']:.0%} of the first samples were cut off at {settings.max_new_tokens} tokens, so the "
            "model would mostly learn to write less. Raise max_new_tokens."
        )
    if shares.get("unsure", 0) > 0.5:
        warnings.append(
            f"{shares['unsure']:.0%} of the first answers could not be checked, and earn nothing, like wrong ones. "
            "If some are right, set a judge, add aliases, or mend or add a `check` in reward.py."
        )
    if shares.get("no_signal") == 1:
        warnings.append(
            "No group of the first batch gave any signal, so it teaches nothing. Use prompts that the model sometimes "
            "gets right, raise generations or temperature, or set warm_start_steps. A loss_fn must use `logprobs`."
        )
    elif shares.get("correct") == 0:
        warnings.append(
            "No answer of the first batch was right. GRPO only strengthens what the model sometimes does, so it may "
            "learn the format alone. Use easier prompts or a larger model, or set warm_start_steps."
        )
    return warnings


def try_a_batch(run: RunFolder, prompts: list[Prompt]) -> list[str]:
    """Sample the first step with the base model, score it without a judge, and say what that shows."""
    settings, compiling = run.settings, list[float]()

    def listen(event: str, duration_secs: float, **_: object) -> None:
        compiling.extend([duration_secs] * event.endswith(("backend_compile_duration", "mlir_module_duration")))

    scorer = make_scorer(settings.model_copy(update={"judge": "none"}), None, run.reward_versions, prompts=prompts)
    if settings.judge == "none":
        check_scorer(scorer, prompts)
    policy = load_policy(settings)
    adapters = fresh_adapters(policy.network, settings.seed)
    jax.monitoring.register_event_duration_secs_listener(listen)
    began = time.perf_counter()
    try:
        rollouts = roll_out(policy, adapters, prompts, 0, settings)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    seconds = time.perf_counter() - began - sum(compiling)

    batch = scored_only(rollouts, scorer.score([each.group for each in rollouts], use_judge=False), settings)
    shares = {"truncated": float(np.mean([not sample.stopped for each in rollouts for sample in each.samples]))}
    if batch.rollouts:
        shares["correct"] = float(batch.correct.mean())
        shares["unsure"] = float(np.mean([score.facts.unsure for group in batch.scores for score in group]))
    if batch.rollouts and settings.judge == "none" and not settings.reward_url:  # A judge would break ties.
        shares["no_signal"] = float(np.mean(np.ptp(batch.rewards, axis=1) < max(settings.noise_floor, 1e-9)))
    labels = {"correct": "right", "unsure": "unsure", "truncated": "cut off", "no_signal": "of groups without signal"}
    steps = wanted_steps(settings, len(prompts))
    low, high = (math.ceil(steps * seconds * factor / 60) for factor in STEP_OVER_SAMPLING)
    time_taken = f"{low} to {high} minutes" if high > 1 else "under a minute"
    limit = f", or less to end within {settings.time_limit_hours:g} hours" if settings.time_limit_hours else ""
    found, health = ", ".join(f"{shares[n]:.0%} {label}" for n, label in labels.items() if n in shares), scorer.health()
    return [
        f"A trial batch{', marked by your `check`' * health.has_check}: {found}.",
        f"Sampling it took {seconds:.0f} s, so {steps} steps like it would take {time_taken}{limit}.",
        *(f"Warning: {each}" for each in [*warnings_from(shares, settings), *filter(None, [health.check_failure])]),
    ]
