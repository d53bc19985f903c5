"""Every setting, flat, because a profile is also a Papermill parameter file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from support import assets
from support.errors import UserError, explain, nearest
from support.records import MAX_GROUP_SIZE

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
JudgeKind = Literal["none", "local", "gemini", "openai"]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = (
    "Work through the task step by step between <reasoning> and </reasoning>. "
    "Then give your final response between <answer> and </answer>.\n\n{question}"
)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class DataSettings(Section):
    """Decide which prompts a run has."""

    seed: Whole = 0
    model: str = SMOLLM2
    data: Literal["generated", "mix"] = "generated"
    prompt_count: Count = 5000
    heldout_count: Count = 300
    open_ended_share: Share = 0.7
    include_math: bool = False
    sources_dir: str = ""
    difficulties: Annotated[list[Annotated[int, Field(ge=1, le=4)]], Field(min_length=1)] = [1]
    prompts_file: str = ""
    prompt_columns: dict[str, str] = {}
    mix_in: Whole = 0
    write_criteria: bool = False
    template: str = TEMPLATE
    worked_example: bool = False
    max_prompt_tokens: Count = 512


class TrainingSettings(Section):
    """Decide what is learnt. Like the data's, they are fixed once a run has a checkpoint."""

    dtype: Literal["float32", "bfloat16"] = "float32"
    lora_rank: Count = 64
    lora_alpha: Positive = 128
    lora_layers: Whole = 0
    generations: Annotated[int, Field(ge=2, le=MAX_GROUP_SIZE)] = 4
    prompts_per_step: Count = 8
    max_new_tokens: Count = 1024
    temperature: Positive = 0.9
    algorithm: Literal["max_rl", "grpo", "dr_grpo"] = "max_rl"
    beta: Amount = 0.04
    clip: Positive = 0.2
    noise_floor: Amount = 0.05
    credit: Literal["outcome", "thought"] = "outcome"
    credit_alpha: Amount = 0.5
    merge_thoughts: bool = True
    scale_by_accuracy: bool = True
    learning_rate: Positive = 3e-6
    warmup_steps: Whole = 20
    adam_beta1: Annotated[float, Field(ge=0, lt=1)] = 0.9
    weight_decay: Amount = 0.0
    max_grad_norm: Positive = 0.1
    epochs: Amount = 1
    steps: Whole = 0
    warm_start_steps: Whole = 0
    warm_start_learning_rate: Positive = 1e-4


class JudgeSettings(Section):
    judge: JudgeKind = "none"
    judge_model: str = ""
    judge_url: str = ""
    judge_api_version: str = ""
    judge_thinking: str = "minimal"
    judge_json_mode: Literal["schema", "object", "none"] = "schema"
    judge_extra_body: dict[str, Any] = {}
    judge_concurrency: Count = 8
    judge_requests_per_minute: Positive = 600
    judge_timeout_seconds: Positive = 60
    judge_attempts: Count = 7
    judge_max_output_tokens: Count = 2048
    judge_input_price: Amount | None = None
    judge_output_price: Amount | None = None
    spending_cap: Amount = 20
    local_judge_model: str = SMOLLM2
    judge_devices: Whole = 0
    judge_max_tokens: Count = 4096


class DeviceSettings(Section):
    accelerator: Literal["cpu", "tpu", "gpu"] = "cpu"
    mesh_fsdp: Count = 1
    mesh_tp: Count = 1
    shard_weights: bool = False
    chip_memory_gib: Positive = 16
    remat: bool = True
    logit_chunk: Whole = 256
    rows_per_device: Count = 1
    merge_for_decoding: bool = False


class Settings(DataSettings, TrainingSettings, JudgeSettings, DeviceSettings):
    profile: str = "laptop"
    run_dir: str = ""
    continue_from: str = ""
    backup_dir: str = ""
    reward_dir: str = ""
    reward_profile: str = ""
    reward_url: str = ""
    overlap_scoring: Literal["auto", "on", "off"] = "auto"
    max_dropped_share: Share = 0.5
    time_limit_hours: Amount = 0
    reserve_minutes: Amount = 30
    sessions: Count = 1
    checkpoint_every: Count = 20
    checkpoints_kept: Count = 2
    eval_batch: Count = 32
    eval_max_new_tokens: Whole = 0
    eval_judge: Literal["same", "none", "local", "gemini", "openai"] = "same"
    eval_judge_model: str = ""
    export_merged: bool = False
    calibration_file: str = ""
    compare_runs: list[str] = []
    question: str = "A shelf holds 14 jars. Noor takes 5 of them. How many jars are left on the shelf?"

    @field_validator("difficulties", "prompt_columns", "judge_extra_body", "compare_runs", mode="before")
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

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if "{question}" not in self.template:
            raise ValueError("template needs a {question} slot")
        fsdp = self.policy_mesh_shape[0]
        if fsdp < 1 or (self.judge == "local" and self.judge_devices % self.mesh_tp):
            raise ValueError("judge_devices must leave the policy a multiple of mesh_tp devices")
        for name in ("prompts_per_step", "eval_batch"):
            if getattr(self, name) % fsdp:
                raise ValueError(f"{name} must be a multiple of the mesh's fsdp axis, which is {fsdp}")
        if self.write_criteria and self.judge not in ("gemini", "openai"):
            raise ValueError("write_criteria needs a judge that writes text: gemini or openai")
        if self.time_limit_hours and self.reserve_minutes >= 60 * self.time_limit_hours:
            raise ValueError("reserve_minutes leaves no part of time_limit_hours for training")
        return self

    @property
    def folder(self) -> Path:
        return Path(self.run_dir or Path("outputs") / Path(self.profile).stem).expanduser()

    @property
    def reward_folder(self) -> Path:
        return Path(self.reward_dir).expanduser() if self.reward_dir else assets.home() / "params/reward"

    @property
    def policy_mesh_shape(self) -> tuple[int, int]:
        """A local judge takes its devices out of the fsdp axis."""
        lent = self.judge_devices if self.judge == "local" else 0
        return self.mesh_fsdp - lent // self.mesh_tp, self.mesh_tp

    @property
    def samples_per_step(self) -> int:
        return self.prompts_per_step * self.generations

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
        """In bfloat16, merging would round most of a small update away."""
        return self.merge_for_decoding and self.dtype == "float32"

    @property
    def overlaps(self) -> bool:
        """Whether the next batch is sampled while this one is scored."""
        if self.judge == "local" and not self.judge_devices and not self.reward_url:
            return False  # Two threads running collectives on the same chips can deadlock.
        if self.overlap_scoring == "auto":
            return self.judge != "none" or bool(self.reward_url)
        return self.overlap_scoring == "on"

    def with_judge(self, kind: str, model: str = "") -> Self:
        """The same settings for another judge, such as the one that evaluates."""
        if kind in ("same", self.judge):
            return self.model_copy(update={"judge_model": model or self.judge_model})
        # An address or price meant for one service must not carry another's key or bill.
        own = {"judge_url": "", "judge_input_price": None, "judge_output_price": None}
        taken = self.judge in ("gemini", "openai")
        return self.model_copy(update={"judge": kind, "judge_model": model} | (own if taken else {}))


def _profiles() -> dict[str, Path]:
    return {path.stem: path for path in (assets.home() / "params").glob("*.yaml")}


def _read_file(profile: str) -> tuple[Path, dict[str, Any]]:
    names = _profiles()
    path = names.get(profile, Path(profile))
    if not path.is_file():
        raise UserError(f"There is no profile or file {profile!r}. Did you mean {nearest(profile, names)!r}?")
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} should hold one `name: value` line for each setting.")
    return path, {name: value for name, value in values.items() if value is not None}


def named_in_file(profile: str) -> list[str]:
    """The settings in a profile that was given as a file. None, for one given by name."""
    return [] if profile in _profiles() else list(_read_file(profile)[1])


def read_profile(profile: str) -> dict[str, Any]:
    names, (path, values) = _profiles(), _read_file(profile)
    parent = str(values.get("profile") or profile)
    if parent not in (*names, profile, path.stem):
        raise UserError(f"{path} starts from an unknown profile, {parent!r}. Did you mean {nearest(parent, names)!r}?")
    inherited = read_profile(parent) if parent in names and not names[parent].samefile(path) else {}
    return inherited | values


def load_settings(profile: str = "laptop", overrides: Mapping[str, Any] | None = None) -> Settings:
    """The profile's values, replaced by those overrides that are not None."""
    overrides, from_profile = overrides or {}, read_profile(profile)
    for name in [*from_profile, *overrides]:
        if name == "late_clip":
            raise UserError(
                "late_clip is no longer a setting: remove it. One loss now serves batches on time and late."
            )
        if name not in Settings.model_fields:
            hint = nearest(str(name), Settings.model_fields)
            raise UserError(f"There is no setting {name!r}. Did you mean {hint!r}?")
    values = from_profile | {name: value for name, value in overrides.items() if value is not None}
    for name, value in values.items():
        if isinstance(value, bool) and Settings.model_fields[name].annotation in (int, float):
            raise UserError(f"Bad setting. {name}: Input should be a number, not {value}.")
    try:
        return Settings.model_validate(values | {"profile": profile})
    except ValidationError as error:
        raise UserError(f"Bad setting. {explain(error)}.") from None
