"""An equation, an inequality or an interval. A range of one unknown is the same in either notation."""

import re
from typing import NamedTuple

from support.facts import symbolic
from support.facts.answers import expression
from support.facts.answers.formulas import formula, latex, skeleton
from support.facts.answers.lists import all_of, same_item
from support.facts.patterns import regex
from support.facts.wording import DENIAL, DOUBT, sentences

_INFINITY = "\\infty"
_SIGN = regex("([=<>≤≥≠])", finds=["x «≤» 2"])
_FLIPPED = str.maketrans("<>≤≥", "><≥≤")
_IN_WORDS = {
    "greater than or equal to": "≥",
    "less than or equal to": "≤",
    "not equal to": "≠",
    "greater than": ">",
    "less than": "<",
    "at least": "≥",
    "at most": "≤",
}
_SPOKEN_SIGN = regex(rf"(?:is |must be )?({'|'.join(_IN_WORDS)})", finds=["x «is less than» 2"])
_UNKNOWN = regex(
    r"\A(?:[a-zA-Z](?:_\{?\w\}?|\([a-z]\))?|\\(?:theta|alpha|beta|lambda))\Z", finds=["«x»", "«f(x)»"], skips=["2x"]
)
_INTERVAL = regex(
    r"\A(?:(?P<unknown>[a-zA-Z]) *\\in *)?(?P<open>[(\[])(?P<low>[^,]+),(?P<high>[^,]+)(?P<close>[)\]])\Z",
    finds=[r"«x \in [2, 7)»"],
)
_ASKS_FOR = regex(
    r"\b(?:(?P<interval>intervals?|inequalit(?:y|ies)|domain|range|solution set|for (?:which|what) (?:values|[a-z]\b))"
    r"|points?|pairs?|coordinates|vertex|vector|cent(?:er|re)|tuple|list|array)\b|(?P<sign>\A(?=[^.?]*\bsolve\b[^=.?]*[<>≤≥]))",
    re.I,
    finds=["Give an «interval»", "Which «point»?"],
)
_PROSE_BEFORE = regex(r"\A.*\b(?:when|for|on|in|if|interval|[Ss]o|is) +(?!\\in|the )", finds=["«negative when »2 < x"])
_UNION = regex(r"\\cup|,? or ", finds=["x < 1« or »x > 2"])


class _Range(NamedTuple):
    unknown: str
    low: str
    high: str
    closed: tuple[bool, bool]


def fits(key: str, question: str) -> bool:
    text = latex(key)
    if _SIGN.search(text):
        # "x = 1, y = 2" is a list, and a lone "<" is text.
        return all(side.strip() for side in _SIGN.split(text)) and (
            text.count("=") < 2 or not re.search(",| or | and ", text)
        )
    if not _ranges(text):
        return False
    return (
        bool(re.search(r"\\in|\\cup", text)) or text[0] + text[-1] in ("(]", "[)") or _asks_for(question) == "interval"
    )


def _asks_for(question: str) -> str:
    """What the question's last word on it makes of a key such as (2, 7): "interval", "pair", or "" if it has none."""
    found = list(_ASKS_FOR.finditer(latex(question)))
    return "" if not found else "interval" if found[-1].lastgroup else "pair"


def is_given_as_inequality(claim: str, key: str, question: str) -> bool:
    """Whether the claim takes a key such as (2, 7) for an interval, where it could be a point."""
    return bool(_INTERVAL.match(key) and re.search(r"[<>≤≥]|\\in\b", latex(claim))) and not _asks_for(question)


def read(claim: str, key: str, question: str) -> bool | None:
    claim = _SPOKEN_SIGN.sub(lambda found: _IN_WORDS[found[1]], claim)
    last = sentences(claim)[-1]
    is_one_of_two = len(said := sentences(claim)) > 1 and not re.search("[a-z]{2}", said[-2] + last) and "=" not in last
    if DENIAL.search(last) or DOUBT.search(last) or is_one_of_two:
        return False
    given, wanted = formula(claim), formula(key)
    if skeleton(given) == skeleton(wanted):
        return True
    if ranges := _ranges(wanted):
        return _same_ranges(found, ranges) if (found := _ranges(given)) else _in_prose(last, ranges)
    if re.search(",| or | and ", given) and not re.search(",| or | and ", wanted):
        return False
    sides, given_sides = _sides(wanted), _sides(given)
    if len(sides) != 3:
        return None if len(given_sides) == len(sides) else False
    if sides[1] == "=" and _UNKNOWN.match(sides[0]):
        if len(given_sides) == 1 or (given_sides[0] == sides[0] and set(given_sides[1::2]) == {"="}):
            return expression.compare(given_sides[-1], sides[2], question)
        if not re.search(r"(?<![\\a-z])[a-z](?![a-z])", sides[2]):
            return False  # It gives a value, and the answer has not solved for one.
        # The same line in another form may or may not be what was asked for.
        return None if _same_relation(given_sides, sides) else False
    return _same_relation(given_sides, sides)


def _in_prose(sentence: str, wanted: list[_Range]) -> bool | None:
    """Unsure if the sentence ends in the ranges, after words that are not read, or gives their ends with "between"."""
    text = latex(sentence).rstrip(". ")
    if ends := re.search(r"\bbetween (\S+) and ([^\s,]+)", text):
        is_same = len(wanted) == 1 and all_of(map(same_item, ends.groups(), wanted[0][1:3], ("", "")))
    else:
        is_same = _same_ranges(_ranges(_PROSE_BEFORE.sub("", text)), wanted)
    return None if is_same and (len(wanted) > 1 or " or " not in text) else False


def _sides(text: str) -> list[str]:
    """The sides with the signs between them, read so that they rise: x > 4 gives 4, <, x."""
    parts = [part.strip() for part in _SIGN.split(text)]
    return [part.translate(_FLIPPED) for part in reversed(parts)] if re.search("[>≥]", text) else parts


def _same_relation(given: list[str], wanted: list[str]) -> bool | None:
    if len(given) != 3 or given[1] != wanted[1] or not all(given):
        return False
    factor: symbolic.Factor = "any" if wanted[1] in "=≠" else "positive"
    return symbolic.equivalent(f"({wanted[0]})-({wanted[2]})", f"({given[0]})-({given[2]})", factor)


def _ranges(text: str) -> list[_Range]:
    """The intervals that a text allows. There are none unless it is solved for one unknown."""
    found = [_intervals(part.strip()) for part in _UNION.split(text)]
    return [each for part in found for each in part] if all(found) else []


def _intervals(text: str) -> list[_Range]:
    if found := _INTERVAL.match(text):
        low, high = found["low"].strip(), found["high"].strip().removeprefix("+")
        return [_Range(found["unknown"] or "", low, high, (found["open"] == "[", found["close"] == "]"))]
    if len(both := text.split(" and ")) == 2:
        bounds = sorted((each for part in both for each in _intervals(part)), key=lambda each: each.high != _INFINITY)
        if (
            len(bounds) == 2
            and bounds[0].high == _INFINITY
            and bounds[1].low == f"-{_INFINITY}"
            and bounds[0].unknown == bounds[1].unknown
        ):
            return [bounds[0]._replace(high=bounds[1].high, closed=(bounds[0].closed[0], bounds[1].closed[1]))]
        return []
    match _sides(text):
        case [low, "<" | "≤" as above, unknown, "<" | "≤" as below, high] if _UNKNOWN.match(unknown):
            return [_Range(unknown, low, high, (above == "≤", below == "≤"))]
        case [unknown, "<" | "≤" as sign, high] if _UNKNOWN.match(unknown):
            return [_Range(unknown, f"-{_INFINITY}", high, (False, sign == "≤"))]
        case [low, "<" | "≤" as sign, unknown] if _UNKNOWN.match(unknown):
            return [_Range(unknown, low, _INFINITY, (sign == "≤", False))]
        case [unknown, "≠", value] if _UNKNOWN.match(unknown):
            return _intervals(f"{unknown}<{value}") + _intervals(f"{unknown}>{value}")
    return []


def _same_ranges(given: list[_Range], wanted: list[_Range]) -> bool | None:
    unknowns = {each.unknown for each in given + wanted} - {""}
    if len(given) != len(wanted) or len(unknowns) > 1:
        return False
    in_order = all_of(map(_same_range, given, wanted))
    return all_of(map(_same_range, reversed(given), wanted)) if in_order is False and len(given) > 1 else in_order


def _same_range(given: _Range, wanted: _Range) -> bool | None:
    ends = [(given.low, wanted.low), (given.high, wanted.high)]
    return given.closed == wanted.closed and all_of(
        one.replace(" ", "") == other.replace(" ", "") if _INFINITY in one + other else same_item(one, other, "")
        for one, other in ends
    )
