"""All that comes before the first step: the first checkpoint, and checks of what could end the run."""

import functools
import inspect
import math
import shutil
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from support import grpo
from support.data.mix import same_question_key
from support.errors import UserError
from support.model.export import import_adapter
from support.model.loading import POLICY_SETTINGS, Policy, fresh_adapters
from support.model.network import Arrays
from support.model.sampling import sample
from support.records import Prompt
from support.reward.incentives import paying_degradations
from support.reward.scoring import SCORER_SETTINGS, Scorer
from support.reward.setup import check_eval_judge, check_scorer
from support.run.checkpoints import Checkpoint, Progress, adapters_in, place
from support.run.choices import find_start
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training.batches import training_plan
from support.training.learner import Learner
from support.training.validation import Validation
from support.training.warm_start import supervised_loss, warm_start, written

Description = dict[str, Any]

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


def record_functions(run: RunFolder, say: Callable[[str], None], **functions: Callable[..., Any]) -> None:
    """Record these in the manifest. If one is edited after an update, `say` so, and keep its earlier source.

    Raises UserError for a function of another name, since leaving one out is easily done.
    """
    now = {role: describe(each) for role, each in functions.items()}
    has_updates = any(run.saved_steps) and any("grad_norm" in row for row in run.metrics())
    earlier = run.manifest.get("earlier_functions", [])
    trained_with = recorded_functions(run) if has_updates else {}
    for role, before in trained_with.items():
        if now[role]["name"] != before["name"]:
            raise UserError(
                f"The run in {run.path} was trained with the {role} {before['name']}, and this is {now[role]['name']}. "
                "To resume it, pass the one that its manifest.json holds. Or choose a new folder (run_dir, or --out)."
            )
        if now[role].get("source") != before.get("source"):
            say(f"The {role} {before['name']} was edited after step {run.saved_steps[-1]}. It is used as it is now.")
            earlier.append({"until_step": run.saved_steps[-1], role: before})
    history = {"earlier_functions": earlier} if earlier else {}
    run.note(functions=now, **history)


def recorded_functions(run: RunFolder) -> dict[str, Description]:
    """The functions that the run trains with, by role. A run that names none used ours."""
    ours = {"advantage_fn": describe(grpo.grpo_advantages), "loss_fn": describe(grpo.grpo_loss)}
    return ours | run.manifest.get("functions", {})


def describe(function: Callable[..., Any]) -> Description:
    """A function's name and, unless it is ours or was typed where no source is kept, its source."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return describe(function.func)
    if not inspect.isroutine(function):  # An object that can be called.
        function = type(function).__call__
    if str(function.__module__).startswith("support."):
        return {"name": f"{function.__module__}.{function.__qualname__}"}
    try:
        return {"name": function.__qualname__, "source": inspect.getsource(function)}
    except (OSError, TypeError):
        return {"name": function.__qualname__}


def check_services(run: RunFolder, scorer: Scorer, clock: Clock, warn: Callable[[str], None]) -> None:
    """Raise if the scorer or the evaluation's judge does not work. `warn` of each way of hiding work that is paid."""
    prompts = run.prompts("train")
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


def first_checkpoint(
    run: RunFolder, learner: Learner, scorer: Scorer, clock: Clock, say: Callable[[str], None]
) -> Checkpoint:
    """If the policy does not start as the base model, the KL term holds it to where it does start."""
    settings, policy = run.settings, learner.policy
    adapters = _inherited(run, policy, say) if settings.start_from else fresh_adapters(policy.network, settings.seed)
    if settings.warm_start_steps:
        adapters = warm_start(run, policy, scorer, adapters, clock, say)
    return Checkpoint(learner.start(adapters), adapters if run.starts_trained else None, Progress())


def _inherited(run: RunFolder, policy: Policy, say: Callable[[str], None]) -> Arrays:
    start, network = find_start(run.settings), policy.network
    if start.model_fingerprint not in (None, run.manifest["model_fingerprint"]):
        raise UserError("The adapters in start_from were trained on another base model. Set `model` to that one.")
    adapters = import_adapter(network, start.folder) if start.is_peft else adapters_in(start.folder, network)
    say(f"Starting from the adapters in {start.folder}.")
    if start.run:
        seen = set(map(same_question_key, start.run.prompts("train")))
        if leaked := sum(same_question_key(prompt) in seen for prompt in run.prompts("heldout")):
            say(f"Warning: they were trained on {leaked} of this run's held-out prompts, which will flatter it.")
    # Under another alpha, the same change to the model takes another B.
    scale = (start.lora_alpha or run.settings.lora_alpha) / run.settings.lora_alpha
    scaled = {name: array * scale if name.endswith("_b") else array for name, array in adapters.items()}
    return place(scaled, network.adapter_shapes)


def rehearse_step(learner: Learner, checkpoint: Checkpoint, validation: Validation) -> None:
    """Run the model once at every shape, so that no later step compiles. Raises UserError if one does not fit."""
    settings, policy = learner.settings, learner.policy
    state, reference, _ = checkpoint
    plan = training_plan(policy, settings)
    try:
        for width in reversed(plan.rest_widths):
            prompt = [*plan.prefix, *[0] * width][: settings.max_prompt_tokens]
            prompts = [prompt] * settings.prompts_per_step
            sample(policy, state.adapters, prompts, plan, settings.temperature, rehearse=True)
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
