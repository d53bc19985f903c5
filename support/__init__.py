"""Show Your Work. The notebooks use this facade alone: `import support as syw`.

A name is imported when it is first used, so that nothing starts JAX, or needs a dependency, before it must.
"""

import importlib
from typing import Any

_MODULES = {"examples": "reward.examples", "grpo": "grpo", "plots": "evaluation.plots", "wording": "evaluation.wording"}
_NAMES = {
    "data.generated": ["gym_prompts"],
    "errors": ["StopRun"],
    "evaluation.audit": ["audit", "summary"],
    "evaluation.faithfulness": ["beginnings", "faithfulness"],
    "evaluation.grading": ["Preference", "calibrate_judge", "grade", "read_cases"],
    "evaluation.heldout": ["add_to_evaluation", "change_in", "evaluate"],
    "evaluation.plots": ["ProgressBar", "metrics_table", "shaded_tokens", "side_by_side"],
    "evaluation.report": ["write_report"],
    "evaluation.statistics": ["paired"],
    "evaluation.stored_run": [
        *("answer_with_both", "on_longer_stories", "with_warm_start"),
        *("compare_runs", "export", "load_step"),
    ],
    "facts.answers": ["check_answer"],
    "facts.reading": ["read_completion"],
    "judge.apis": ["LISTED"],
    "judge.client": ["Retrier"],
    "judge.request": ["TransientError", "rating_request"],
    "model.chat": ["Chat"],
    "model.devices": ["make_mesh", "policy_mesh"],
    "model.files": ["model_folder", "read_config", "suited"],
    "model.loading": ["fresh_adapters", "load_policy", "load_weights"],
    "model.logprobs": ["next_token_logits"],
    "model.network": ["Network", "read_architecture"],
    "notebook": ["begin", "reset"],
    "records": ["Group", "Prompt"],
    "reward.incentives": ["paying_degradations"],
    "reward.rules": ["Rules"],
    "reward.scoring": ["LocalScorer"],
    "reward.setup": ["check_eval_judge", "check_scorer", "estimate", "example_scorer", "local_scorer", "make_scorer"],
    "reward.versions": ["LiveRules"],
    "run.checkpoints": ["load_reference"],
    "run.clock": ["Clock"],
    "model.device_check": ["check_before_paying"],
    "run.folder": ["RunFolder", "steps_for"],
    "sections": ["DEFAULT_MODEL", "DeviceSettings", "SMOLLM2"],
    "settings": ["load_settings", "shipped_folder"],
    "training.learner": ["Learner"],
    "training.loop": ["Trainer", "roll_out", "scored_only"],
    "training.memory": ["memory_budget"],
    "training.prompts": ["choose_prompts", "ensure_criteria", "ensure_prompts"],
    "training.trial": ["try_a_batch"],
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
