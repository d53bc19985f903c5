"""What every other trainer needs: its rows as prompts, its text as completions, and no silent zeros."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from support.data.cells import as_turns, is_blank
from support.data.columns import find
from support.data.reader import Reader
from support.errors import UserError
from support.records import Group, Prompt, Result
from support.reward.scoring import Scorer

SPECIAL_TOKEN = r"<\|[^|<>\s]+\|>|<｜[^｜]+｜>|</?s>|<(?:bos|eos|pad|end_of_turn)>"
_USER_TURN = re.compile(
    r"(?:<\|im_start\|>user|<start_of_turn>user|<\|start_header_id\|>user<\|end_header_id\|>|<\|user\|>|<｜User｜>"
    rf"|\[INST\])(.*?)(?={SPECIAL_TOKEN}|\[/INST\]|\Z)",
    re.S,
)
_QUESTION_COLUMNS = ("question", "problem")

log = logging.getLogger(__name__)


class RowReader:
    """Reads a trainer's rows as a file's would be. `columns` is as `prompt_columns`."""

    def __init__(self, name: str, scorer: Scorer, columns: Mapping[str, str] | None = None) -> None:
        self._columns, self._opening = dict(columns or {}), opening_tag(scorer)
        self._reader = Reader(name, self._columns | {"prompt": "prompt"})

    def read(self, rows: Sequence[Mapping[str, Any]], shown: Sequence[Any]) -> list[Prompt]:
        """A prompt for each row. Without a column for the question, it is found in what the model was `shown`."""
        table = []
        for row, prompt in zip(map(as_python, rows), map(as_python, shown), strict=True):
            names = [self._columns["prompt"]] if "prompt" in self._columns else _QUESTION_COLUMNS
            column = next((found for name in names if (found := find(name, row)) and not is_blank(row[found])), None)
            question = _question(row.pop(column) if column else prompt, self._opening)
            table.append((f"the row for {str(question)[:60]!r}", row | {"prompt": question}))
        try:
            return [_with_difficulty(prompt) for _, prompt in self._reader.read(table).rows]
        except UserError as error:
            hint = ' Here, `--column FIELD=NAME` is `columns={"FIELD": "NAME"}`.' if "--column" in str(error) else ""
            raise UserError(f"{error}{hint}") from None


def _with_difficulty(prompt: Prompt) -> Prompt:
    """A whole number under that name needs no mapping here."""
    level = prompt.extra.get("difficulty")
    return prompt.model_copy(update={"difficulty": level}) if isinstance(level, int) else prompt


def as_python(value: Any) -> Any:
    """The value with NumPy's arrays as lists, and TensorFlow's bytes as text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: as_python(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_python(each) for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _question(prompt: Any, opening: str) -> Any:
    """The user's last turn, from messages or from the text of a common chat template. Otherwise the whole text."""
    if turns := as_turns(prompt):
        return next((turn.text for turn in reversed(turns) if turn.role == "user"), turns[-1].text)
    if not isinstance(prompt, str):
        return prompt
    return (_USER_TURN.findall(prompt) or [prompt])[-1].strip().removesuffix(opening)


def opening_tag(scorer: Scorer) -> str:
    return f"<{scorer.tags[0]}>"


def ends_in_opening_tag(prompt: Any, opening: str) -> bool:
    """Whether the prompt, as text or as messages, has already opened the reasoning block."""
    if turns := as_turns(as_python(prompt)):
        return turns[-1].role == "assistant" and turns[-1].text.endswith(opening)
    return isinstance(prompt, str) and prompt.rstrip().endswith(opening)


def score_groups(scorer: Scorer, groups: Sequence[Group]) -> list[Result]:
    """A result for each group, with a warning if it is dropped. Raises UserError if one never could be scored."""
    results = scorer.score(groups)
    for group, result in zip(groups, results, strict=True):
        if not result.dropped:
            continue
        if group.answer is None and not (health := scorer.health()).has_judge and not health.has_check:
            raise UserError(
                f"Nothing can score the row for {group.prompt[:60]!r}: it has no key (its other columns are "
                f"{list(group.extra)}), reward.py has no `check`, and there is no judge. Give it one of these."
            )
        log.warning("The completions for %r get 0, as they could not be scored: %s", group.prompt[:60], result.dropped)
    return results
