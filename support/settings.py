"""A run's settings as a whole: read from a profile, and checked against each other. `sections` declares them."""

import contextlib
import difflib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import ValidationError, field_serializer, field_validator, model_validator

from support.errors import UserError, explain, nearest
from support.redaction import VARIABLES, redacted
from support.sections import (
    CellSettings,
    DataSettings,
    DeviceSettings,
    EvaluationSettings,
    JudgeSettings,
    LengthSettings,
    RewardSettings,
    SessionSettings,
    TrainingSettings,
)

RETIRED = {
    "late_clip": "One loss now serves batches on time and late.",
    "judge_api_version": "Set GOOGLE_GENAI_API_VERSION, which Gemini's SDK reads.",
    "max_dropped_share": "A run stops when half of its latest groups cannot be scored.",
}
"""Names that were settings once, and what to do without them."""


class Settings(
    CellSettings,
    EvaluationSettings,
    SessionSettings,
    DeviceSettings,
    RewardSettings,
    JudgeSettings,
    LengthSettings,
    TrainingSettings,
    DataSettings,
):
    """The sections together, checked against each other."""

    @field_validator("difficulties", "tags", "prompt_columns", "judge_extra_body", "compare_runs", mode="before")
    @classmethod
    def _read_collection(cls, value: Any) -> Any:
        """Lists and mappings arrive as text from `--set` and from Papermill's `-p`."""
        try:
            return yaml.safe_load(value) if isinstance(value, str) else value
        except yaml.YAMLError as error:
            raise ValueError("write a list as [a, b] and a mapping as {a: b}") from error

    @field_validator("overlap_scoring", mode="before")
    @classmethod
    def _read_switch(cls, value: Any) -> Any:
        """YAML reads a bare `on` or `off` as a boolean."""
        return {"true": "on", "false": "off"}.get(str(value).lower(), value)

    @field_validator("epochs", "eval_every", "eval_step", "warm_start_steps", mode="wrap")
    @classmethod
    def _read_word_or_number(cls, value: Any, handler: Any, field: Any) -> Any:
        """Pydantic would complain once for each half of the union, and take True for 1."""
        with contextlib.suppress(ValidationError):
            if value is not True:
                return handler(value)
        if field.field_name == "epochs":
            raise ValueError("write auto, or a number that is not negative")
        raise ValueError(f"write {'best, last' if field.field_name == 'eval_step' else 'auto'} or a whole number")

    @field_serializer(*VARIABLES)
    def _hide_secrets(self, value: Any, field: Any) -> Any:
        return redacted({field.field_name: value})[field.field_name]

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if "{question}" not in self.template:
            raise ValueError("template needs a {question} slot")
        if bool(self.example_question) != bool(self.example_reply):
            raise ValueError("example_question and example_reply go together")
        if self.warm_start_file and not self.warm_start_steps:
            raise ValueError("warm_start_file needs warm_start_steps")
        fsdp = self.policy_mesh_shape[0]
        if fsdp < 1 or (self.judge == "local" and self.judge_devices % self.mesh_tp):
            raise ValueError("judge_devices must leave the policy a multiple of mesh_tp devices")
        for name in ("prompts_per_step", "eval_batch"):
            if getattr(self, name) % fsdp:
                raise ValueError(f"{name} must be a multiple of the mesh's fsdp axis, which is {fsdp}")
        for name, judge in (("judge", self), ("eval_judge", self.for_evaluation)):
            if judge.judge == "local" and not judge.judge_name:
                raise ValueError(
                    f"{name} is local, and this profile has no local judge: set local_judge_model to a model "
                    "that judges well and fits beside the policy, or choose gemini or openai"
                )
        if self.write_criteria and self.judge not in ("gemini", "openai"):
            raise ValueError("write_criteria needs a judge that writes text: gemini or openai")
        if self.time_limit_hours and self.reserve_minutes >= 60 * self.time_limit_hours:
            raise ValueError("reserve_minutes leaves no part of time_limit_hours for training")
        return self

    @property
    def folder(self) -> Path:
        return Path(self.run_dir or Path("outputs") / Path(self.profile).stem).expanduser()

    @property
    def backup_folder(self) -> Path | None:
        return Path(self.backup_dir).expanduser() if self.backup_dir else None

    @property
    def may_start_trained(self) -> bool:
        """Whether the policy may differ from the base model before GRPO's first step. The run knows if it does."""
        return bool(self.warm_start_steps or self.start_from)

    @property
    def reward_folder(self) -> Path:
        return Path(self.reward_dir).expanduser() if self.reward_dir else project_folder() / "params/reward"

    @property
    def policy_mesh_shape(self) -> tuple[int, int]:
        """The policy's (fsdp, tp). A local judge takes its devices out of the fsdp axis."""
        lent = self.judge_devices if self.judge == "local" else 0
        return self.mesh_fsdp - lent // self.mesh_tp, self.mesh_tp

    @property
    def samples_per_step(self) -> int:
        return self.prompts_per_step * self.generations

    @property
    def solutions_per_warm_step(self) -> int:
        return self.warm_start_batch or self.samples_per_step

    @property
    def row_tokens(self) -> int:
        """The longest that one prompt and all its completions can be."""
        return self.max_prompt_tokens + self.generations * self.max_new_tokens

    @property
    def rows_per_batch(self) -> int:
        """Packed rows in one pass of an update."""
        return self.policy_mesh_shape[0] * self.rows_per_device

    @property
    def decodes_merged(self) -> bool:
        """Whether sampling uses merged weights. In bfloat16, merging would round most of a small update away."""
        return self.merge_for_decoding and self.dtype == "float32"

    @property
    def overlaps(self) -> bool:
        """Whether the next batch is sampled while this one is scored."""
        if self.judge == "local" and not self.judge_devices and not self.reward_url:
            return False  # Two threads running collectives on the same chips can deadlock.
        if self.overlap_scoring == "auto":
            return self.judge != "none" or bool(self.reward_url)
        return self.overlap_scoring == "on"

    def validation_interval(self, validation_prompts: int) -> int:
        """What `eval_every` comes to. 0 if there is no validation."""
        if self.eval_every == "auto":
            return math.ceil(10 * validation_prompts / self.samples_per_step)
        return self.eval_every if validation_prompts else 0

    @property
    def for_evaluation(self) -> Self:
        """The same settings, with the evaluation's judge in the place of training's."""
        own = ("judge_model", "judge_url", "judge_input_price", "judge_output_price")
        update: dict[str, Any] = {}
        if self.eval_judge not in ("same", self.judge):
            # An address or price meant for one service must not carry another's key or bill.
            forgotten = own if self.judge in ("gemini", "openai") else ("judge_model",)
            update = {"judge": self.eval_judge} | {name: Settings.model_fields[name].default for name in forgotten}
        update |= {name: value for name in own if (value := getattr(self, f"eval_{name}")) not in ("", None)}
        return self.model_copy(update=update)

    def differences(self, other: "Settings") -> list[str]:
        """The names of the settings that differ."""
        return [name for name, value in self if value != getattr(other, name)]


def shipped_folder() -> Path:
    """The folder that holds this release's own `notebooks/` and `params/`, in a wheel or a checkout."""
    package = Path(__file__).parent
    return package / "bundled" if (package / "bundled").is_dir() else package.parent


def project_folder() -> Path:
    """The working folder if it is a checkout or an `init` copy, so that edits count; else the shipped one."""
    return Path() if Path("params/reward").is_dir() and Path("notebooks").is_dir() else shipped_folder()


def _profiles() -> dict[str, Path]:
    return {path.stem: path for path in (project_folder() / "params").glob("*.yaml")}


def _profile_file(profile: str) -> Path:
    names = _profiles()
    path = names.get(profile, Path(profile))
    if not path.is_file():
        raise UserError(f"There is no profile or file {profile!r}. Did you mean {nearest(profile, names)!r}?")
    return path


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} should hold one `name: value` line for each setting.")
    return {name: value for name, value in values.items() if value is not None}


def named_in_file(profile: str) -> list[str]:
    """The settings in a profile that was given as a file. Empty for one given by name."""
    return [] if profile in _profiles() else list(_read_yaml(_profile_file(profile)))


def read_profile(profile: str) -> dict[str, Any]:
    """A profile's values: its own, over those of the file that it `includes`, over those of the `profile` it names."""
    names, path = _profiles(), _profile_file(profile)
    values = _read_yaml(path)
    included = _read_yaml(project_folder() / "params" / str(values["includes"])) if "includes" in values else {}
    parent = str(values.get("profile") or profile)
    if parent not in (*names, profile, path.stem):
        raise UserError(f"{path} starts from an unknown profile, {parent!r}. Did you mean {nearest(parent, names)!r}?")
    inherited = read_profile(parent) if parent in names and not names[parent].samefile(path) else {}
    return inherited | included | values


def load_settings(profile: str = "laptop", overrides: Mapping[str, Any] | None = None) -> Settings:
    """The profile's values, replaced by those overrides that are not None. Raises UserError for a bad one."""
    overrides, from_profile = dict(overrides or {}), read_profile(profile)
    # Papermill's -f hands a profile's every line to the notebook, this one too.
    includes = from_profile.pop("includes", None)
    if overrides.pop("includes", includes) != includes:
        raise UserError("`includes` works only in a profile's file. Name that file in `profile`.")
    return checked(from_profile, overrides | {"profile": profile})


def checked(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    """These values, replaced by those overrides that are not None. Raises UserError for a bad one."""
    for name in [*base, *overrides]:
        if name in RETIRED:
            raise UserError(f"{name} is no longer a setting: remove it. {RETIRED[name]}")
        if name not in Settings.model_fields:
            close = difflib.get_close_matches(str(name).lower(), Settings.model_fields, n=1, cutoff=0.7)
            hint = f"Did you mean {close[0]!r}?" if close else "docs/settings.md lists them all."
            raise UserError(f"There is no setting {name!r}. {hint}")
    values = {**base, **{name: value for name, value in overrides.items() if value is not None}}
    for name, value in values.items():
        if isinstance(value, bool) and Settings.model_fields[name].annotation in (int, float):
            raise UserError(f"Bad setting. {name}: Input should be a number, not {value}.")
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UserError(f"Bad setting. {explain(error)}.") from None
