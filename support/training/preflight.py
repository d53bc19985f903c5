"""Meet in the first minutes whatever would otherwise end a run hours in."""

import math
import shutil
from collections.abc import Callable

import jax
import numpy as np

from support.errors import UserError
from support.model.loading import POLICY_SETTINGS, Policy
from support.model.sampling import sample
from support.records import Prompt
from support.reward.incentives import paying_degradations
from support.reward.scoring import SCORER_SETTINGS, Scorer
from support.reward.setup import check_eval_judge, check_scorer
from support.run.checkpoints import Checkpoint
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training.learner import Learner
from support.training.rollouts import training_plan
from support.training.validation import Validation
from support.training.warm_start import supervised_loss, written

KAGGLE_OUTPUT_BYTES = 20 * 10**9
KAGGLE_OUTPUT_FILES = 500
FILES_A_CHECKPOINT = 40
LOG_BYTES_A_TOKEN = 8


def check_built_for(run: RunFolder, policy: Policy, scorer: Scorer) -> None:
    """Raise UserError unless the policy and the scorer were built under the settings that the run records."""
    run.require_current()
    parts = [("policy", policy.settings, POLICY_SETTINGS), ("scorer", scorer.settings, SCORER_SETTINGS)]
    for part, settings, names in parts:
        if settings and (changed := [name for name in run.settings.differences(settings) if name in names]):
            raise UserError(f"The {part} was built under other settings ({', '.join(changed)}). Build it again.")


def check_services(
    run: RunFolder, scorer: Scorer, prompts: list[Prompt], clock: Clock, warn: Callable[[str], None]
) -> None:
    """Raise if the scorer or the evaluation's judge does not work. `warn` of each way of hiding work that is paid."""
    check_scorer(scorer, prompts)
    if warning := check_eval_judge(run.settings, run.judge_cache, run.prompts("heldout"), clock):
        warn(warning)
    paying = paying_degradations(scorer, prompts)
    run.note(paying_degradations=[each.name for each in paying], has_check=scorer.health().has_check)
    if paying and run.settings.reward_profile == "smoke":
        warn("The smoke profile's reward ranks random text by its length, so the next warnings are expected.")
    for each in paying:
        warn(f"The reward may teach the model to hide its work. {each}")


def check_disk(run: RunFolder, policy: Policy, steps: int) -> None:
    """Raise UserError if the disk, or Kaggle's limits on output, could not take a run of this many steps."""
    settings, network = run.settings, policy.network
    adapter, base = (
        4 * sum(math.prod(shape.shape) for shape in jax.tree.leaves(shapes))
        for shapes in (network.adapter_shapes, network.shapes)
    )
    # Adapters, two moments and a warm start's reference, in the latest checkpoints, the best and the one being written.
    checkpoints = min(settings.checkpoints_kept, steps + 1) + 2
    logs = steps * settings.prompts_per_step * settings.row_tokens * LOG_BYTES_A_TOKEN
    exported = 4  # For PEFT and for Tunix, and both again in the launcher's archive.
    needed = adapter * (4 * checkpoints + exported) + base * settings.export_merged + logs
    used = sum(file.stat().st_size for file in run.path.rglob("*") if file.is_file())
    free = shutil.disk_usage(run.path).free + used
    on_kaggle = run.path.absolute().is_relative_to("/kaggle/working")
    if needed > (min(free, KAGGLE_OUTPUT_BYTES) if on_kaggle else free):
        raise UserError(
            f"The run may write {needed / 1e9:.1f} GB, which {run.path} has no room for. "
            "Free some space, lower checkpoints_kept, or turn export_merged off."
        )
    # The export's files take the place of the checkpoint being written.
    if on_kaggle and checkpoints * FILES_A_CHECKPOINT > KAGGLE_OUTPUT_FILES * 0.8:
        raise UserError(f"Kaggle keeps {KAGGLE_OUTPUT_FILES} output files. Lower checkpoints_kept.")


def rehearse_step(learner: Learner, checkpoint: Checkpoint, validation: Validation) -> None:
    """Run the model once at every shape, so that no later step compiles. Raises UserError if one does not fit."""
    settings, policy, (state, reference, _) = learner.settings, learner.policy, checkpoint
    plan = training_plan(policy, settings)
    try:
        for width in reversed(plan.rest_widths):
            prompt = [*plan.prefix, *[0] * width][: settings.max_prompt_tokens]
            sample(
                policy, state.adapters, [prompt] * settings.prompts_per_step, plan, settings.temperature, rehearse=True
            )
        for width in reversed(learner.widths):
            rollout = written(Prompt(prompt="?"), [0] * (width - 1), [0])
            learner.update(state, [rollout], np.zeros((1, settings.max_new_tokens)), supervised_loss, 0.0, reference)
        if validation.every:
            validation.base_answers()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            "A full-size step does not fit in the devices' memory. Lower prompts_per_step, eval_batch, max_new_tokens "
            f"or logit_chunk, and keep remat on. XLA said: {str(error)[:200]}"
        ) from None
