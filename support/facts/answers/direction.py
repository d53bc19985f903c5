"""Which way a change goes. A fall of 15% is no answer to how much a price rose."""

import re

from support.facts.patterns import regex
from support.facts.quantities import Quantity
from support.facts.wording import sentences

_UP = r"ris(?:e[sn]?|ing)|rose|increas\w+|gr[eo]w(?:s|n|th)?|gain(?:s|ed)?|profit|climb(?:s|ed)?|up|markup"
_DOWN = (
    r"fall(?:s|en)?|fell|decreas\w+|drop(?:s|ped)?|declin\w+|shr[aiu]nks?|los(?:es?|s|t)|reduc(?:ed|tion)|down|discount"
)
_CHANGE = rf"(?:(?P<up>{_UP})|(?P<down>{_DOWN}))"
_ANYWHERE = regex(rf"\b{_CHANGE}\b", re.I, finds=["It «rose», then «fell»"], skips=["upper"])
_BEFORE = regex(
    rf"\b{_CHANGE}(?: (?:in \w+|by|of|is|was|about|exactly)){{0,3}}:? $",
    re.I,
    finds=["It «fell by »", "a «loss of »"],
    skips=["It fell to "],
)
_AFTER = regex(
    rf"\A(?: [a-z]+)?? \(?(?:{_CHANGE}|(?P<more>more|higher|greater)|(?P<less>less|lower|fewer|cheaper))\b",
    re.I,
    finds=["« decrease»", "« dollars less»"],
)


def agrees(given: Quantity, wanted: Quantity, question: str) -> bool | None:
    """Whether the way that the given number is said to go, if any, is the key's or else the question's."""
    if not (said := _way(given)) or wanted.value <= 0:
        return True
    asking = next((each for each in reversed(sentences(question)) if each.endswith("?")), question)
    asked = {_way(wanted)} - {""} or _ways(asking)
    other = {"up": {"down"}, "down": {"up"}, "more": {"down"}, "less": {"up"}}[said]
    if _way(wanted):
        other |= {"less"} if other == {"down"} else {"more"}
    if asked and asked <= other:
        return None if said in ("more", "less") else False  # It may compare the other way round.
    # A change that is asked for without a way has a sign.
    is_signed = not asked and re.search(r"\b(?:percent\w*|net) change|% change|\bchange in|\bit change", asking, re.I)
    return None if is_signed and other == {"up"} and "down" not in _ways(question) else True


def is_fall(given: Quantity) -> bool:
    return _way(given) in ("down", "less")


def _way(quantity: Quantity) -> str:
    found = _BEFORE.search(quantity.before) or _AFTER.match(quantity.after)
    return found.lastgroup or "" if found else ""


def _ways(text: str) -> set[str]:
    return {found.lastgroup or "" for found in _ANYWHERE.finditer(text)}
