"""The same reward as a reward function for TRL's or Tunix's own trainer. See docs/other-trainers.md.

The data set's columns are read as a file's are. Without `question` or `problem`, the user's last turn is taken for it.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from support.records import Completion, Group
from support.reward.foreign import RowReader, ends_in_opening_tag, opening_tag, score_groups
from support.reward.scoring import Scorer

RewardFunction = Callable[..., list[float]]
# These have one entry a completion, as a column does, but are the trainer's own.
_NOT_COLUMNS = {"environments", "trajectory_rewards", "trajectory_ids"}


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
        return _rewards(scorer, reader, prompts, read, given)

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
        return _rewards(scorer, reader, prompts, read, given)

    return show_your_work


def _completions(
    prompts: Sequence, completions: Sequence, cut_off: list[bool], opens: bool | None, opening: str
) -> list[Completion]:
    texts = [str(each) if isinstance(each, str) else each[-1]["content"] or "" for each in completions]
    if opens is None and not any(isinstance(prompt, str) for prompt in prompts):
        # Messages do not show what the chat template adds, but the completions do: they close a block they never open.
        unopened = sum(opening.replace("<", "</") in text and opening not in text for text in texts)
        opens = unopened > sum(opening in text for text in texts) or None
    return [
        Completion(
            text=opening * (ends_in_opening_tag(prompt, opening) if opens is None else opens) + text, truncated=cut
        )
        for prompt, text, cut in zip(prompts, texts, cut_off, strict=True)
    ]


def _is_column(name: str, values: Any, length: int) -> bool:
    is_sequence = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return is_sequence and len(values) == length and name not in _NOT_COLUMNS


def _rewards(
    scorer: Scorer, reader: RowReader, prompts: Sequence, completions: list[Completion], given: Mapping[str, Any]
) -> list[float]:
    columns = {name: values for name, values in given.items() if _is_column(name, values, len(completions))}
    rows = [{name: values[index] for name, values in columns.items()} for index in range(len(completions))]
    pairs = zip(reader.read(rows, prompts), completions, strict=True)
    runs = [(prompt, [each for _, each in run]) for prompt, run in itertools.groupby(pairs, lambda pair: pair[0])]
    parts = [Group.split(prompt, own) for prompt, own in runs]
    results = iter(score_groups(scorer, [group for groups in parts for group in groups]))
    rewards = []
    for (_, own), groups in zip(runs, parts, strict=True):
        found = [score.reward for result in itertools.islice(results, len(groups)) for score in result.scores]
        # Neither trainer can leave a group out. Equal rewards are the one way to give it no advantage.
        rewards += found if len(found) == len(own) else [0.0] * len(own)
    return rewards
