"""Decide a run's settings, remember who set each, and find the adapters that `start_from` names.

There is one rule. The settings are the profile's, changed by what the command line and each
notebook's parameters cell set when it was last run on that folder, the latest on top. `None` sets nothing.
What nobody sets is suited to the user's own prompts, and a mesh that nobody sets to the model's heads.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.errors import UserError
from support.model.files import check_models, suited_mesh
from support.run.folder import RunFolder, steps_for
from support.run.manifest import COMMAND_LINE, SIZED, SetBy, find_run, origin, read_manifest
from support.run.own_task import suited_settings
from support.sections import FIXED_SETTINGS, LengthSettings
from support.settings import Settings, checked, load_settings, named_in_file

PROVENANCE = "training.json"
"""In an exported folder: the run, step and base model that it came from."""

KEPT, SUITED = "the run's start", "the model's heads"
_FINDING_THE_RUN = ("run_dir", "backup_dir", "continue_from")
_KEPT_BY_A_RUN = (*FIXED_SETTINGS, *LengthSettings.model_fields)


@dataclass(frozen=True)
class Choices:
    settings: Settings
    set_by: SetBy
    """What the manifest is to record."""
    kept: list[str]
    """Fixed settings and lengths that nobody names, in which a started run differs from its profile as that is now."""
    unchecked: list[str]
    """For each model whose config.json cannot be had yet, why."""

    @property
    def sources(self) -> dict[str, str]:
        """For each setting that is not left to the profile, who set it."""
        return _sources(self.set_by) | dict.fromkeys(self.kept, KEPT)

    def open(self) -> RunFolder:
        return RunFolder.open(self.settings, self.set_by)


@dataclass(frozen=True)
class Start:
    folder: Path
    """A checkpoint, or an adapter in PEFT's format."""
    is_peft: bool
    lora_alpha: float | None = None
    model_fingerprint: str | None = None
    run: RunFolder | None = None
    """These three are None where the folder does not say."""


def choose(
    profile: str, given: Mapping[str, Any], source: str = COMMAND_LINE, size: bool = True, adds: bool = False
) -> Choices:
    """The settings in force once `source` has set `given`, in place of all that it set before. Nothing is written.

    The command line runs every cell again, so it also forgets what they set, unless it only
    `adds` to what is set. Without `size`, a new run's prompts and tokenizer are left unread.
    Raises UserError for a model that is not supported.
    """
    where = load_settings(profile, {name: given.get(name) for name in _FINDING_THE_RUN})
    run = RunFolder.read(place) if (place := origin(where)) else None
    if run and run.settings.profile != profile:
        run = None

    others = _recorded_set_by(run, where.folder, profile)
    set_last = {name for name, by in _sources(others).items() if by == source}
    before, sized, suited = (others.pop(each, {}) for each in (source, SIZED, SUITED))
    if adds:
        given = {name: value for name, value in before.items() if name in set_last} | dict(given)
    elif source == COMMAND_LINE:
        others = {}

    values = {name: value for each in others.values() for name, value in each.items()}
    if run and run.saved_steps and "local" in (run.settings.judge, run.settings.eval_judge):
        # A run keeps its local judge if its profile has since stopped naming one.
        values = {"local_judge_model": where.local_judge_model or run.settings.local_judge_model} | values
    own = {name: value for name, value in given.items() if value is not None}
    asked = load_settings(profile, {**given, **values, **own}).model_dump(mode="json")
    # The command line hands its values to every notebook, which does not make them the notebook's.
    handed = [name for name, by in _sources(others).items() if by == COMMAND_LINE and values[name] == asked[name]]
    set_by = others | {source: {name: asked[name] for name in own if name in asked.keys() - {"run_dir", *handed}}}

    chosen = values | own
    kept = {}
    named = dict.fromkeys(named_in_file(profile)) | chosen
    if run and run.saved_steps:
        # Setting a value, or no longer setting it, asks for a change. The folder refuses one to a fixed setting.
        stored = run.settings.model_dump(mode="json")
        spoken_for = named | before | sized | suited
        kept = {name: stored[name] for name in _KEPT_BY_A_RUN if name not in spoken_for and stored[name] != asked[name]}
        sized, suited = ({name: each[name] for name in each if name not in named} for each in (sized, suited))
        fixed = {name: value for name, value in suited.items() if name in FIXED_SETTINGS}
        settings = load_settings(profile, fixed | sized | chosen | kept)
        spec, unchecked = check_models(settings)
        if spec:
            suited = fixed | suited_mesh(settings, spec, [*named, *FIXED_SETTINGS])
            sized = {name: value for name, value in sized.items() if name in fixed or name not in suited}
    else:
        settings = load_settings(profile, chosen)
        spec, unchecked = check_models(settings)
        suited = suited_mesh(settings, spec, named) if spec else {}
        is_own_task = size and asked["prompts_file"]
        sized = suited_settings(load_settings(profile, suited | chosen), named) if is_own_task else {}
        if asked["start_from"]:
            find_start(settings)
    set_by = {by: each for by, each in ((SUITED, suited), (SIZED, sized)) if each} | set_by
    return Choices(load_settings(profile, suited | sized | chosen | kept), set_by, list(kept), unchecked)


def stored_with(folder: Path, overrides: Mapping[str, Any]) -> RunFolder:
    """A stored run under its own settings and these, such as other devices. Nothing is written.

    Of the fixed settings, only the model's place and number type may be given.
    """
    run = RunFolder.read(folder.expanduser())
    if fixed := [name for name in overrides if name in FIXED_SETTINGS and name not in ("model", "dtype")]:
        raise UserError(f"{fixed[0]} was fixed when the run in {folder} started training.")
    return RunFolder(run.path, checked(dict(run.settings), overrides))


def find_start(settings: Settings) -> Start:
    """Where the first adapters lie. For a run, that is its best checkpoint. Raises UserError if they cannot serve."""
    place = Path(settings.start_from).expanduser().absolute()
    if (place / "adapter_config.json").is_file():
        return _exported(place, settings)
    if (place / "model_params").is_dir():
        home = place.parent.parent.parent
        run = RunFolder.read(home) if place.parent.name == "actor" and read_manifest(home) else None
    elif any(place.rglob("manifest.json")):
        run = RunFolder.read(find_run(place, "start_from")[0])
        place = run.checkpoints / str(steps_for(run, "best")[0])
    else:
        hint = "Unzip it first." if place.suffix == ".zip" else "An adapter's folder has an adapter_config.json."
        raise UserError(f"start_from must be a run, a checkpoint or an adapter, and {place} is none of them. {hint}")
    if not run:
        return Start(place, False)
    _require_rank(settings, run.settings.lora_rank)
    return Start(place, False, run.settings.lora_alpha, run.manifest.get("model_fingerprint"), run)


def _recorded_set_by(run: RunFolder | None, folder: Path, profile: str) -> SetBy:
    """Who has set what under this profile, by the stored run and by the folder that is to hold it."""
    set_by: SetBy = {}
    # The folder's own record comes on top, if it has been opened and is about to go on from another.
    for manifest in (run and run.manifest, read_manifest(folder)):
        if manifest and manifest["settings"].get("profile") == profile:
            set_by |= manifest["set_by"]
    return set_by


def _sources(set_by: SetBy) -> dict[str, str]:
    return {name: source for source, values in set_by.items() for name in values}


def _exported(folder: Path, settings: Settings) -> Start:
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        rank, alpha = config["r"], config["lora_alpha"]
        provenance = json.loads((folder / PROVENANCE).read_bytes()) if (folder / PROVENANCE).exists() else {}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"start_from: {folder} does not hold the config of a LoRA adapter.") from None
    if used := [name for name in ("use_dora", "use_rslora", "rank_pattern", "alpha_pattern") if config.get(name)]:
        raise UserError(f"start_from takes plain LoRA adapters, and {folder} has {used[0]}.")
    _require_rank(settings, rank)
    return Start(folder, True, alpha, provenance.get("model_fingerprint"))


def _require_rank(settings: Settings, lora_rank: int) -> None:
    if lora_rank != settings.lora_rank:
        raise UserError(f"The adapters in start_from have another rank. Set lora_rank={lora_rank}.")
