"""Text to tokens and back, in the model's chat format. Does not import JAX."""

import contextlib
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import tokenizers

from support.data.generated import ONE_STEP_EXAMPLE, STORY_EXAMPLE
from support.errors import UserError
from support.facts.layout import retagged
from support.model.files import declared_stop_tokens, model_folder
from support.records import TAGS, Completion, Prompt, Sample, Span
from support.sections import DataSettings

# Private-use characters stand for our texts while a chat template is rendered.
_SLOT, _REPLY_SLOT, _SYSTEM_SLOT = "\ue000", "\ue001", "\ue002"
_DATE = "26 Jul 2024"
"""Llama 3.2's template would write today's date, and so change the prompt between sessions. This is its default."""
_LONGEST_CHARACTER = 4


class Chat:
    """One model's tokenizer and chat template, with the template, worked example, system prompt and tags of a run."""

    def __init__(
        self,
        folder: Path,
        template: str = "{question}",
        example: tuple[str, str] | None = None,
        system_prompt: str = "",
        tags: tuple[str, ...] = TAGS,
    ) -> None:
        from transformers import AutoTokenizer

        loaded = AutoTokenizer.from_pretrained(folder)
        if not loaded.chat_template:
            raise UserError(f"The model in {folder} has no chat template. Use its instruction-tuned variant.")
        self._tokenizer = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A control token spelt out in a prompt is only text. The real ones are put in by id below.
        self._tokenizer.encode_special_tokens = True
        added = self._tokenizer.get_added_tokens_decoder()
        self._control = {token.content: index for index, token in added.items() if token.special}
        if "7 + 2" not in self._tokenizer.decode(self.encode("7 + 2")):
            raise UserError(f"The tokenizer in {folder} loses text: a file of it is missing, or is of another kind.")
        self._loaded, self._template, self.tags = loaded, retagged(template, tags), tags
        self._system = retagged(system_prompt, tags)
        self._example = [self._fill(example[0]), _REPLY_SLOT] if example else []
        self._example_reply = retagged(example[1], tags) if example else ""
        self._head, self._tail = self._render([_SLOT], True).split(_SLOT)
        self._frame = self._split(self._head + _SLOT + self._tail)
        opened = re.search(r"<([\w-]+)>\s*\Z", self._tail)
        self.opening = opened[0] if opened and (opened[1] in tags or opened[0].strip() not in self._control) else ""
        """The tag with which the chat template itself begins a reply, if it does."""
        # Gemma ends a turn with <end_of_turn>, not <eos>, and its id differs between Gemma 2 and 3.
        self._reply_end = self._render(["?", _SLOT], False).split(_SLOT)[1]
        closing = [self._control[part] for part in self._split(self._reply_end) if part in self._control]
        self.stop_tokens = tuple(dict.fromkeys([*closing[:1], *declared_stop_tokens(folder), loaded.eos_token_id]))
        probes = [self.ask(text) for text in ("Why?", "12", "(s)")]
        self.prefix = tuple(probes[0][: shared_length(probes)])
        """The tokens that every prompt starts with."""

    @classmethod
    def for_policy(cls, settings: DataSettings) -> "Chat":
        """The chat format that a run trains with. Raises UserError if the model's template opens another tag."""
        folder = model_folder(settings.model, weights=False)
        chat = cls(folder, settings.template, _example_for(settings), settings.system_prompt, settings.tags)
        if (opened := chat.opening.strip()[1:-1]) not in ("", settings.tags[0]):
            raise UserError(
                f"This model begins each reply with <{opened}>. Set tags to [{opened}, {settings.tags[1]}]."
            )
        return chat

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text. None is a control token."""
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def is_plain(self, text: str) -> bool:
        """Whether it stays mere text even in the template or the worked example, where slots and tokens are read."""
        return not any(mark in text for mark in (*self._control, _SLOT, _REPLY_SLOT, _SYSTEM_SLOT, "{question}"))

    def ask(self, prompt: Prompt | str) -> list[int]:
        """A user's turn, up to where the model starts to reply."""
        content = self._fill(prompt if isinstance(prompt, str) else prompt.question).strip()
        tokens: list[int] = []
        for part in self._frame:
            tokens += [self._control[part]] if part in self._control else self.encode(part.replace(_SLOT, content))
        return tokens

    def reply(self, text: str) -> list[int]:
        """The tokens that the model would write, stop token included, for a reply that has the usual tags."""
        text = retagged(text, self.tags).removeprefix(self.opening.strip())
        return [*self.encode(text), self.stop_tokens[0]]

    def ask_each(self, context: str, endings: Sequence[str]) -> tuple[list[int], list[list[int]]]:
        """Several turns that start alike: the tokens that they share, and the rest of each."""
        whole = [self.ask(context + ending) for ending in endings]
        shared = shared_length(whole)
        return whole[0][:shared], [tokens[shared:] for tokens in whole]

    def decode(self, tokens: Sequence[int]) -> tuple[str, list[Span]]:
        """The text, and each token's span in it. Tokens that share a character share its span."""
        pieces: list[str] = []
        spans: list[Span] = []
        length = context = 0
        for end in range(1, len(tokens) + 1):
            done = len(spans)
            # How a token is spelt can depend on the one before, so that one is decoded with it.
            before, after = (self._tokenizer.decode(tokens[context:stop], False) for stop in (done, end))
            if after.endswith("\ufffd") and end < len(tokens) and end - done < 2 * _LONGEST_CHARACTER:
                continue
            piece = (
                after[len(before) :] if after.startswith(before) else self._tokenizer.decode(tokens[done:end], False)
            )
            pieces.append(piece)
            spans += [(length, length + len(piece))] * (end - done)
            length, context = length + len(piece), done
        return "".join(pieces), spans

    def read(self, sample: Sample) -> tuple[Completion, list[Span]]:
        """The sample as a completion, and the span of each token in its text. The stop token's span is empty."""
        text, spans = self.decode(sample.tokens[:-1] if sample.stopped else sample.tokens)
        text, shift = self.opening + text, len(self.opening)
        spans = [(start + shift, end + shift) for start, end in spans] + [(len(text), len(text))] * sample.stopped
        return Completion(text=text, truncated=not sample.stopped, tags=None if self.tags == TAGS else self.tags), spans

    def as_jinja(self) -> str:
        """A chat template that makes of a plain question exactly what `ask` does. Later turns are put likewise."""
        turn_end = self._render([_SLOT], False).split(_SLOT)[1]
        _, to_reply, to_next, _ = self._render([_SLOT] * 3, False).split(_SLOT)
        literal = functools.partial(json.dumps, ensure_ascii=False)
        reply_start = literal(to_reply.removeprefix(turn_end))
        reply_end = f"({literal(self._reply_end)} if loop.last else {literal(to_next)})"
        question = f"({literal(self._template)}.replace('{{question}}', message['content']) | trim)"
        generation = literal(self._tail.removeprefix(turn_end))
        return "\n".join(
            [
                f"{{{{- {literal(self._head)} -}}}}",
                "{%- for message in messages -%}",
                "  {%- if message['role'] == 'system' -%}",
                """    {{- message['content'] + "\\n\\n" -}}""",
                "  {%- elif message['role'] == 'assistant' -%}",
                f"    {{{{- {reply_start} + message['content'] + {reply_end} -}}}}",
                "  {%- else -%}",
                f"    {{{{- {question} + {literal(turn_end)} -}}}}",
                "  {%- endif -%}",
                "{%- endfor -%}",
                f"{{%- if add_generation_prompt -%}}{{{{- {generation} -}}}}{{%- endif -%}}",
            ]
        )

    def _render(self, texts: list[str], for_reply: bool) -> str:
        """The model's own rendering of any system turn and example, and then of these turns, the user's first."""
        texts = self._example + texts
        turns = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        # Qwen 3 is told to skip its own <think> block, unless that is the block that we train.
        options = {"add_generation_prompt": for_reply, "enable_thinking": self.tags[0] == "think", "date_string": _DATE}
        render = functools.partial(self._loaded.apply_chat_template, tokenize=False, **options)
        rendered = ""
        if self._system:
            with contextlib.suppress(jinja2.TemplateError):
                rendered = render([{"role": "system", "content": _SYSTEM_SLOT}, *turns])
            turns[0]["content"] = f"{_SYSTEM_SLOT}\n\n{texts[0]}"  # For a template that refuses the role, or drops it.
        rendered = rendered if _SYSTEM_SLOT in rendered else render(turns)
        # The example's reply goes in afterwards, since some templates cut the <think> block out of earlier turns.
        return rendered.replace(_SYSTEM_SLOT, self._system).replace(_REPLY_SLOT, self._example_reply)

    def _fill(self, question: str) -> str:
        return self._template.replace("{question}", question)

    def _split(self, rendered: str) -> list[str]:
        return re.split(f"({'|'.join(map(re.escape, self._control))})", rendered)


def _example_for(settings: DataSettings) -> tuple[str, str] | None:
    if settings.example_question:
        return settings.example_question, settings.example_reply
    ours = STORY_EXAMPLE if settings.has_stories else ONE_STEP_EXAMPLE
    return ours if settings.worked_example else None


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many leading tokens all sequences have in common, leaving each at least one of its own."""
    limit = min(map(len, sequences)) - 1
    return next((i for i in range(limit) if any(other[i] != sequences[0][i] for other in sequences)), limit)
