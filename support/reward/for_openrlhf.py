"""OpenRLHF's remote-reward request, and the reply that it expects. See docs/other-trainers.md."""

import itertools
import re
import unicodedata
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, JsonValue, model_validator

from support.data.cells import parsed
from support.errors import UserError
from support.records import Completion, Group, Result, Text
from support.reward.foreign import SPECIAL_TOKEN, RowReader, ends_in_opening_tag, opening_tag, score_groups
from support.reward.remote import MAX_GROUPS
from support.reward.scoring import Scorer

_SHORTEST_OVERLAP = 16


class Queries(BaseModel):
    query: Annotated[list[Text], Field(min_length=1, max_length=MAX_GROUPS, fail_fast=True)]
    """Each prompt and its completion, decoded together with their special tokens."""
    prompts: Annotated[list[Text], Field(max_length=MAX_GROUPS, fail_fast=True)]
    labels: Annotated[list[JsonValue], Field(max_length=MAX_GROUPS)] | None = None
    """Each is a key, or an object of columns."""

    @model_validator(mode="after")
    def _same_lengths(self) -> Self:
        if not len(self.query) == len(self.prompts) == len(self.labels or self.query):
            raise ValueError("`query`, `prompts` and `labels` should be lists of one length")
        return self


def answer(scorer: Scorer, queries: Queries, stop: str = "") -> dict[str, Any]:
    """The reply to a request. Raises UserError if a row cannot be read or scored.

    `stop` is the model's stop token, if it is not among the common ones.
    """
    labels = [parsed(label) if str(label).startswith('{"') else label for label in queries.labels or []]
    rows = [label if isinstance(label, dict) else {"answer": label} for label in labels] or [{}] * len(queries.query)
    prompts = RowReader("The request", scorer).read(rows, queries.prompts)
    groups = [
        Group.of(prompt, [_completion(query, shown, stop, opening_tag(scorer))])
        for prompt, query, shown in zip(prompts, queries.query, queries.prompts, strict=True)
    ]
    results = score_groups(scorer, groups)

    def each(values: list[float]) -> float | list[float]:
        # OpenRLHF sends one query, and wraps what comes back in a list itself.
        return values[0] if len(values) == 1 else values

    return {
        "rewards": each([0.0 if result.dropped else result.scores[0].reward for result in results]),
        "scores": each([_share(result) for result in results]),
        "extra_logs": {"dropped": each([float(bool(result.dropped)) for result in results])},
    }


def _share(result: Result) -> float:
    """From 0 to 1, for dynamic filtering."""
    return 0.0 if result.dropped else result.scores[0].merit


def _completion(query: str, prompt: str, stop: str, opening: str) -> Completion:
    """What follows the prompt, less its stop token. Without one it was cut off."""
    text = _after_prompt(unicodedata.normalize("NFC", query), unicodedata.normalize("NFC", prompt))
    stops = list(re.finditer(re.escape(stop) or SPECIAL_TOKEN, text))
    end = len(text)
    for token in reversed(stops):
        if text[token.end() : end].strip():
            break
        end = token.start()
    return Completion(text=opening * ends_in_opening_tag(prompt, opening) + text[:end], truncated=end == len(text))


def _after_prompt(query: str, prompt: str) -> str:
    if query.startswith(prompt):
        return query[len(prompt) :]
    # Decoding may move spaces, and a prompt that was too long has lost its start, perhaps within a character.
    query = query.lstrip("\ufffd")
    asked, decoded = "".join(prompt.split()), "".join(query.split())
    starts = re.finditer(f"(?={re.escape(decoded[: min(_SHORTEST_OVERLAP, len(asked))])})", asked)
    for start in itertools.islice(starts, 1000):
        if decoded.startswith(kept := asked[start.start() :]) and kept:
            last = next(itertools.islice(re.finditer(r"\S", query), len(kept) - 1, None))
            return query[last.end() :]
    raise UserError("A query does not start with its prompt, so its completion cannot be found.")
