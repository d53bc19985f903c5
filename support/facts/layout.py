"""Find a completion's blocks, and cut its reasoning into steps with exact character spans."""

import functools
import re
from dataclasses import dataclass

from support.records import TAGS, Completion, Span

_REASONING, _ANSWER = ["reasoning", "/reasoning"], ["answer", "/answer"]
# Not after a factorial, nor before a small letter, as in "3 lbs. of rice".
_SENTENCE_GAP = r"(?<=[.!?])(?<![\d)]!)[ \t]+(?![a-z])"
_STEP_BREAK = re.compile(rf"\n|{_SENTENCE_GAP}|(?<=[。！？।؟])")
_LIST_MARKER = re.compile(r"\W*(?:step\s*)?\d{1,3}[.):]\W*", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    text: str
    tag: re.Pattern[str]
    """Matches either block's opening or closing tag."""
    tags: list[str]
    """Those in the text, under the usual names."""
    reasoning: Span
    """The first reasoning block. Without one, all that comes before the answer."""
    answer_spans: list[Span]
    """Every answer block. Without one, what follows the reasoning, or else the whole text."""
    steps: list[Span]

    @property
    def well_formed(self) -> bool:
        return self.tags == _REASONING + _ANSWER and not self.stray_tags

    @property
    def stray_tags(self) -> bool:
        one_inside_another = self.tag.search(self.tag.sub("", self.text)) is not None
        return one_inside_another or self.tags not in ([], _REASONING, _ANSWER, _REASONING + _ANSWER)

    @property
    def answers(self) -> list[str]:
        return [self.text[start:end].strip() for start, end in self.answer_spans]

    @property
    def step_texts(self) -> list[str]:
        return [self.text[start:end] for start, end in self.steps]

    @property
    def outside(self) -> str:
        """What is in neither the reasoning nor the first answer, without its tags."""
        pieces, at = [], 0
        for start, end in sorted({self.reasoning, self.answer_spans[0]}):
            pieces.append(self.text[at:start])
            at = end
        return self.tag.sub(" ", " ".join([*pieces, self.text[at:]])).strip()

    @property
    def after_answer(self) -> str:
        """What follows the first answer block, without its tags."""
        return self.tag.sub(" ", self.text[self.answer_spans[0][1] :]).strip() if "answer" in self.tags else ""


@functools.lru_cache(64)
def _tag(names: tuple[str, ...]) -> re.Pattern[str]:
    reasoning, answer = map(re.escape, names)
    return re.compile(rf"<(?P<closes>/?)(?:(?P<reasoning>{reasoning})|(?P<answer>{answer}))>", re.IGNORECASE)


def tagged(reasoning: str, answer: str) -> str:
    return f"<reasoning>{reasoning}</reasoning><answer>{answer}</answer>"


def retagged(text: str, names: tuple[str, ...]) -> str:
    """A text that uses the usual tags, with these in their place."""
    own = dict(zip(TAGS, names, strict=True))
    return text if names == TAGS else _tag(TAGS).sub(lambda mark: f"<{mark['closes']}{own[str(mark.lastgroup)]}>", text)


def layout_of(completion: Completion) -> Layout:
    return read_layout(completion.text, completion.tags or TAGS)


def read_layout(text: str, names: tuple[str, ...] = TAGS) -> Layout:
    """The tags, blocks and steps of any text, however badly it is tagged. `names` are those of the two blocks."""
    marks = list(_tag(names).finditer(text))
    tags = [f"{mark['closes']}{mark.lastgroup}" for mark in marks]
    stops = [mark.start() for mark in marks] + [len(text)]
    after = [(tag, (mark.end(), stop)) for tag, mark, stop in zip(tags, marks, stops[1:], strict=True)]

    def following(name: str) -> list[Span]:
        return [span for tag, span in after if tag == name]

    reasoning = (following("reasoning") or [(0, stops[0])])[0]
    trailing = [(start, end) for start, end in following("/reasoning") if text[start:end].strip()]
    answers = following("answer") or trailing[-1:] or [reasoning]
    return Layout(text, _tag(names), tags, reasoning, answers, cut_steps(text, reasoning))


def step_texts(text: str) -> list[str]:
    """The steps of a text that has no tags, such as a reference."""
    return [text[start:end] for start, end in cut_steps(text, (0, len(text)))]


def cut_steps(text: str, within: Span) -> list[Span]:
    """The span of each line or sentence inside `within`. A list's number stays with the sentence that it opens."""
    start, stop = within
    steps = []
    for end in [*(cut.end() for cut in _STEP_BREAK.finditer(text, start, stop)), stop]:
        piece = text[start:end]
        if end < stop and len(piece) < 20 and "\n" not in piece and _LIST_MARKER.fullmatch(piece):
            continue
        if piece.strip():
            steps.append((start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())))
        start = end
    return steps
