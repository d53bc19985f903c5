"""The same reward as a reward function for TRL's or Tunix's own trainer. See docs/other-trainers.md.

The data set's columns are read as a file's are. Without `question` or `problem`, the user's last turn is taken for it.
"""

import itertools
import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from support.data.columns import as_turns, find, is_blank
from support.data.reader import Reader
from support.errors import UserError
from support.records import Completion, Group, Prompt, Result
from support.reward.scoring import Scorer

SPECIAL_TOKEN = r"<\|[^|<>\s]+\|>|<｜[^｜]+｜>|</?s>|<(?:bos|eos|pad|end_of_turn)>"
_USER_TURN = re.compile(
    r"(?:<\|im_start\|>user|<start_of_turn>user|<\|start_header_id\|>user<\|end_header_id\|>|<\|user\|>|<｜User｜>"
    rf"|\[INST\])(.*?)(?={SPECIAL_TOKEN}|\[/INST\]|\Z)",
    re.S,
)
_QUESTION_COLUMNS = ("question", "problem")

# These have one entry a completion, as a column does, but are the trainer's own.
_NOT_COLUMNS = {"environments", "trajectory_rewards", "trajectory_ids"}

RewardFunction = Callable[..., list[float]]

log = logging.getLogger(__name__)


def trl_reward(
    scorer: Scorer,
    stop_tokens: Collection[int],
    *,
    columns: Mapping[str, str] | None = None,
    opens_reasoning: bool | None = None,
) -> RewardFunction:
    """A reward function for TRL. A completion that does not end in one of `stop_tokens` was cut off.

    `columns` is as `prompt_columns`. `opens_reasoning` says whether the template writes the first tag; None finds out.
    """
    reader = RowReader("The data set", scorer, columns)

    def show_your_work(prompts: Sequence, completions: Sequence, completion_ids: Sequence, **given: Any) -> list[float]:
        cut_off = [not len(ids) or ids[-1] not in stop_tokens for ids in completion_ids]
        read = _completions(prompts, completions, cut_off, opens_reasoning, opening_tag(scorer))
        return _rewards(scorer, reader.read(_rows(given, len(read)), prompts), read)

    return show_your_work


def tunix_reward(
    scorer: Scorer,
    encode: Callable[[str], Sequence[int]],
    max_new_tokens: int,
    *,
    columns: Mapping[str, str] | None = None,
    opens_reasoning: bool | None = None,
) -> RewardFunction:
    """A reward function for Tunix. It passes no stop reason, so filling `max_new_tokens` counts as cut off.

    `columns` and `opens_reasoning` are as in `trl_reward`.
    """
    reader = RowReader("The data set", scorer, columns)

    def show_your_work(prompts: Sequence, completions: Sequence, **given: Any) -> list[float]:
        cut_off = [len(encode(text)) >= max_new_tokens for text in completions]
        read = _completions(prompts, completions, cut_off, opens_reasoning, opening_tag(scorer))
        return _rewards(scorer, reader.read(_rows(given, len(read)), prompts), read)

    return show_your_work


class RowReader:
    """Reads a trainer's rows as a file's would be. `columns` is as `prompt_columns`."""

    def __init__(self, name: str, scorer: Scorer, columns: Mapping[str, str] | None = None) -> None:
        columns = dict(columns or {})
        self._question_columns = [columns["prompt"]] if "prompt" in columns else _QUESTION_COLUMNS
        self._opening = opening_tag(scorer)
        self._reader = Reader(name, columns | {"prompt": "prompt"})

    def read(self, rows: Sequence[Mapping[str, Any]], shown: Sequence[Any]) -> list[Prompt]:
        """A prompt for each row. Without a column for the question, it is found in what the model was `shown`."""
        table = []
        for row, prompt in zip(map(as_python, rows), map(as_python, shown), strict=True):
            found = (find(name, row) for name in self._question_columns)
            column = next((name for name in found if name and not is_blank(row[name])), None)
            question = _question(row.pop(column) if column else prompt, self._opening)
            table.append((f"the row for {str(question)[:60]!r}", row | {"prompt": question}))
        try:
            return [_with_difficulty(prompt) for _, prompt in self._reader.read(table).rows]
        except UserError as error:
            hint = ' Here, `--column FIELD=NAME` is `columns={"FIELD": "NAME"}`.' if "--column" in str(error) else ""
            raise UserError(f"{error}{hint}") from None


def score_groups(scorer: Scorer, groups: Sequence[Group]) -> list[Result]:
    """A result for each group, with a warning if it is dropped. Raises UserError if one never could be scored."""
    results = scorer.score(groups)
    for group, result in zip(groups, results, strict=True):
        if not result.dropped:
            continue
        if group.answer is None and not (health := scorer.health()).has_judge and not health.has_check:
            raise UserError(
                f"Nothing can score the row for {group.prompt[:60]!r}: it has no gold answer (its other columns are "
                f"{list(group.extra)}), reward.py has no `check`, and there is no judge. Give it one of these."
            )
        log.warning("The completions for %r get 0, as they could not be scored: %s", group.prompt[:60], result.dropped)
    return results


def as_python(value: Any) -> Any:
    """The value with NumPy's arrays as lists, and TensorFlow's bytes as text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: as_python(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_python(each) for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def opening_tag(scorer: Scorer) -> str:
    return f"<{scorer.tags[0]}>"


def ends_in_opening_tag(prompt: Any, opening: str) -> bool:
    """Whether the prompt, as text or as messages, has already opened the reasoning block."""
    if turns := as_turns(as_python(prompt)):
        return turns[-1].role == "assistant" and turns[-1].text.endswith(opening)
    return isinstance(prompt, str) and prompt.rstrip().endswith(opening)


def _with_difficulty(prompt: Prompt) -> Prompt:
    """A whole number under that name needs no mapping here."""
    level = prompt.extra.get("difficulty")
    return prompt.model_copy(update={"difficulty": level}) if isinstance(level, int) else prompt


def _question(prompt: Any, opening: str) -> Any:
    """The user's last turn, from messages or from the text of a common chat template. Otherwise the whole text."""
    if turns := as_turns(prompt):
        return next((turn.text for turn in reversed(turns) if turn.role == "user"), turns[-1].text)
    if not isinstance(prompt, str):
        return prompt
    return (_USER_TURN.findall(prompt) or [prompt])[-1].strip().removesuffix(opening)


def _completions(
    prompts: Sequence, completions: Sequence, cut_off: list[bool], opens: bool | None, opening: str
) -> list[Completion]:
    """The completions, each with the opening tag put back if the template wrote it."""
    texts = [str(each) if isinstance(each, str) else each[-1]["content"] or "" for each in completions]
    if opens is None and not any(isinstance(prompt, str) for prompt in prompts):
        # Messages do not show what the chat template adds, but the completions do: they close a block they never open.
        unopened = sum(opening.replace("<", "</") in text and opening not in text for text in texts)
        opens = unopened > sum(opening in text for text in texts) or None
    read = []
    for prompt, text, truncated in zip(prompts, texts, cut_off, strict=True):
        is_opened = ends_in_opening_tag(prompt, opening) if opens is None else opens
        read.append(Completion(text=opening + text if is_opened else text, truncated=truncated))
    return read


def _rows(given: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    """The data set's row for each completion, from those of a trainer's arguments that are columns."""
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, values in given.items():
        is_sequence = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
        if is_sequence and len(values) == count and name not in _NOT_COLUMNS:
            for index, row in enumerate(rows):
                row[name] = values[index]
    return rows


def _rewards(scorer: Scorer, prompts: list[Prompt], completions: list[Completion]) -> list[float]:
    """Each completion's reward. Neighbours with the same prompt are scored together."""
    pairs = zip(prompts, completions, strict=True)
    runs = [(prompt, [each for _, each in run]) for prompt, run in itertools.groupby(pairs, lambda pair: pair[0])]
    parts = [Group.split(prompt, own) for prompt, own in runs]
    results = iter(score_groups(scorer, [group for groups in parts for group in groups]))
    rewards = []
    for (_, own), groups in zip(runs, parts, strict=True):
        found = [score.reward for result in itertools.islice(results, len(groups)) for score in result.scores]
        # Neither trainer can leave a group out. Equal rewards are the one way to give it no advantage.
        rewards += found if len(found) == len(own) else [0.0] * len(own)
    return rewards
