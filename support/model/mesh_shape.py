"""Check a run's models by their configs alone, and suit the mesh to the policy. Imports neither JAX nor Tunix."""

from collections.abc import Collection, Mapping
from typing import Any

from support.errors import UserError
from support.model.files import Unavailable, find_config
from support.model.spec import Spec, read_spec
from support.settings import Settings, load_settings

BATCHES = ("prompts_per_step", "eval_batch")


def check_models(settings: Settings) -> tuple[Spec | None, list[str]]:
    """The policy's spec, and why any model could not be checked. Raises UserError for one that is not supported.

    Local judges are checked too. The spec is None while the policy's config.json cannot be had.
    """
    judges = (settings, settings.for_evaluation)
    local = [each.judge_model or each.local_judge_model for each in judges if each.judge == "local"]
    specs, unchecked = {}, []
    for name in dict.fromkeys([settings.model, *local]):
        try:
            specs[name] = read_spec(find_config(name), name == settings.model, name)
        except Unavailable as error:
            unchecked.append(f"{name} could not be checked yet. {error}")
    return specs.get(settings.model), unchecked


def suited(profile: str, overrides: Mapping[str, Any]) -> Settings:
    """As `load_settings`, with the mesh suited to the model. It reads no run folder."""
    settings = load_settings(profile, overrides)
    spec, _ = check_models(settings)
    return settings.model_copy(update=suited_mesh(settings, spec)) if spec else settings


def suited_mesh(settings: Settings, spec: Spec, named: Collection[str] = ()) -> dict[str, Any]:
    """The settings that must change for this policy's heads. Raises UserError if one of those is `named`.

    Devices that the tensor-parallel axis cannot use move to fsdp, and the batches grow to multiples of that.
    """
    if "mesh_tp" in named:
        spec.require_tp(settings.mesh_tp)
    tp = spec.widest_tp(settings.mesh_tp)
    shrunk = settings.mesh_tp // tp
    changes = {"mesh_tp": tp}
    if "mesh_fsdp" not in named:
        changes["mesh_fsdp"] = settings.mesh_fsdp * shrunk
    elif "judge_devices" not in named:
        changes["judge_devices"] = settings.judge_devices // shrunk
    fsdp = max(settings.model_copy(update=changes).policy_mesh_shape[0], 1)
    for name in BATCHES:
        changes[name] = -(-getattr(settings, name) // fsdp) * fsdp
        if name in named and changes[name] != getattr(settings, name):
            raise UserError(
                f"{settings.model} needs a {fsdp}x{tp} mesh here, so {name} must be a multiple of {fsdp}. "
                f"Set it to {changes[name]}, or set mesh_fsdp to use fewer devices."
            )
    return {name: value for name, value in changes.items() if value != getattr(settings, name)}
