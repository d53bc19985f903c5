"""Every setting, flat, because a profile is also a Papermill parameter file.

A setting is declared once: its class is its section and says whether it is fixed, and its docstring
is its meaning. `make docs` writes the tables of docs/settings.md from these.
"""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from support.records import MAX_GROUP_SIZE, TAGS, Tags

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
IS_PATH = "may name a file or folder"
Location = Annotated[str, IS_PATH]
JudgeKind = Literal["none", "local", "gemini", "openai"]

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_MODEL = "gemini-3.5-flash-lite"
"""Of the Gemini judge."""
TEMPLATE = (
    "Work through the task step by step between <reasoning> and </reasoning>. "
    "Then give your final response between <answer> and </answer>.\n\n{question}"
)


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )
    fixed: ClassVar[bool] = False
    """Whether the section's settings may no longer change once a run has started training."""


class DataSettings(Section):
    """Data"""

    fixed = True

    seed: Whole = 0
    """Seeds the choice and order of prompts, the first adapters and sampling."""
    model: Location = SMOLLM2
    """A hub id, `kaggle:HANDLE` or a folder, in the Transformers format: Gemma 2 or 3, Llama 3, Qwen 2.5 or 3."""
    data: Literal["generated", "mix"] = "generated"
    """Word problems made here, or the mix of public data sets."""
    prompt_count: Count = 5000
    """Prompts to train on."""
    heldout_count: Count = 300
    """Prompts kept from training, to evaluate on."""
    validation_count: Whole = 64
    """More prompts kept from training, to watch it and to choose a checkpoint. None is also held out."""
    open_ended_share: Share = 0.7
    """The share of the mix that has no gold answer."""
    heldout_open_ended_share: Share = 1
    """The most that this share may be among the held-out prompts, so that enough of them have a gold answer."""
    include_math: bool = False
    """Add the MATH data set to the mix."""
    sources_dir: Location = ""
    """Read the mix from the files in this folder, not from the hub."""
    difficulties: Annotated[list[Annotated[int, Field(ge=1, le=6)]], Field(min_length=1)] = [1]
    """How many steps a generated problem may have, from 1 to 6. Each gets an equal share."""
    prompts_file: Location = ""
    """Your own prompts, in place of `data`: a file, `hf:OWNER/NAME` or `gym:TASK`. Settings are suited to them."""
    prompt_columns: dict[str, str] = {}
    """Your file's name for a field, such as `{prompt: Frage}`."""
    mix_in: Whole = 0
    """How many prompts of `data` to add to your own."""
    write_criteria: bool = False
    """A Gemini or OpenAI judge writes criteria for each open-ended training prompt: one call each, once."""
    template: str = TEMPLATE
    """The user's turn, with a `{question}` slot."""
    system_prompt: str = ""
    """A system turn. For a model that has no such role, as Gemma 2, it opens the first user's turn."""
    tags: Tags = TAGS
    """The names of the two blocks, such as `[think, answer]`. The template and the worked example follow them."""
    worked_example: bool = False
    """Put a solved problem before each question: a row of `prompts_file` if one will do, or else ours.
    A 135M model never writes the tags unless it has seen them."""
    example_question: str = ""
    """A problem of your own, shown whatever `worked_example` says."""
    example_reply: str = ""
    """Its solution, in the usual tags."""
    max_prompt_tokens: Count = 512
    """The longest prompt, with its template and chat format. Longer ones are left out."""

    @property
    def has_stories(self) -> bool:
        """Whether the prompts are generated, and some have several steps."""
        return self.data == "generated" and not self.prompts_file and max(self.difficulties) > 1


class TrainingSettings(Section):
    """Training"""

    fixed = True

    dtype: Literal["float32", "bfloat16", "mixed"] = "float32"
    """The base model's number type. `mixed` has bfloat16 weights and float32 activations, which suits a CPU.
    Adapters are always kept in float32."""
    lora_rank: Count = 64
    """The rank of the adapters, which lie on all seven projections of a layer."""
    lora_alpha: Positive = 128
    """An adapter's output is multiplied by `lora_alpha` over `lora_rank`."""
    lora_layers: Whole = 0
    """Adapt only this many of the last layers. 0 is all."""
    generations: Annotated[int, Field(ge=2, le=MAX_GROUP_SIZE)] = 4
    """Completions sampled for each prompt: the size of a group."""
    prompts_per_step: Count = 8
    """Groups in a step's batch."""
    max_new_tokens: Count = 1024
    """The longest completion. With the prompt, it may not pass Gemma 2's window of 4,096."""
    temperature: Positive = 0.9
    """The sampling temperature in training."""
    algorithm: Literal["max_rl", "grpo", "dr_grpo"] = "max_rl"
    """How advantages are scaled and tokens are weighted."""
    beta: Amount = 0.04
    """The weight of the KL term. With 0, the reference model is not run and there is no KL curve."""
    clip: Positive = 0.2
    """A token's importance weight is at most 1 + `clip`. It matters on batches that are one update off-policy."""
    noise_floor: Amount = 0.05
    """A group whose rewards span less than this has no outcome advantage."""
    credit: Literal["outcome", "thought", "step"] = "outcome"
    """One advantage for a whole completion, one for each thought in it, or one for each step up to its first error."""
    credit_alpha: Amount = 0.5
    """With thought credit, what a flawed thought in a right solution loses."""
    merge_thoughts: bool = True
    """With thought credit, join neighbouring steps that have the same label."""
    scale_by_accuracy: bool = True
    """With thought credit, multiply `credit_alpha` by the group's accuracy. If false, a flawed thought loses 1."""
    learning_rate: Positive = 3e-6
    """AdamW's peak rate. It falls to zero along a cosine."""
    warmup_steps: Whole = 20
    """Updates over which the rate first rises to its peak."""
    adam_beta1: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """Adam's momentum. It should forget within a small part of the run."""
    weight_decay: Amount = 0.0
    """AdamW's decay of the adapters."""
    max_grad_norm: Positive = 0.1
    """A longer gradient is scaled down to this."""
    start_from: Location = ""
    """A run, checkpoint or exported adapter whose adapters this run starts from. They are the KL reference."""
    warm_start_steps: Literal["auto"] | Whole = 0
    """Supervised steps before GRPO, on solved prompts. The result is the KL reference. `auto` takes some only if
    the base model does little better than guessing, and is the default with a `prompts_file`."""
    warm_start_batch: Whole = 0
    """Solutions in each of those steps. 0 is as many as a GRPO step samples."""
    warm_start_file: Location = ""
    """The prompts for those steps, such as `teach` writes. Empty means the run's own training prompts."""
    warm_start_learning_rate: Positive = 1e-4
    """The first rate of those steps. It falls to zero in a line."""
    learning_rate_after_warm_start: Amount = 0
    """GRPO's peak rate if the run did take a warm start. 0 is `learning_rate`."""


class LengthSettings(Section):
    """Length"""

    epochs: Literal["auto"] | Amount = 1.0
    """Passes over the training prompts. Time and the spending cap can lower the number of steps.
    `auto` is one pass, and up to four if they allow."""
    steps: Whole = 0
    """The number of steps. 0 takes it from `epochs`. Raise either to train a run further."""

    @property
    def least_epochs(self) -> float:
        """The passes after which a run counts as finished."""
        return 1 if self.epochs == "auto" else self.epochs


class JudgeSettings(Section):
    """The judge"""

    judge: JudgeKind = "none"
    """The model that rates what code cannot check."""
    judge_model: Location = ""
    """Its name. Empty means `gemini-3.5-flash-lite`, or `local_judge_model`."""
    judge_url: Annotated[str, Field(repr=False)] = ""
    """An OpenAI-compatible base URL, ending in `/v1`. A password in it is used, and never stored."""
    judge_thinking: str = "minimal"
    """`minimal` is the least thinking that the Gemini model takes.
    Any other level, or a token budget for 2.5 models, is sent as it is. Empty sends neither."""
    judge_json_mode: Literal["schema", "object", "none"] = "schema"
    """How an OpenAI-compatible server is asked for JSON. DeepSeek needs `object`."""
    judge_extra_body: Annotated[dict[str, Any], Field(repr=False)] = {}
    """More fields for an OpenAI-compatible request. A key among them is used, and never stored."""
    judge_concurrency: Count = 8
    """Calls at a time. Two batches may be with the judge at once, so up to twice `prompts_per_step` helps."""
    judge_requests_per_minute: Positive = 600
    """The most calls to start in a minute."""
    judge_timeout_seconds: Positive = 60
    """The longest that a whole call may take."""
    judge_attempts: Count = 7
    """Tries of a call after a server's fault, and again after an invalid verdict."""
    judge_max_output_tokens: Count = 2048
    """The longest verdict, thinking included."""
    judge_input_price: Amount | None = None
    """Dollars for a million tokens in. Required for a model that we do not list, unless it is on loopback."""
    judge_output_price: Amount | None = None
    """Dollars for a million tokens out, likewise."""
    spending_cap: Amount = 20
    """The most dollars to spend on the judge, over all of a run's sessions."""
    local_judge_model: Location = SMOLLM2
    """The model that `judge: local` loads. The default is no better than chance.
    `kaggle` names Gemma 3 12B. `colab` and `gpu` name none, so there you must."""
    judge_devices: Whole = 0
    """Devices that the local judge takes from the mesh. With 0 it shares the policy's first."""
    judge_max_tokens: Count = 4096
    """The most that the local judge reads for one completion."""

    @property
    def judge_name(self) -> str:
        """The judge's model, whether or not `judge_model` names it."""
        return self.judge_model or {"gemini": DEFAULT_MODEL, "local": self.local_judge_model}.get(self.judge, "")


class RewardSettings(Section):
    """The reward"""

    reward_dir: Location = ""
    """The folder with `reward.py`, `rubric.md` and `config.yaml`. Empty means `params/reward`."""
    reward_profile: str = ""
    """An entry under `profiles` in that `config.yaml`."""
    reward_url: str = ""
    """Score through `show-your-work serve` at this address, with its judge and its cap."""
    overlap_scoring: Literal["auto", "on", "off"] = "auto"
    """Sample the next batch while this one is scored. `auto` does so with a judge or a URL.
    It is never done with a local judge on the policy's devices."""


class DeviceSettings(Section):
    """Devices and memory"""

    accelerator: Literal["cpu", "tpu", "gpu"] = "cpu"
    """The kind of device that must be found."""
    mesh_fsdp: Count = 1
    """Devices along the axis that splits the prompts."""
    mesh_tp: Count = 1
    """Devices along the axis that splits each layer. Unless you set it, it shrinks to suit the model's heads."""
    shard_weights: bool = False
    """Split the weights along fsdp too: less memory, slower sampling."""
    chip_memory_gib: Positive = 16
    """The memory of one device, for notebook 04's check."""
    remat: bool = True
    """Recompute each layer in the backward pass, in place of storing it."""
    logit_chunk: Whole = 256
    """Tokens whose logits are held at once. 0 is all."""
    rows_per_device: Count = 1
    """Packed rows that a device takes in one pass of an update.
    More rows are narrower where groups are short, and take more memory where they are long."""
    merge_for_decoding: bool = False
    """Sample from a copy of the weights with the adapters folded in, laid out for a CPU. Only in float32."""


class SessionSettings(Section):
    """Time and storage"""

    profile: Location = "laptop"
    """The profile's name, or a YAML file of settings."""
    run_dir: str = ""
    """The run folder. Empty means `outputs/PROFILE`."""
    continue_from: Location = ""
    """A run to copy into `run_dir` and go on with. It may be read-only, or lie deeper in this folder."""
    backup_dir: str = ""
    """Mirror the run here at each checkpoint. A new `run_dir` starts from it."""
    time_limit_hours: Amount = 0
    """The length of a session. 0 is no limit."""
    reserve_minutes: Amount = 30
    """The part of a session that is kept for evaluation and export."""
    sessions: Count = 1
    """How many such sessions the schedule may count on."""
    checkpoint_every: Count = 20
    """Steps between checkpoints."""
    checkpoints_kept: Count = 2
    """How many of the latest checkpoints are kept, beside the best."""
    wandb_project: str = ""
    """Also send the curves and settings to this Weights & Biases project. It needs the `wandb` extra."""


class EvaluationSettings(Section):
    """Evaluation and export"""

    eval_every: Literal["auto"] | Whole = "auto"
    """Steps between validations; 0 is never.
    With `auto`, they write a tenth as many completions as training does."""
    eval_step: Literal["best", "last"] | Whole = "best"
    """The checkpoint to evaluate and export: `best` on the validation prompts, `last`, or a kept step."""
    eval_batch: Count = 32
    """Held-out or validation prompts answered at once."""
    eval_max_new_tokens: Whole = 0
    """The longest held-out completion. 0 is `max_new_tokens`."""
    eval_judge: Literal["same", JudgeKind] = "same"
    """The judge of the win rate on open-ended prompts."""
    eval_judge_model: Location = ""
    """Its name, as for `judge_model`."""
    eval_judge_url: Annotated[str, Field(repr=False)] = ""
    """Its address, as for `judge_url`. A judge of another kind than training's does not take that one."""
    eval_judge_input_price: Amount | None = None
    """As `judge_input_price`, likewise."""
    eval_judge_output_price: Amount | None = None
    """As `judge_output_price`, likewise."""
    export_merged: bool = False
    """Also write the whole model with the adapters merged in: float32, 10.5 GB for Gemma 2 2B."""


class CellSettings(Section):
    """Read by one notebook cell"""

    calibration_file: Location = ""
    """Notebook 03 measures the judge on these labelled pairs."""
    compare_runs: Annotated[list[str], IS_PATH] = []
    """Notebook 06 sets these run folders beside this one."""
    question: str = "A shelf holds 14 jars. Noor takes 5 of them. How many jars are left on the shelf?"
    """Notebook 06 ends by putting this to both models. The model card's snippet asks it too."""


SECTIONS = Section.__subclasses__()
FIXED_SETTINGS = [name for section in SECTIONS if section.fixed for name in section.model_fields]
RECIPE_SETTINGS = [*LengthSettings.model_fields, *JudgeSettings.model_fields, *RewardSettings.model_fields]
"""Those that may change between sessions, and that decide what the model learns."""
