"""Record which `advantage_fn` and `loss_fn` train a run, and notice when a resumed run is given others."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from support import grpo
from support.errors import UserError
from support.run.folder import RunFolder

Description = dict[str, Any]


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


def recorded_functions(run: RunFolder) -> dict[str, Description]:
    """The functions that the run trains with, by role. A run that names none used ours."""
    ours = {"advantage_fn": describe(grpo.grpo_advantages), "loss_fn": describe(grpo.grpo_loss)}
    return ours | run.manifest.get("functions", {})


def record_functions(run: RunFolder, say: Callable[[str], None], **functions: Callable[..., Any]) -> None:
    """Record these in the manifest. If one is edited after an update, `say` so, and keep its earlier source.

    Raises UserError for a function of another name, since leaving one out is easily done.
    """
    now = {role: describe(each) for role, each in functions.items()}
    has_updates = any(run.saved_steps) and any("grad_norm" in row for row in run.metrics())
    earlier = run.manifest.get("earlier_functions", [])
    for role, before in recorded_functions(run).items() if has_updates else ():
        if now[role]["name"] != before["name"]:
            raise UserError(
                f"The run in {run.path} was trained with the {role} {before['name']}, and this is {now[role]['name']}. "
                "To resume it, pass the one that its manifest.json holds. Or choose a new folder (run_dir, or --out)."
            )
        if now[role].get("source") != before.get("source"):
            say(f"The {role} {before['name']} was edited after step {run.saved_steps[-1]}. It is used as it is now.")
            earlier.append({"until_step": run.saved_steps[-1], role: before})
    run.note(functions=now, **{"earlier_functions": earlier} if earlier else {})
