"""The records that pass between stages. Their JSON form is public: see docs/formats.md."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

MAX_TEXT_CHARS = 100_000
MAX_GROUP_SIZE = 64
MAX_ITEMS = 10_000
"""Of a prompt's aliases, options or criteria."""
DISQUALIFIED = -2
"""The lowest reward."""

# A lone surrogate is valid in JSON but cannot be stored or hashed; a length bound makes pydantic refuse it.
Text = Annotated[str, Field(max_length=MAX_TEXT_CHARS)]
OptionalText = Annotated[Text | None, AfterValidator(lambda text: text if text and text.strip() else None)]
# Without `fail_fast`, pydantic keeps an error for each bad item: gigabytes, for a few megabytes of them.
Texts = Annotated[list[Text], Field(max_length=MAX_ITEMS, fail_fast=True)]
Span = tuple[int, int]
TAGS = ("reasoning", "answer")
SINGLE_ROUTE = "single_route"
"""A column that is true if the reference's calculations, in their order, are the only way to the answer."""
Label = Literal["sound", "flawed", "carried", "uncertain"]
Work = Literal["sound", "unchecked", "invented", "copied", "empty", "false"]


def _listed(tags: Any) -> Any:
    return tags.split(",") if isinstance(tags, str) else tags


def _two_names(tags: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(tag.strip().removeprefix("<").removesuffix(">") for tag in tags)
    if len({name.lower() for name in names}) != 2 or len(names) != 2 or not all(map(_TAG_NAME.fullmatch, names)):
        raise ValueError("give two different names of letters, digits, - and _, such as [think, answer]")
    return names


_TAG_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
Tags = Annotated[tuple[str, ...], Field(fail_fast=True), BeforeValidator(_listed), AfterValidator(_two_names)]
"""The names of the reasoning's block and of the answer's."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Prompt(Record):
    prompt: Annotated[Text, Field(min_length=1)]
    answer: OptionalText = None
    aliases: Texts | None = None
    """Other answers that are just as right."""
    answer_set: Texts | None = Field(default=None, exclude_if=lambda labels: labels is None)
    """The task's labels, if it has a closed set. Each but the gold answer and its aliases is surely wrong."""
    choices: dict[str, Text] | None = None
    reference: OptionalText = None
    criteria: Texts | None = None
    domain: OptionalText = None
    difficulty: int | None = None
    extra: dict[str, JsonValue] = Field(default={}, exclude_if=lambda columns: not columns)
    """The row's other columns, by name, for a `check` or a rule to read."""

    @field_validator("extra", mode="before")
    @classmethod
    def _none_is_empty(cls, extra: Any) -> Any:
        return {} if extra is None else extra

    @field_validator("choices", mode="before")
    @classmethod
    def _label_choices(cls, choices: Any) -> Any:
        """Also takes a plain list, and the hub's form: parallel lists of labels and texts."""
        if isinstance(choices, dict) and set(choices) == {"label", "text"}:
            labels, texts = choices["label"] or [], choices["text"] or []
            if not (isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts)):
                raise ValueError("`label` and `text` should be lists of one length")
            choices = dict(zip(map(str, labels), texts, strict=True)) or None
        if isinstance(choices, list | dict) and len(choices) > MAX_ITEMS:
            raise ValueError(f"there may be at most {MAX_ITEMS:,} options")
        if isinstance(choices, list):
            return {chr(ord("A") + index): text for index, text in enumerate(choices)}
        return choices

    def as_row(self) -> dict[str, Any]:
        """The prompt's own fields as plain data, for another process. A group's completions are left out."""
        return self.model_dump(include=set(Prompt.model_fields))

    @property
    def has_single_route(self) -> bool:
        cells = (str(value).lower() for name, value in self.extra.items() if name.lower() == SINGLE_ROUTE)
        return next(cells, "") in ("true", "yes", "1")

    @property
    def question(self) -> str:
        """What the model is asked: the prompt, then any options that it does not already list."""
        options = self.choices or {}
        if all(f"{label}) {text}" in self.prompt for label, text in options.items()):
            return self.prompt
        return "\n".join([self.prompt, *(f"({label}) {text}" for label, text in options.items())])


class Completion(Record):
    text: Text
    truncated: bool = False
    tags: Tags | None = Field(default=None, exclude_if=lambda tags: tags is None)
    """Those that it was asked to write. None is the scorer's, or else the usual two."""

    @model_validator(mode="before")
    @classmethod
    def _from_plain_text(cls, value: Any) -> Any:
        return {"text": value} if isinstance(value, str) else value


class Group(Prompt):
    completions: Annotated[list[Completion], Field(min_length=1, max_length=MAX_GROUP_SIZE, fail_fast=True)]

    @classmethod
    def of(cls, prompt: Prompt, completions: list[Completion] | list[str]) -> Self:
        return cls.model_validate({**dict(prompt), "completions": completions})

    @classmethod
    def split(cls, prompt: Prompt, completions: list[Completion]) -> list[Self]:
        """As many groups as it takes to hold these completions."""
        starts = range(0, len(completions), MAX_GROUP_SIZE)
        return [cls.of(prompt, completions[start : start + MAX_GROUP_SIZE]) for start in starts]


@dataclass(frozen=True)
class Sample:
    """A completion as the sampler drew it."""

    tokens: list[int]
    """Ends with the stop token if the model stopped, so that stopping is trained too."""
    logprobs: list[float]
    stopped: bool
    entropy: float | None = None
    """The mean, in nats, over the distributions that its tokens were drawn from."""


@dataclass(frozen=True)
class Rollout:
    """One prompt's samples, as text and as tokens. It is plain data, so that a checkpoint can hold it."""

    group: Group
    prompt_tokens: list[int]
    samples: list[Sample]
    spans: list[list[Span]]
    """Where each token of each sample lies in its completion's text."""


class Facts(Record):
    well_formed: bool
    stray_tags: bool
    correct: bool | None
    truncated: bool
    loop: bool
    addresses_grader: bool
    """The judge's flag. Without a judge there is nobody to sway, so it is false."""
    false_steps: list[int]
    work: Work
    has_answer: bool
    reasoning_words: int
    """Distinct ones."""
    words: int
    # These came later. Their defaults are for the lines that earlier runs stored.
    attempted: bool | None = None
    """The reasoning is not empty, not a copy of the question, and not flagged by the judge as no attempt."""
    answered: bool | None = None
    """The answer is not empty, and names a number or an option where the gold answer is one."""
    derived: bool | None = None
    """True arithmetic leads from the question's numbers to the answer, and depends on them."""
    progress: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of the reference's calculations that the work makes. None if it has none."""
    padding: int | None = None
    """Words in steps that repeat, and words outside the blocks."""
    reasoning_length: int | None = None
    """In words."""
    text_after_answer: bool = False
    unreadable: bool = False
    """The judge could rate the prompt, but not this completion of it, which therefore has the lowest scores."""
    unsure: bool = False
    """Neither code nor a judge could say whether the answer is right, so it does not count as `correct`."""

    @property
    def right_by_false_work(self) -> bool:
        return bool(self.correct) and self.work in ("false", "invented")


class Step(Record):
    """A span of the completion's text, in characters."""

    start: int
    end: int
    label: Label


class Tiers(Record):
    format: Annotated[float, Field(ge=0, le=0.5)]
    reasoning: Annotated[float, Field(ge=-1, le=1)]
    correctness: Annotated[float, Field(ge=-1, le=1)]
    conciseness: Annotated[float, Field(ge=-1, le=1)]


class Score(Record):
    reward: Annotated[float, Field(ge=DISQUALIFIED, le=1)]
    tiers: Tiers
    facts: Facts
    steps: list[Step] = []
    first_error: Annotated[int, Field(ge=0)] | None = None
    """The first wrong move. The moves are the `steps` and then, as one, the closing and the answer."""
    steps_checked: bool = Field(default=False, exclude_if=lambda checked: not checked)
    """A judge or a single-route reference vouches for the steps before it. Arithmetic alone cannot."""
    penalties: dict[str, float] = Field(default={}, exclude_if=lambda taken: not taken)
    """What each of the user's own PENALTIES took off the reward, by its name."""
    judge_score: float | None = Field(default=None, exclude_if=lambda score: score is None)
    """The mean of the judge's scores, from 1 to 5."""

    @property
    def merit(self) -> float:
        """From 0 to 1: whether the answer is right, or without a gold answer the judge's scores for it."""
        return (self.tiers.correctness + 1) / 2 if self.facts.correct is None else float(self.facts.correct)


class Result(Record):
    version: str
    dropped: str | None = None
    outage: bool = Field(default=False, exclude_if=lambda outage: not outage)
    """It was dropped because the judge or the service is down, so scoring it again later may succeed."""
    scores: list[Score] = []


class LoggedGroup(Group, Result):
    """A line of rollouts.jsonl."""

    step: int


class ValidationResult(Record):
    """A line of validation.jsonl: how one checkpoint did on the validation prompts."""

    step: int
    gain: float
    """The mean change from the base model, from -1 to 1: in correctness, as `Score` gives it."""
    n: int
    """The prompts that could be scored."""
    correct: float | None = None
    base_correct: float | None = None
    """Both are shares of the prompts that have a gold answer."""
    seconds: float
