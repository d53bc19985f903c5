"""Suit a run to a user's own prompts: its worked example, its listed labels, its warm start and its token limits."""

import math
import random
from collections.abc import Collection, Sequence
from typing import Any

from support.data import generated
from support.data.labels import answer_counts, gold_text, is_arithmetic
from support.data.mix import build_mix
from support.facts.claims import phrase
from support.facts.layout import read_layout, tagged
from support.model.chat import Chat
from support.records import Prompt
from support.settings import Settings

SAMPLE, GENERATED_SAMPLE = 2000, 100
"""Prompts that are measured, of a longer file and of tasks that take time to generate."""
MOST_TOKENS = 1024
"""No limit is raised past this unless the user asks."""
MOST_EXAMPLE_TOKENS = 384
WARM_START_BATCH = 12
"""At the same cost, steps of 12 taught a file of labels far more than steps of 36."""
GENTLER = 8
"""With no KL term, GRPO at its full rate garbles the reasoning that a warm start has taught."""
OPEN_ENDED_TOKENS = 256
ROW_TOKENS_WITHOUT_REMAT = 1024
FEWEST_ROWS = 2
LIMITS = ("max_prompt_tokens", "max_new_tokens", "eval_max_new_tokens", "prompts_per_step", "eval_batch", "remat")

Solved = tuple[Prompt, str]
"""A prompt, and the reply to imitate."""


def suited_settings(settings: Settings, named: Collection[str]) -> dict[str, Any]:
    """The settings that should change for the rows of `prompts_file`, of those that the user has not `named`."""
    alone: dict[str, Any] = {"mix_in": 0}
    if settings.prompts_file.startswith(generated.PREFIX):
        alone |= {"prompt_count": GENERATED_SAMPLE, "heldout_count": 1, "validation_count": 0}
    mix = build_mix(settings.model_copy(update=alone), lambda _: 0)  # No row is too long, as the limit is not yet set.
    train = mix.train[:SAMPLE]
    chat = Chat.for_policy(settings)
    # A model that needs no example can reason already, and a bare answer would teach it not to.
    solved = solutions(train, or_bare=settings.worked_example)

    chosen: dict[str, Any] = {}
    if "template" not in named and not settings.mix_in and (labels := _unlisted_labels(train, chat)):
        chosen["template"] = f"{settings.template}\nAnswer with one of: {labels}."
    if settings.worked_example and not settings.example_question and (example := _typical(solved, chat)):
        chosen["example_question"], chosen["example_reply"] = example
    if solved and "warm_start_steps" not in named and not settings.may_start_trained:
        warm = {"warm_start_steps": "auto", "warm_start_batch": WARM_START_BATCH}
        if not settings.beta and "learning_rate" not in named:
            warm["learning_rate_after_warm_start"] = settings.learning_rate / GENTLER
        chosen |= {name: value for name, value in warm.items() if name not in named}
    prompts = [*mix.train, *mix.heldout, *mix.validation]
    is_bare = any(not prompt.reference for prompt, _ in solved)
    return chosen | _limits(settings.model_copy(update=chosen), named, prompts, is_bare)


def solutions(prompts: Sequence[Prompt], or_bare: bool = True) -> list[Solved]:
    """The prompts that have a reply to imitate, with it.

    That is a reference with both blocks, or else a reference and the gold answer. If most have neither, a bare
    statement of the gold answer serves, unless the task is arithmetic.
    """
    worked = [(prompt, solution) for prompt in prompts if (solution := _worked_solution(prompt))]
    keyed = [prompt for prompt in prompts if prompt.answer]
    if not or_bare or 2 * len(worked) >= len(keyed) or is_arithmetic(keyed):
        return worked
    return [(prompt, _worked_solution(prompt) or _bare_solution(prompt)) for prompt in keyed]


def _worked_solution(prompt: Prompt) -> str | None:
    if not prompt.reference:
        return None
    if read_layout(prompt.reference).well_formed:
        return prompt.reference
    return tagged(prompt.reference, prompt.answer) if prompt.answer else None


def _bare_solution(prompt: Prompt) -> str:
    return tagged(f"The answer is {gold_text(prompt).rstrip('.')}.", prompt.answer or "")


def _unlisted_labels(prompts: Sequence[Prompt], chat: Chat) -> str:
    """The task's labels as a list, less any likely typo. Empty if it has none, or most questions name them all."""
    if not prompts[0].answer_set:
        return ""
    labels = sorted(label for label, count in answer_counts(prompts).items() if count > 1)
    names, questions = list(map(phrase, labels)), [phrase(prompt.question) for prompt in prompts]
    naming = sum(all(name in question for name in names) for question in questions)
    listed = ("; " if any("," in label for label in labels) else ", ").join(labels)
    is_short = len(chat.encode(listed)) <= MOST_EXAMPLE_TOKENS
    return listed if 2 * naming <= len(prompts) and is_short and chat.is_plain(listed) else ""


def _typical(solved: Sequence[Solved], chat: Chat) -> tuple[str, str] | None:
    """The question and reply of median length, of those that can stand before every prompt."""
    examples = [(prompt.question, reply) for prompt, reply in solved if read_layout(reply).well_formed]
    tokens = {each: len(chat.encode("".join(each))) for each in examples}
    usable = [each for each in examples if tokens[each] <= MOST_EXAMPLE_TOKENS and all(map(chat.is_plain, each))]
    return sorted(usable, key=tokens.__getitem__)[len(usable) // 2] if usable else None


def _limits(settings: Settings, named: Collection[str], prompts: Sequence[Prompt], is_bare: bool) -> dict[str, Any]:
    """The settings of LIMITS that must change for these prompts.

    Prompts get room for all but far outliers. Completions get room for nineteen in twenty references,
    with a quarter to spare. Without a reference, work is taken to be half as long again as its question,
    unless the model is shown only bare statements of the answer.
    """
    chat = Chat.for_policy(settings)

    def count_text(text: str) -> int:
        return len(chat.encode(text))

    def expected(prompt: Prompt) -> float:
        answer = count_text(tagged("", prompt.answer or ""))
        if prompt.reference:
            return 1.25 * count_text(prompt.reference) + answer
        if is_bare and prompt.answer:
            return 1.25 * count_text(_bare_solution(prompt))
        is_open_ended = prompt.answer is None and settings.judge != "none"
        return max(1.5 * count_text(prompt.question) + answer, OPEN_ENDED_TOKENS * is_open_ended)

    sample = random.Random(0).sample(prompts, min(len(prompts), SAMPLE))
    lengths = [len(chat.ask(each)) for each in sample]
    chosen = dict(settings)

    def choose(name: str, value: Any) -> None:
        if name not in named:
            chosen[name] = value

    longest = min(max(lengths), 2 * _quantile(lengths, 0.9))
    choose("max_prompt_tokens", _raised(settings.max_prompt_tokens, longest))
    choose("max_new_tokens", _raised(settings.max_new_tokens, _quantile([expected(each) for each in sample], 0.95)))
    if 0 < settings.eval_max_new_tokens < chosen["max_new_tokens"]:
        choose("eval_max_new_tokens", chosen["max_new_tokens"])

    # Longer texts must not cost much more time or memory than the profile was made for.
    now = settings.model_copy(update=chosen)
    shards = settings.policy_mesh_shape[0]
    for name, tokens_before, tokens_now in (
        ("prompts_per_step", settings.max_new_tokens, now.max_new_tokens),
        ("eval_batch", _evaluation_tokens(settings), _evaluation_tokens(now)),
    ):
        rows = 2 * chosen[name] * tokens_before // tokens_now
        rows_per_shard = max(rows // shards, math.ceil(FEWEST_ROWS / shards))
        choose(name, min(chosen[name], shards * rows_per_shard))
    choose("remat", settings.remat or now.row_tokens > max(settings.row_tokens, ROW_TOKENS_WITHOUT_REMAT))
    return {name: chosen[name] for name in LIMITS if chosen[name] != getattr(settings, name)}


def _quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(share * len(values)) - 1]


def _raised(limit: int, needed: float) -> int:
    """The limit, raised if need be to a multiple of 32, but not past MOST_TOKENS."""
    if needed <= limit:
        return limit
    return max(limit, min(32 * math.ceil(needed / 32), MOST_TOKENS))


def _evaluation_tokens(settings: Settings) -> int:
    return settings.max_prompt_tokens + (settings.eval_max_new_tokens or settings.max_new_tokens)
