"""The same reward as a reward function for TRL's or Tunix's own trainer.

The data set's columns may be `question`, `answer`, `choices`, `reference`, `criteria` and `domain`.
Without `question`, the prompt's last message is taken for it.
"""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from support.records import Completion, Group, Prompt
from support.reward.scoring import Scorer

RewardFunction = Callable[..., list[float]]


def trl_reward(scorer: Scorer, stop_tokens: Collection[int]) -> RewardFunction:
    """A completion that does not end in one of `stop_tokens` was cut off."""

    def show_your_work(
        prompts: Sequence, completions: Sequence, completion_ids: Sequence, **columns: Any
    ) -> list[float]:
        cut_off = [not len(ids) or ids[-1] not in stop_tokens for ids in completion_ids]
        return _rewards(scorer, prompts, completions, cut_off, columns)

    return show_your_work


def tunix_reward(scorer: Scorer, encode: Callable[[str], Sequence[int]], max_new_tokens: int) -> RewardFunction:
    """Tunix passes no stop reason, so a completion that fills `max_new_tokens` counts as cut off."""

    def show_your_work(prompts: Sequence, completions: Sequence, **columns: Any) -> list[float]:
        cut_off = [len(encode(text)) >= max_new_tokens for text in completions]
        return _rewards(scorer, prompts, completions, cut_off, columns)

    return show_your_work


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str) else value[-1]["content"]


def _rewards(
    scorer: Scorer, prompts: Sequence, completions: Sequence, cut_off: list[bool], columns: Mapping[str, Any]
) -> list[float]:
    def prompt_at(index: int) -> Prompt:
        row = {name: columns[name][index] for name in Prompt.model_fields if name in columns}
        row = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
        return Prompt.model_validate(row | {"prompt": _text(columns.get("question", prompts)[index])})

    groups = [
        Group.of(prompt, [Completion(text=_text(completions[index]), truncated=cut_off[index]) for index in indices])
        for prompt, indices in itertools.groupby(range(len(completions)), prompt_at)
    ]
    rewards = []
    for group, result in zip(groups, scorer.score(groups), strict=True):
        # Neither trainer can leave a group out. Equal rewards are the one way to give it no advantage.
        rewards += [0.0] * len(group.completions) if result.dropped else [score.reward for score in result.scores]
    return rewards
