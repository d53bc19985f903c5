"""Meet in the first minutes whatever would otherwise end a run hours in."""

import math
import shutil

import jax
import numpy as np

from support.errors import UserError
from support.model.loading import Policy
from support.model.network import Arrays
from support.model.packing import Tree
from support.model.sampling import sample
from support.run_folder import RunFolder
from support.training.learner import Learner, Lesson, State
from support.training.rollouts import training_plan

KAGGLE_OUTPUT_BYTES = 20 * 10**9
KAGGLE_OUTPUT_FILES = 500
FILES_A_CHECKPOINT = 40
LOG_BYTES_A_TOKEN = 8


def check_disk(run: RunFolder, policy: Policy, steps: int) -> None:
    settings, network = run.settings, policy.network
    adapter, base = (
        4 * sum(math.prod(shape.shape) for shape in jax.tree.leaves(shapes))
        for shapes in (network.adapter_shapes, network.shapes)
    )
    # Adapters, two moments and a warm start's reference, in each checkpoint kept and the one being written.
    checkpoints = min(settings.checkpoints_kept, steps // settings.checkpoint_every + 2) + 1
    logs = steps * settings.prompts_per_step * settings.row_tokens * LOG_BYTES_A_TOKEN
    needed = adapter * (4 * checkpoints + 1) + base * settings.export_merged + logs
    used = sum(file.stat().st_size for file in run.path.rglob("*") if file.is_file())
    free = shutil.disk_usage(run.path).free + used
    on_kaggle = run.path.absolute().is_relative_to("/kaggle/working")
    if needed > (min(free, KAGGLE_OUTPUT_BYTES) if on_kaggle else free):
        raise UserError(
            f"The run may write {needed / 1e9:.1f} GB, which {run.path} has no room for. "
            "Free some space, lower checkpoints_kept, or turn export_merged off."
        )
    if on_kaggle and checkpoints * FILES_A_CHECKPOINT > KAGGLE_OUTPUT_FILES * 0.8:
        raise UserError(f"Kaggle keeps {KAGGLE_OUTPUT_FILES} output files. Lower checkpoints_kept.")


def rehearse_step(learner: Learner, state: State, reference: Arrays | None) -> None:
    """Run every shape once, at its longest. That proves it fits, and no later step compiles."""
    settings, policy = learner.settings, learner.policy
    plan = training_plan(policy, settings)
    try:
        for width in reversed(plan.rest_widths):
            prompt = [*plan.opening, *[0] * width][: settings.max_prompt_tokens]
            sample(
                policy, state.adapters, [prompt] * settings.prompts_per_step, plan, settings.temperature, rehearse=True
            )
        for width in reversed(learner.widths):
            lesson = Lesson(Tree([0] * (width - 1), [[0]]), [np.ones(1)], [np.zeros(1)])
            learner.update(state, [lesson], 0.0, reference)
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            "A full-size step does not fit in the devices' memory. Lower prompts_per_step, max_new_tokens or "
            f"logit_chunk, and keep remat on. XLA said: {str(error)[:200]}"
        ) from None
