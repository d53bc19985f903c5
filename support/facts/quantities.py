"""Read the numbers in a text, and find the one that it gives as its result. Nothing here sees the key."""

import functools
import itertools
import re
from dataclasses import dataclass, field
from fractions import Fraction

from support.facts.memo import LONGEST_CHARS, memo
from support.facts.notation import (
    NUMBER,
    SCALES,
    flatten_fractions,
    numbers_in,
    recurring_as_fraction,
    spell_in_digits,
    ungroup,
)
from support.facts.patterns import regex
from support.facts.wording import HEDGE, NEGATION, sentences

_SCALES = SCALES | {"k": 10**3, "lakh": 10**5, "crore": 10**7, "千": 10**3, "万": 10**4, "亿": 10**8, "億": 10**8}
_QUANTITY = regex(
    r"(?<![a-zA-Z\d_.^/{])(?P<sign>-|minus |negative )?"
    r"(?:(?P<whole>\d{1,20}) (?:and )?(?=\d+/\d))?"
    rf"(?P<top>{NUMBER})(?: ?/ ?(?P<bottom>{NUMBER}))?"
    r"(?:(?:[eE]| ?[*x] ?10\^\{?)(?P<power>[-+]?\d{1,3})(?!\d)\}?)?"
    rf"(?P<scale>k\b|[千万亿億]|(?: (?:{'|'.join(_SCALES)})\b){{1,2}})?"
    r"(?P<percent> ?%)?",
    finds=["«-2 1/2» cups", "«5 x 10^{6}»", "«3 million»", "«12.5%»", "有«36»本"],
    skips=["x^2", "H2O"],
)
_NO_UNIT = "pi|sqrt|sin|cos|tan|log|ln|factorial|or|and|is|are|not|maybe|perhaps|plus|minus|wrong|incorrect"
_UNIT = (
    rf"(?![a-zA-Z /]{{0,40}}\b(?:{_NO_UNIT})\b|squared|cubed)"
    r"(?:[^\W\d_]{2}|[mglLshK]\b)(?:[^\W\d_]|[ /]){0,40}(?:\^\{?\d\}?)?"
)
_ONLY_A_UNIT = regex(
    rf"\A(?: +{_UNIT}| *\({_UNIT}\)|[cmk]m|[km]g|ml|st|nd|rd|th|[\u3040-\u9fff]{{1,2}})? *\.?\Z",
    finds=["« cm^2.»", "« (ducks)»"],
    skips=[" pi", " + 2", " (x)"],
)
_REWRITES = [
    (regex(rf"\(\((-?{NUMBER})\)/\(({NUMBER})\)\)", finds=["«((2)/(3))»"]), r"\1/\2"),
    (regex(rf"(-?)\(\(({NUMBER})\)/\(-({NUMBER})\)\)", finds=["«((2)/(-3))»"]), r"\1-\2/\3"),
    (regex(r"\A- +(?=\d+/\d+\Z)", finds=["«- »2/3"]), "-"),
    (regex(r"(?<=\d) and a half\b", finds=["2« and a half»"]), " 1/2"),
    (regex(r"\b(?:RM|Rs\.?|Rp|R|USD|EUR|GBP|INR|CHF|US|kr)(?=\d)", finds=["«RM»60"], skips=["CO2"]), ""),
    (regex(r"  +", finds=["4«  »and 9"]), " "),
]
_OTHER_GROUPING = regex(
    r"(?<![\d.,])(?:\d{1,3}(?:[ ']\d{3})+(?![\d/])|\d{1,2}(?:,\d\d)+,\d{3}(?!,?\d)"
    r"|\d{1,3}(?:\.\d{3})+(?=,\d)|\d{1,3}(?:\.\d{3}){2,}(?!\.?\d))",
    finds=["«1 200 000»", "«1,20,000»", "«1.200»,5", "«1.200.000»"],
    skips=["1 100/3", "1.200"],
)
_DECIMAL_COMMA = regex(
    r"(?<![\d,.(\[{])(\d+),(\d\d?|\d{4,}|(?<=\b0,)\d{3})(?![,.]?\d)", finds=["«7,5»"], skips=["1,2,3"]
)

# Finding the clause that holds the result.
_WORDED_BRACKET, _EQUATION_BRACKET = r"\([^()=]*[a-z]{2}[^()]*\)", r"\([^()]*=[^()]*\)"
_REMARK = regex(
    rf"(?<=[\w%]) {_WORDED_BRACKET}|(?<=[\w%]) {_EQUATION_BRACKET}", finds=["42« (6 rows of 7)»"], skips=["2 (3 + 4)"]
)
_SUBORDINATE = regex(
    r"(?<=[\w%]),? (?:because|since|which|including|excluding|by \w+ing)\b|, (?:with|of which|counting)\b",
    finds=["18« by selling» 9", "66«, including» 6"],
)
_LEADS_TO = regex(
    r"\b(?:so|therefore|thus|hence|leaving|making|totall?ing|for a total of)\b", finds=["3 boxes, «so» 30 plums"]
)
_COMES_TO = regex(
    r",? which (?:(?P<simplifies>(?:simplifies|reduces) to)|is(?: equal to)?|equals|leaves|gives(?: us)?|makes"
    r"|comes to) (?=-?\.?\d[\d./ ]*\D*\Z)",
    finds=["9 - 2«, which leaves »7."],
    skips=["66, which is 6 more than 60"],
)
RESTATED = regex(
    r",? (?:which (?:is|was|means|leaves|gives|makes|equals|represents|(?:comes|amounts|corresponds) to)|that is|i\.e\."
    r"|meaning|giving|gives|yields|leaves|(?:to|we) get|(?<=, )an? \w+ of),? ",
    finds=["up by 12«, which is »15%"],
)
_ASKS_FOR_PERCENT = regex(
    r"\b(?:what|which|how many|find the) percent|\bwhat is the percent", re.I, finds=["«What percent»?"]
)
_BELOW_ZERO = regex(
    rf"(?<![-\d./])({NUMBER})((?: *degrees? *(?:[CF]|Celsius|Fahrenheit)?)?) below (?:zero|0)\b",
    finds=["«7 degrees below zero»"],
    skips=["7 degrees below 0C"],
)
_EQUALS = regex(r"(?<![<>!])[=≈]", finds=["x «=» 2"], skips=["x <= 2"])

# The words around a number, which say whether it is the result.
_COMPARISON = r"\b(?:(?:less|more|fewer|greater) than|at (?:least|most)|up to|between)"
_BOUND = regex(
    rf"(?:{_COMPARISON}|^(?:[Oo]ver|[Uu]nder|[Nn]o)|[<>≤≥]=?|≠|!=|\\[lgn]eq?) ?$",
    finds=["It is «at least »", "«Over »"],
    skips=["left over "],
)
_OPEN_RANGE = regex(r"\bor (?:more|less|fewer|so)\b|\d以[上下]", finds=["42 «or more»"])
_IT_IS = regex(r"\A(?:It|That)(?: is|'s) ", finds=["«It is »4"])
_OTHER_EQUATION = regex(r"\bor\b[^=]*=", finds=["x = 1 «or x =» 2"])
_PREPOSITION = "after|before|in|for|from|per|at|on|over|during|within|among|by"
_DETERMINER, _COUNTER = "each|every|all|the|her|his|their", "grade|step|day|week"
_OF_BUT_NO_TOTAL = "(?<!total )(?<!sum )(?<!profit )(?<!average )of"
_BACKGROUND = regex(
    rf"\b(?:{_PREPOSITION}|{_DETERMINER}|{_COUNTER}|{_OF_BUT_NO_TOTAL}) $",
    re.I,
    finds=["«After »", "a box «of »"],
    skips=["a total of "],
)
_OPERATOR_AFTER = r" ?(?:[-+*/^:] ?[-\d({\\]|[-+*/] ?[a-z]\b(?<!/[hs])|[+*^!√π\\(_|]|- )"
_FORMULA_AFTER = regex(
    rf"\A(?:{_OPERATOR_AFTER}|[a-fijn-z]\b|[ABDEGHKM]\b|x[\da-f]| ?(?:pi|sqrt|squared|cubed|factorial)\b|\)[(^*/])",
    finds=["« + 2»", "«x»", "«i»", "« squared»"],
    skips=["m", " apples"],
)
_FORMULA_BEFORE = regex(
    r"(?:[\w)}] ?[+*/^]|[\d)}] ?-|\b[a-z] ?-|\d:|√|±|\||\\[a-z]+|\b(?:sqrt|log|ln|sin|cos|tan|root of|half of|twice)"
    r"|[a-zA-Z](?=\())[ ({]*$",
    finds=["4«0 + »", "«sqrt(»", "«f(»"],
    skips=["Total: "],
)
_DENIED_BEFORE = regex(rf"{NEGATION}(?: [a-z]+){{0,2}} ?$", re.I, finds=["It is «not equal to »"], skips=["not 4 but "])
_DENIED_AFTER = regex(
    r"\A (?:(?:is|are|would be) (?:wrong|incorrect|false)|(?:isn't|is not) (?:the answer|correct|right|it))\b"
    r"|\Aでは[なあ]",
    finds=["« is wrong»"],
)
_LIST_GAP = regex(
    r"\A ?(?:(?:[a-z]+ ?)?(?:[,;/&、?~]|[)\]],? ?[(\[]|,? ?\b(?:and|und|et)|\bto|-) ?)?\Z",
    finds=["« apples, »", "« »"],
    skips=[" pens cost her ", " in "],
)


@dataclass(frozen=True)
class Quantity:
    value: Fraction
    percent: bool
    written: str = field(compare=False)
    after: str = field(compare=False)
    """What follows it, which opens with its unit if it has one."""
    equated: str = field(default="", compare=False)
    """What it is said to equal: the left side of its equation."""
    before: str = field(default="", compare=False)


@memo
def as_quantity(text: str) -> Quantity | None:
    """The value of a text that is one number and at most a unit."""
    if len(text) > LONGEST_CHARS:
        return None
    found = _QUANTITY.match(text := _plain_numbers(text).strip())
    return _quantity(found) if found and _ONLY_A_UNIT.match(text[found.end() :]) else None


def quantities_in(text: str) -> list[Quantity]:
    return [each for found in _QUANTITY.finditer(_plain_numbers(text)) if (each := _quantity(found))]


@functools.lru_cache(64)  # A completion's answer is read once for its work, and again against the key.
def stated_quantities(claim: str, question: str = "") -> list[Quantity]:
    """The numbers that a claim may give as its result: one, or several if its wording does not tell them apart.

    There are none in a list of guesses, a bound, a formula or an unfinished calculation.
    """
    if (lone := as_quantity(claim)) and not lone.after:
        return [lone]
    text = _plain_numbers(claim)
    text = _BELOW_ZERO.sub(r"-\1\2", text if re.search(r"\d", text) else spell_in_digits(text))
    said = [each for each in sentences(text) if re.search(r"\d", each)]
    if not said or _offers_several(said):
        return []
    *working, result = _EQUALS.split(_main_clause(said[-1], question))
    mentions = [
        found
        for found in _QUANTITY.finditer(result)
        if not _DENIED_BEFORE.search(_before(found)) and not _DENIED_AFTER.match(result[found.end() :][:30])
    ]
    if not mentions or any(_are_listed(*pair) for pair in itertools.pairwise(mentions)):
        return []
    chosen = mentions[:1] if working else _most_prominent(mentions, question)
    if any(_BOUND.search(_before(each)) or _is_in_formula(each) for each in chosen):
        return []
    return list(dict.fromkeys(filter(None, (_quantity(each, "".join(working[-1:])) for each in chosen))))


def _plain_numbers(text: str) -> str:
    if text.isdecimal():
        return text
    text = recurring_as_fraction(flatten_fractions(ungroup(text)))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    text = _OTHER_GROUPING.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _DECIMAL_COMMA.sub(r"\1.\2", text)


def _quantity(found: re.Match[str], equated: str = "") -> Quantity | None:
    bottom = Fraction(found["bottom"] or 1)
    if not bottom:
        return None
    value = (int(found["whole"] or 0) + Fraction(found["top"]) / bottom) * Fraction(10) ** int(found["power"] or 0)
    for word in (found["scale"] or "").split():
        value *= _SCALES[word]
    after = found.string[found.end() : found.end() + 40]
    return Quantity(
        -value if found["sign"] else value, bool(found["percent"]), found[0], after, equated, _before(found)
    )


def _before(found: re.Match[str]) -> str:
    return found.string[max(found.start() - 40, 0) : found.start()]


def _is_in_formula(found: re.Match[str]) -> bool:
    return bool(_FORMULA_BEFORE.search(_before(found)) or _FORMULA_AFTER.match(found.string[found.end() :][:20]))


def _offers_several(said: list[str]) -> bool:
    """Whether the last sentence gives alternatives, or is one more guess after the sentence before it."""
    last = said[-1]
    if len(said) > 1 and (HEDGE.search(last) or _differ([as_quantity(_IT_IS.sub("", each)) for each in said[-2:]])):
        return True
    if ", " in last and _differ([as_quantity(spell_in_digits(each)) for each in last.partition(", ")[::2]]):
        return True
    if not HEDGE.search(last) and "以" not in last:
        return False
    values = {
        each.value / (100 if each.percent else 1) for each in quantities_in(spell_in_digits(last.rpartition("=")[2]))
    }
    return bool(_OPEN_RANGE.search(last) or _OTHER_EQUATION.search(last) or len(values) > 1)


def _differ(pair: list[Quantity | None]) -> bool:
    return None not in pair and pair[0] != pair[1]


def _main_clause(sentence: str, question: str) -> str:
    """The sentence without what leads up to its result or explains it."""
    sentence = _REMARK.sub("", sentence)
    if (step := _COMES_TO.search(sentence)) and (
        step["simplifies"] or _is_only_a_calculation(sentence[: step.start()])
    ):
        sentence = f"{sentence[: step.start()]} = {sentence[step.end() :]}"
    first, *restated = RESTATED.split(sentence)
    if restated and "%" in restated[-1] and _ASKS_FOR_PERCENT.search(question) and _is_only_an_amount(first):
        sentence = restated[-1]
    last = _LEADS_TO.split(sentence)[-1]
    sentence = last if re.search(r"\d", last) and "=" not in sentence[: -len(last)] else sentence
    main = _SUBORDINATE.split(sentence)[0]
    is_working = "=" in sentence[len(main) :] or _is_only_a_calculation(main)
    return main if re.search(r"\d", main) and not is_working else sentence


def _is_only_a_calculation(clause: str) -> bool:
    return "=" not in clause and bool(re.search(r"\d ?[-+*] ?\d[\d./]*$", clause))


def _is_only_an_amount(clause: str) -> bool:
    """Whether it gives a change, as "It rose by 12" does, which cannot be meant as a percentage."""
    return "%" not in clause and bool(
        re.search(r"\b(?:by|up|down|(?:increase|decrease|difference) (?:is|of)) \d", clause)
    )


def _are_listed(first: re.Match[str], second: re.Match[str]) -> bool:
    gap = first.string[first.end() : second.start()]
    in_background = re.search("[a-z]", gap) and _BACKGROUND.search(_before(first))
    return bool(_LIST_GAP.match(gap)) and not in_background and _quantity(first) != _quantity(second)


def _most_prominent(mentions: list[re.Match[str]], question: str) -> list[re.Match[str]]:
    """Those that are new to the question, and then those that do not set the scene, as "after 3 days" does."""
    given = numbers_in(question) if len(mentions) > 1 else frozenset()

    def prominence(found: re.Match[str]) -> tuple[bool, bool, bool]:
        before = _before(found)
        background = _BACKGROUND.search(before) or re.match("-[a-z]", found.string[found.end() :][:2])
        closes = before.endswith((" is ", ": ")) and found is mentions[-1]
        return closes, Fraction(found["top"]) not in given, not background

    best = max(map(prominence, mentions))
    chosen = [found for found in mentions if prominence(found) == best]
    # Among the question's own numbers, a sentence comes to its result last.
    return chosen if best[1] else chosen[-1:]
