"""The three kinds of work that `make bench` times."""

import random

from benchmarks.contenders.workload import MANY_STEPS, Workload
from support.data.generated import generate
from support.model.chat import Chat
from support.settings import load_settings

_WORDS = "river stone market winter garden letter window engine forest candle bridge silver morning paper"
_LAPTOP_SETTINGS = {"prompts_per_step", "generations", "max_new_tokens", "lora_layers", "beta", "temperature"}


def stories(tokens: int, stop_tokens: list[int]) -> Workload:
    """Prompts of exactly `tokens` tokens, with no prefix in common."""
    rng, prompts, encode = random.Random(0), [], Chat.for_policy(load_settings("laptop")).encode
    for index in range(Workload.prompts_per_step * MANY_STEPS):
        text = ["Words: rain", "Notes: wind"][index % 2]
        ending = ". Here is a long story that uses them. Once upon a time"
        text += "".join(f" {rng.choice(_WORDS.split())}" for _ in range(tokens - len(encode(text + ending))))
        prompts.append(text + ending)
    assert {len(encode(prompt)) for prompt in prompts} == {tokens}
    return Workload(prompts, tokens, stop_tokens)


def default_run() -> Workload:
    """The first step of `make run`: its prompts and sizes, and the untrained model."""
    settings = load_settings("laptop")
    chat = Chat.for_policy(settings)
    problems = generate(settings.prompts_per_step * MANY_STEPS, settings.difficulties, 0, held_out=False)
    asked = list(map(chat.ask, problems))
    texts, sizes = [chat.decode(tokens)[0] for tokens in asked], settings.model_dump(include=_LAPTOP_SETTINGS)
    return Workload(texts, max(map(len, asked)), list(chat.stop_tokens), **sizes)


# In SmolLM2's vocabulary, 3 is a token that it never writes and 30 is a full stop.
WORKLOADS = {"short": lambda: stories(24, [3]), "long": lambda: stories(256, [3, 30]), "default": default_run}
