"""Size the token limits, and what depends on them, to a user's own prompts."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from support.records import Prompt
from support.settings import Settings

SAMPLE, GENERATED_SAMPLE = 2000, 100
"""Prompts that are measured, of a longer file and of tasks that take time to generate."""
MOST_TOKENS = 1024
"""No limit is raised past this unless the user asks."""
OPEN_ENDED_TOKENS = 256
ROW_TOKENS_WITHOUT_REMAT = 1024
FEWEST_ROWS = 2
SIZED = ("max_prompt_tokens", "max_new_tokens", "eval_max_new_tokens", "prompts_per_step", "eval_batch", "remat")


def _quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def _raised(limit: int, needed: float) -> int:
    return limit if needed <= limit else max(limit, min(32 * math.ceil(needed / 32), MOST_TOKENS))


def sized_limits(
    settings: Settings,
    named: Mapping[str, Any],
    prompts: Sequence[Prompt],
    count_prompt: Callable[[Prompt], int],
    count_text: Callable[[str], int],
) -> dict[str, Any]:
    """The settings of SIZED that must change for these prompts, of those that the user has not `named`.

    Prompts get room for all but far outliers. Completions get room for nineteen in twenty references,
    with a quarter to spare; without a reference, work is taken to be half as long again as its question.
    """

    def expected(prompt: Prompt) -> float:
        answer = count_text(f"<reasoning></reasoning><answer>{prompt.answer or ''}</answer>")
        if prompt.reference:
            return 1.25 * count_text(prompt.reference) + answer
        is_open_ended = prompt.answer is None and settings.judge != "none"
        return max(1.5 * count_text(prompt.question) + answer, OPEN_ENDED_TOKENS * is_open_ended)

    sample = random.Random(0).sample(prompts, min(len(prompts), SAMPLE))
    lengths, chosen = [count_prompt(each) for each in sample], dict(settings)

    def choose(name: str, value: Any) -> None:
        if name not in named:
            chosen[name] = value

    longest = min(max(lengths), 2 * _quantile(lengths, 0.9))
    choose("max_prompt_tokens", _raised(settings.max_prompt_tokens, longest))
    choose("max_new_tokens", _raised(settings.max_new_tokens, _quantile([expected(each) for each in sample], 0.95)))
    if 0 < settings.eval_max_new_tokens < chosen["max_new_tokens"]:
        choose("eval_max_new_tokens", chosen["max_new_tokens"])

    # Longer texts must not cost much more time or memory than the profile was made for.
    now, shards = settings.model_copy(update=chosen), settings.policy_mesh_shape[0]
    for name, tokens in (("prompts_per_step", _training_tokens), ("eval_batch", _evaluation_tokens)):
        fits = 2 * chosen[name] * tokens(settings) // tokens(now)
        choose(name, min(chosen[name], shards * math.ceil(max(fits - fits % shards, FEWEST_ROWS) / shards)))
    choose("remat", settings.remat or now.row_tokens > max(settings.row_tokens, ROW_TOKENS_WITHOUT_REMAT))
    return {name: chosen[name] for name in SIZED if chosen[name] != getattr(settings, name)}


def _training_tokens(settings: Settings) -> int:
    return settings.max_new_tokens


def _evaluation_tokens(settings: Settings) -> int:
    return settings.max_prompt_tokens + (settings.eval_max_new_tokens or settings.max_new_tokens)
