"""Show Your Work. The notebooks use this facade alone: `import support as syw`.

A name is imported when it is first used, so that nothing starts JAX, or needs a dependency, before it must.
"""

import importlib
from typing import Any

_MODULES = {"examples": "reward.examples", "grpo": "grpo", "plots": "evaluation.plots", "wording": "evaluation.wording"}
_NAMES = {
    # Every notebook
    "notebook": ["begin", "reset"],
    "errors": ["StopRun"],
    "records": ["Group", "Prompt"],
    "settings": ["SMOLLM2", "DeviceSettings", "load_settings", "shipped_folder"],
    "run.clock": ["Clock"],
    "run.folder": ["RunFolder"],
    # 01: the prompts
    "data.gym": ["gym_prompts"],
    "model.chat": ["Chat"],
    "training.prompts": ["choose_prompts", "ensure_criteria", "ensure_prompts"],
    "training.trial": ["try_a_batch"],
    # 02: the reward
    "facts.answers": ["check_answer"],
    "facts.reading": ["read_completion"],
    "reward.incentives": ["paying_degradations"],
    "reward.scoring": ["LocalScorer"],
    "reward.setup": ["check_eval_judge", "check_scorer", "estimate", "example_scorer", "local_scorer", "make_scorer"],
    "reward.versions": ["LiveRules"],
    # 03: the judge
    "evaluation.calibration": ["Preference", "calibrate_judge", "read_cases"],
    "judge.gemini": ["DEFAULT_MODEL"],
    "judge.outages": ["Retrier"],
    "judge.prices": ["LISTED"],
    "judge.request": ["TransientError", "rating_request"],
    "reward.rules": ["Rules"],
    "run.device_check": ["check_before_paying"],
    # 04: the mesh
    "model.architectures": ["read_architecture"],
    "model.devices": ["make_mesh", "policy_mesh"],
    "model.files": ["model_folder", "read_config"],
    "model.mesh_shape": ["suited"],
    "model.network": ["Network"],
    "training.memory": ["memory_budget"],
    # 05: training
    "evaluation.progress": ["ProgressBar"],
    "model.loading": ["fresh_adapters", "load_policy", "load_weights"],
    "model.logprobs": ["next_token_logits"],
    "run.selection": ["steps_for"],
    "training.batches": ["scored_only"],
    "training.learner": ["Learner"],
    "training.loop": ["Trainer"],
    "training.rollouts": ["roll_out"],
    # 06: evaluation
    "evaluation.answering": ["answer_with_both", "with_warm_start"],
    "evaluation.audit": ["audit", "summary"],
    "evaluation.comparison": ["compare_runs"],
    "evaluation.export": ["export"],
    "evaluation.grading": ["grade"],
    "evaluation.heldout": ["change_in", "evaluate"],
    "evaluation.intervals": ["paired"],
    "evaluation.report": ["write_report"],
    "evaluation.stored_run": ["load_step"],
    "evaluation.views": ["metrics_table", "shaded_tokens", "side_by_side"],
    "run.checkpoints": ["load_reference"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"support.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"support.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'support' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*_MODULES, *_HOMES])
