"""Record which `advantage_fn` and `loss_fn` train a run, and refuse others once it has made an update."""

import dis
import functools
import hashlib
import inspect
import json
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from support import grpo
from support.errors import UserError
from support.run.folder import RunFolder

Description = dict[str, Any]


def describe(function: Callable[..., Any]) -> Description:
    """A function's name and, unless it is ours, its source and the data and helper functions that it uses."""
    found = _describe(function, ())
    return found if set(found) == {"name"} else found | {"hash": _digest(json.dumps(found, sort_keys=True))}


def _describe(function: Any, callers: tuple[Any, ...]) -> Description:
    within, function = (*callers, function), inspect.unwrap(function)
    if isinstance(function, functools.partial):
        inner, given = _describe(function.func, callers), dict(enumerate(function.args)) | function.keywords
        return inner | {"uses": inner.get("uses", {}) | _values(given, within)}
    if not inspect.isfunction(function):  # A bound method, or an object that can be called.
        method = function if inspect.ismethod(function) else function.__call__
        inner = _describe(method.__func__, callers) if inspect.ismethod(method) else {"name": type(function).__name__}
        if "uses" in inner:
            inner["uses"] |= _values(getattr(method.__self__, "__dict__", {}), within)
        return inner
    if str(function.__module__).startswith("support.") or (callers and "-packages" in function.__code__.co_filename):
        return {"name": f"{function.__module__}.{function.__qualname__}"}
    codes = list(_codes(function.__code__))
    names = [each.argval for code in codes for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    used = {name: function.__globals__.get(name) for name in names} | dict(inspect.getclosurevars(function).nonlocals)
    used |= {name: each.default for name, each in inspect.signature(function).parameters.items()}
    try:
        text = {"source": inspect.getsource(function)}
    except OSError:  # It was typed at a prompt that keeps no source.
        parts = [(c.co_code, c.co_names, [each for each in c.co_consts if not inspect.iscode(each)]) for c in codes]
        text = {"bytecode": _digest(repr(parts))}
    return {"name": function.__qualname__, **text, "uses": _values(used, within)}


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _codes(inner)


def _values(named: dict[Any, Any], callers: tuple[Any, ...]) -> dict[str, Any]:
    """Those that are plain data or functions."""
    found: dict[str, Any] = {}
    for name, value in named.items():
        if any(value is each for each in callers):
            continue
        if isinstance(value, str):
            found[str(name)] = _digest(value)  # It may be a secret.
        elif isinstance(value, numbers.Number):
            found[str(name)] = str(value)
        elif isinstance(value, np.ndarray | jax.Array) and not isinstance(value, jax.core.Tracer):
            found[str(name)] = _digest(np.asarray(value).tobytes().hex())
        elif isinstance(value, dict | list | tuple):
            found[str(name)] = _values(value if isinstance(value, dict) else dict(enumerate(value)), (*callers, value))
        elif callable(value) and not inspect.isclass(value):
            found[str(name)] = _describe(value, callers)
    return found


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def recorded_functions(run: RunFolder) -> dict[str, Description]:
    """The functions that the run trains with, by role. A run that names none used ours."""
    ours = {"advantage_fn": describe(grpo.grpo_advantages), "loss_fn": describe(grpo.grpo_loss)}
    return ours | run.manifest.get("functions", {})


def pin_functions(run: RunFolder, **functions: Callable[..., Any]) -> None:
    """Record these in the manifest. Raises UserError if the run has made updates with others."""
    now = {role: describe(each) for role, each in functions.items()}
    if not (any(run.saved_steps) and any("grad_norm" in row for row in run.metrics())):
        run.note(functions=now)
    for role, before in recorded_functions(run).items():
        if now[role] != before and now[role].get("hash", "") != run.manifest.get("function_states", {}).get(role):
            was, given = before["name"], now[role]["name"]
            raise UserError(
                f"The run in {run.path} was trained with the {role} {was}, and "
                f"{'that has been changed' if was == given else f'this is {given}'}. "
                "To resume it, pass the one that its manifest.json holds. Or choose a new folder (run_dir, or --out)."
            )


def note_state(run: RunFolder, **functions: Callable[..., Any]) -> None:
    """Record the functions as training has left them. One that keeps a count or a history may resume as it is."""
    run.note(function_states={role: describe(each).get("hash") for role, each in functions.items()})
