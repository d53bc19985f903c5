"""Is an answer the key? The key decides its kind, and each kind has one strict reader. See docs/answers.md.

A reader returns True, False, or None if code cannot settle it.
"""

import functools
from collections.abc import Callable

from support.facts.answers import choice, expression, lists, number, relation, text, units, yes_no
from support.facts.answers.formulas import is_handed_back, skeleton
from support.facts.claims import MAX_ANSWER_CHARS, boxed, final_claim
from support.facts.notation import tidy
from support.facts.patterns import regex
from support.facts.quantities import as_quantity
from support.facts.wording import sentences, words
from support.records import Prompt

Reader = Callable[[str, str, str], bool | None]
"""Takes what the answer claims, the key and the question."""

# The first kind that fits a key is its kind. A key that fits none is text.
_KINDS: list[tuple[Callable[[str, str], bool], Reader]] = [
    (yes_no.fits, yes_no.read),
    (number.fits, number.read),
    (text.is_date_or_time, text.read),
    (relation.fits, relation.read),
    (lists.is_set, lists.read_set),
    (lists.is_list, lists.read_list),
    (expression.fits, expression.read),
]
_WHOLE = regex("0|[1-9][0-9]{0,19}", finds=["«42»"])
_CURRENCY = regex("[$€£¥₹¢]|USD|EUR|GBP|INR|JPY", finds=["«€»5"])


def check_answer(answer: str, prompt: Prompt) -> bool | None:
    """Whether the answer commits to one value, and that is the prompt's key or an alias. None if code cannot tell."""
    assert prompt.answer is not None
    keys = [key.strip() for key in (prompt.answer, *(prompt.aliases or ())) if key.strip()]
    if (answer := answer.strip()) in keys:
        return True
    if not prompt.choices and all(map(_WHOLE.fullmatch, (answer, *keys))):
        return False  # The commonest wrong answer needs none of what follows.
    is_whole, typed, keys = len(answer) <= MAX_ANSWER_CHARS, keys, list(map(_bare, keys))
    answer = text.with_one_name(_without_question(answer[-MAX_ANSWER_CHARS:], prompt.prompt), keys)
    verdicts = []
    for key, as_typed in zip(keys, typed, strict=True):
        if options := choice.options(key, prompt):
            verdicts.append(choice.read(answer, keys, options))
        else:
            verdicts.append(_in_its_currency(_read(answer, key, prompt.prompt), answer, as_typed))
        if verdicts[-1]:
            return is_whole or None  # What was not read may hold another answer.
    return None if None in verdicts else False


def is_correct(answer: str, prompt: Prompt) -> bool:
    """Whether the answer is surely right."""
    return check_answer(answer, prompt) is True


def _read(answer: str, key: str, question: str) -> bool | None:
    if tidy(answer).strip(" .") == key.strip(" ."):
        return True
    claim, reader = final_claim(answer), _reader(key, question)
    if not claim:
        return False
    # A number's reader knows more: a question may hold its answer by chance.
    is_bare_number = reader is number.read and as_quantity(claim)
    if not is_bare_number and is_handed_back(claim, question) and skeleton(claim) != skeleton(key):
        return False
    if reader is lists.read_list and relation.is_given_as_inequality(claim, key, question):
        reader = relation.read
    return reader(claim, key, question)


def _in_its_currency(verdict: bool | None, answer: str, key: str) -> bool | None:
    """The verdict once currency signs count. Readers never see them, as a dollar sign is also markup."""
    if verdict is False or not _CURRENCY.search(answer + key) or not (wanted := as_quantity(_bare(key))):
        return verdict
    same = units.same_currency(answer, key.rpartition("####")[2], wanted.value)
    return verdict if same else same


@functools.lru_cache(1024)
def _reader(key: str, question: str) -> Reader:
    return next((reader for fits, reader in _KINDS if fits(key, question)), text.read)


def _bare(key: str) -> str:
    """The key without markup, or the final answer if it is a worked solution."""
    boxes = boxed(key := key.rpartition("####")[2].strip() or key)
    return tidy(", ".join(dict.fromkeys(box.content for box in boxes)) or key).strip() or key


def _without_question(answer: str, question: str) -> str:
    """The answer without the question, or the sentence that asks it, where it says them again."""
    if " " not in answer and answer.isascii():
        return answer
    whole, asking = _question_words(question)
    if len(whole) > 2 and len(answer) < 2 * len(question) and words(answer) == whole:
        return ""
    said = sentences(answer.replace(question, "\n") if question.endswith(("?", ".")) and len(whole) > 3 else answer)
    kept = [sentence for sentence in said if words(sentence) not in asking]
    return answer if kept == sentences(answer) else "\n".join(kept)


@functools.lru_cache(256)
def _question_words(question: str) -> tuple[tuple[str, ...], frozenset[tuple[str, ...]]]:
    asking = [words(sentence) for sentence in sentences(question) if sentence.endswith(("?", "？"))]
    return words(question), frozenset(each for each in asking if len(each) > 2)
