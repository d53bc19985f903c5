"""Text to tokens and back, in the model's chat format. Does not import JAX."""

import re
from collections.abc import Sequence
from pathlib import Path

import tokenizers

from support.errors import UserError
from support.model.files import model_folder
from support.records import Completion, Prompt, Sample, Span
from support.settings import DataSettings

# A 135M model never writes the tags unless it has seen them used.
EXAMPLE_QUESTION = "Tom has 9 shells and finds 4 more. How many shells in all?"
EXAMPLE_REPLY = "<reasoning>9 + 4 = 13</reasoning><answer>13</answer>"
_SLOT = "\ue000"
_LONGEST_CHARACTER = 4


class Chat:
    def __init__(self, folder: Path, template: str = "{question}", worked_example: bool = False) -> None:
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
        self._template = template

        def turn(role: str, content: str) -> dict[str, str]:
            return {"role": role, "content": content}

        example = [turn("user", self._fill(EXAMPLE_QUESTION)), turn("assistant", EXAMPLE_REPLY)]
        turns = [*(example if worked_example else []), turn("user", _SLOT)]
        self._frame = self._split(loaded.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
        # Gemma ends a turn with <end_of_turn>, not <eos>, and its id differs between Gemma 2 and 3.
        closed = loaded.apply_chat_template([turn("user", "?"), turn("assistant", _SLOT)], tokenize=False)
        closing = [self._control[part] for part in self._split(closed.split(_SLOT)[1]) if part in self._control]
        self.stop_tokens = tuple(dict.fromkeys([*closing[:1], loaded.eos_token_id]))
        probes = [self.ask(text) for text in ("Why?", "12", "(s)")]
        self.prefix = tuple(probes[0][: shared_length(probes)])
        """The tokens that every prompt starts with."""

    @classmethod
    def for_policy(cls, settings: DataSettings) -> "Chat":
        return cls(model_folder(settings.model, weights=False), settings.template, settings.worked_example)

    def _fill(self, question: str) -> str:
        return self._template.replace("{question}", question)

    def _split(self, rendered: str) -> list[str]:
        return re.split(f"({'|'.join(map(re.escape, self._control))})", rendered)

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def ask(self, prompt: Prompt | str) -> list[int]:
        """A user's turn, up to where the model starts to reply."""
        content = self._fill(prompt if isinstance(prompt, str) else prompt.question).strip()
        tokens: list[int] = []
        for part in self._frame:
            tokens += [self._control[part]] if part in self._control else self.encode(part.replace(_SLOT, content))
        return tokens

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
        return Completion(text=text, truncated=not sample.stopped), spans + [(len(text), len(text))] * sample.stopped


def shared_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many leading tokens all sequences have in common, leaving each at least one of its own."""
    limit = min(map(len, sequences)) - 1
    return next((i for i in range(limit) if any(other[i] != sequences[0][i] for other in sequences)), limit)
