"""Several values: an ordered list, which may be a point, or a set. The key's brackets or the question say which."""

import re
from collections.abc import Iterable

from support.facts.answers import expression
from support.facts.answers.formulas import formula, latex
from support.facts.notation import ungroup
from support.facts.patterns import regex
from support.facts.quantities import as_quantity
from support.facts.wording import DENIAL, DOUBT, HEDGE, sentences, words

MAX_COMPARISONS = 40
"""Of items that are not written alike. Each may take a call to the worker."""

_IN_ORDER = regex(
    r"(?<!any )\b(?:order(?:ed)?\b(?! to\b| does)|sort|rank|arrange|sequence|respectively|ascending|descending|revers"
    r"|alphabetical|increasing|decreasing|next\b|coordinates|from \w+ to \w+est\b|path\b|route\b|, then\b)",
    re.I,
    finds=["«Sort» these"],
    skips=["in any order", "in order to win"],
)
_ANY_ORDER = regex(
    r"\b(?:any order|all|solve|solutions?|roots|zeros|values|factors|divisors|primes|set|name|which|what are)\b"
    r"|\A\W*\Z",
    re.I,
    finds=["Find «all» x", "«?»"],
)
_BRACKETS = regex(r"\A(?P<open>[(\[]|\\?\{)(?P<inside>.*?)(?P<close>[)\]]|\\?\})\Z", re.S, finds=["«(1, 2)»"])
_BRACKET_OR_SEPARATOR = regex(
    r"[(\[{]|[)\]}]|(?P<gap>[,;\n、]\s*(?:(?:and|or|then) )?| (?:and|or|then|<|>|->|→) )", finds=["1«, and »2« or »3"]
)
_LEAD_IN = regex(
    r"\A(?:(?:\w+[,!] )?[^,;\n]*[a-z]:(?= *\n)|[^,;:\d\n]*[a-z]:|[^,;\n]*?(?: (?:is|are)\b:?|[a-z]:))\s+",
    finds=["«The order is: »a, b", "«Sure, here are the words:\n»a\nb"],
    skips=["a, b"],
)
_WORKING = regex(
    r"\A.*=.*?[,.;\n]\s*(?:and )?(?:so|thus|therefore|hence|which gives|giving)\b,? (?=.*\d)",
    re.I | re.S,
    finds=["«x^2 = 4, so »x = 2 or x = -2"],
    skips=["1, 2, so 3"],
)
_TOKEN = regex(r"-?\d+(?:[./]\d+)?|[^\W\d]+", finds=["«x» = «-5», «ant»"])
_ITEM_MARKER = regex(r"^ *(?:\d{1,2}[.)]|[-*•]) +", re.M, finds=["«1. »ant\n«2. »bee"], skips=["1.5"])


def may_ask_for_several(question: str) -> bool:
    return bool(
        _IN_ORDER.search(question) or _ANY_ORDER.search(question) or re.search(r"\b[a-z]\$? and \$?[a-z]\b", question)
    )


def is_set(key: str, question: str) -> bool:
    opening, items = _items(latex(key))
    if opening.endswith("{"):
        return True
    is_free = "\\pm" in latex(key) or (_ANY_ORDER.search(question) and not _IN_ORDER.search(question))
    return bool(is_free) and not opening and _are_values(items)


def is_list(key: str, question: str) -> bool:
    return _are_values(_items(latex(key))[1]) or _is_spaced(key, question)


def read_set(claim: str, key: str, question: str) -> bool | None:
    wanted, (opening, given) = _items(latex(key))[1], _claimed(claim, key)
    if opening == "(" or (HEDGE.search(claim) and not all(map(_is_mathematics, wanted))):
        return False
    verdict = _same_members(given, wanted, question)
    return None if verdict is False and _is_unread(given, wanted, in_order=False) else verdict


def read_list(claim: str, key: str, question: str) -> bool | None:
    (opening, wanted), (given_opening, given) = _items(latex(key)), _claimed(claim, key)
    if _is_spaced(key, question):
        wanted = key.split()
    is_unread = _is_unread(given, wanted, in_order=True) and not HEDGE.search(claim)
    if len(given) == 1 and all(" " not in item for item in wanted):
        given = given[0].split()
    # Two values in brackets may be an interval, whose brackets matter.
    if (
        len(given) != len(wanted)
        or HEDGE.search(claim)
        or (len(wanted) == 2 and opening and given_opening not in ("", opening))
    ):
        return None if is_unread else False
    verdict = all_of(same_item(*pair, question) for pair in zip(given, wanted, strict=True))
    if verdict is False and is_unread:
        return None
    if verdict and opening and not given_opening and len(wanted) == 2 and _are_two_values(claim):
        return None
    if verdict is False and not opening and not _IN_ORDER.search(question):
        return None if _same_members(given, wanted, question) else False  # Nothing says whether order matters.
    return verdict


def _are_two_values(claim: str) -> bool:
    """Whether it says "2 and 6" or "x = 2, 6", which need be no pair."""
    names = re.findall(r"(\w+) ?=", claim)
    return len(set(names)) == 1 or (not names and " and " in claim)


def _is_unread(given: list[str], wanted: list[str], in_order: bool) -> bool:
    """Whether the items hold prose that was not understood, and all of the key among it."""
    longest = max(len(re.findall(r"[^\W\d]{2,}", item)) for item in wanted)
    if all(len(re.findall(r"(?<![\\\w])[^\W\d]{2,}", item)) < longest + 2 for item in given):
        return False
    said, needed = (_TOKEN.findall(" ".join(items).casefold()) for items in (given, wanted))
    left = iter(said)
    return all(token in (left if in_order else said) for token in needed)


def all_of(verdicts: Iterable[bool | None]) -> bool | None:
    """True if all are. It stops at the first that is not, so that one answer cannot time out many times."""
    return next((verdict for verdict in verdicts if not verdict), True)


def same_item(given: str, wanted: str, question: str) -> bool | None:
    """Whether one bare value is another: a word, a number, an expression or a point."""
    (name, _, given), (wanted_name, _, wanted) = given.rpartition("="), wanted.rpartition("=")
    if name and wanted_name and name.strip() != wanted_name.strip():
        return False
    given, wanted = given.strip(), wanted.strip()
    (opening, parts), (given_opening, given_parts) = _items(wanted), _items(given)
    if opening and len(parts) > 1:
        is_alike = opening == given_opening and len(parts) == len(given_parts)
        return is_alike and all_of(same_item(*pair, question) for pair in zip(given_parts, parts, strict=True))
    if (one := as_quantity(given)) and (other := as_quantity(wanted)):
        return one == other and (not one.after or not other.after or words(one.after) == words(other.after))
    if _is_mathematics(wanted):
        return expression.compare(given, wanted, "")
    return words(given.removeprefix("the ")) == words(wanted.removeprefix("the "))


def _same_members(given: list[str], wanted: list[str], question: str) -> bool | None:
    if len(given) != len(wanted):
        return False
    left, budget = list(given), MAX_COMPARISONS * len(wanted)
    for item in wanted:
        for other in sorted(left, key=lambda other: other.replace(" ", "") != item.replace(" ", "")):
            same, budget = same_item(other, item, question), budget - 1
            if same is None or not budget:
                return None
            if same:
                left.remove(other)
                break
        else:
            return False
    return True


def _claimed(claim: str, key: str) -> tuple[str, list[str]]:
    """The bracket that opens a claim's list, and its items. It has none if it doubts or denies them."""
    if DOUBT.search(claim) or DENIAL.search(claim) or not _signs_are_true(claim):
        return "", []
    text = _ITEM_MARKER.sub("", claim) if "\n" in claim else claim
    text = _WORKING.sub("", text)
    if any("," in sentence for sentence in sentences(text)[1:]) and _LEAD_IN.match(sentences(text)[-1]):
        text = sentences(text)[-1]
    text = latex(_LEAD_IN.sub("", text).rstrip(". "))
    if named := re.fullmatch(r"(?:\([a-z, ]+\)|\w+) ?= ?([(\[{\\].*[)\]}])", text):
        text = named[1]
    # Inside brackets, 6,235 is two items.
    opening, items = _items(text, grouped=", " in text or (ungroup(key) != key and not _BRACKETS.match(key)))
    return opening, [formula(item) if as_quantity(item) else item for item in items]


def _signs_are_true(claim: str) -> bool:
    """Whether numbers that are listed with < or > between them do rise or fall."""
    for sign, falling in ((" < ", False), (" > ", True)):
        values = [number.value for part in claim.split(sign) if (number := as_quantity(part))]
        if values != sorted(values, reverse=falling):
            return False
    return True


def _items(text: str, grouped: bool | None = None) -> tuple[str, list[str]]:
    """The opening bracket, if one encloses the text, and the items. A ± makes two."""
    text = ungroup(text) if grouped or (grouped is None and ", " in text) else text
    outer = _BRACKETS.match(text)
    inside = _split(outer["inside"]) if outer and outer["open"] + outer["close"] not in ("(]", "[)") else None
    items = inside or _split(text) or [text]
    signs = [
        re.sub(r"\A\+ *", "", item.replace("\\pm", sign))
        for item in items
        for sign in ("+-" if "\\pm" in item else "+")
    ]
    return outer["open"] if outer and inside else "", [re.sub(r"\A- +", "-", item).strip("'\"") for item in signs]


def _split(text: str) -> list[str] | None:
    """The parts between separators that are outside all brackets. None if a bracket closes that was not opened."""
    items, depth, start = [], 0, 0
    for mark in _BRACKET_OR_SEPARATOR.finditer(text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0:
            return None
        if mark["gap"] and not depth:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [item.strip() for item in [*items, text[start:]] if item.strip()]


def _are_values(items: list[str]) -> bool:
    """Two words around a comma or an "and" are more often one name: Paris, France."""
    is_short = all(_is_mathematics(item) or len(item.split()) < 4 for item in items)
    return is_short and (len(items) > 2 or (len(items) == 2 and all(_is_mathematics(i) or i.islower() for i in items)))


def _is_mathematics(item: str) -> bool:
    return bool(as_quantity(item) or expression.fits(item, "") or "=" in item)


def _is_spaced(key: str, question: str) -> bool:
    """Whether the key is numbers, or words that the question gives to be sorted, with only spaces between them."""
    items = key.split()
    is_sorted = _IN_ORDER.search(question) and set(words(key)) <= set(words(question))
    return (
        len(items) > 1
        and "," not in key
        and (all(map(as_quantity, items)) or bool(is_sorted and key.replace(" ", "").isalpha()))
    )
