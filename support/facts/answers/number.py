"""A number, with or without a unit. Any way of writing it will do, unless the way is what the question asks for."""

import functools
import re
from fractions import Fraction

from support.facts.answers import direction, lists, units
from support.facts.answers.formulas import formula, is_handed_back
from support.facts.notation import NUMBER, numbers_in, spell_in_digits, tidy, ungroup
from support.facts.patterns import regex
from support.facts.quantities import RESTATED, Quantity, as_quantity, quantities_in, stated_quantities
from support.facts.terms import STOP_WORDS, stem_of, terms_of
from support.facts.wording import DENIAL, DOUBT, HEDGE, sentences

ROUNDED_PLACES = 6
"""A decimal with this many places, and as many figures, stands for any value that rounds to it."""

_IN_A_BASE = regex(
    r"\A(?P<sign>-?)(?:0(?P<prefix>[xbo]))?(?P<digits>[\da-f]+(?:\.[\da-f]+)?)"
    r"(?: ?(?:_\{? ?|\(?(?:in )?base )(?P<base>\d+)[})]?)?\Z",
    re.I,
    finds=["«-0x7c»", "«52_{8}»", "«52 (base 8)»"],
)
_POWER_OR_ROOT = regex(
    rf"\A(?P<sign>-?)(?:(?P<base>{NUMBER})\^\{{(?P<power>-?\d{{1,3}})\}}|\\sqrt\{{(?P<square>{NUMBER})\}})\Z",
    finds=["«3^{2}»", r"«\sqrt{49}»"],
    skips=["1 + 3^{2}"],
)
_UNKNOWNS = regex(
    r"(?:\d[a-z]|\b[a-z] ?[-+*/^] ?\w+|[-+] ?[a-z])\b[-+*/^\d() ]*$",
    finds=["«2x + 9»", "«x + y»"],
    skips=["x", "6 x 7", "f(2)", "2 + 3"],
)
_ASKS_FOR_A_FORM = regex(
    r"\b(?:convert|as an? (?:\w+ )?(?:decimal|fraction|percent\w*|mixed)|scientific|standard form)",
    re.I,
    finds=["Write 3/8 «as a decimal»"],
)
_ASKS_FOR_DIGITS = regex(r"\b(?:bits?|binary|code|pin|string)\b", re.I, finds=["as four «bits»"])
_ASKS_TO_REDUCE = regex(r"\b(?:lowest terms|simplest|simplif|reduce[d ])", re.I, finds=["in «lowest terms»"])
_WRITES_DECIMAL_COMMAS = regex(
    r"[à-öø-ÿа-я¿]|\d,\d\d?(?![\d,])|\b(?:wie|viele?|und|ist|combien|est|cuanto|quant[oi]s?|hoeveel|berapa)\b",
    re.I,
    finds=["«Wie» «viel» sind «2,5»?"],
    skips=["How much is 2,500?"],
)
_THREE_PLACES = regex(r"(?<![\d.,])([1-9]\d{0,2})([.,])(\d{3})(?![.,]?\d)", finds=["«1.200»"], skips=["0.200"])


def fits(key: str, question: str) -> bool:
    if re.fullmatch(r"-?\d+,\d+", ungroup(key)) and lists.may_ask_for_several(question):
        return False
    return bool(as_quantity(key) or _key_base(key, question))


def read(claim: str, key: str, question: str) -> bool | None:
    if base := _key_base(key, question):
        return _read_in_a_base(claim, key, base)
    wanted = as_quantity(key)
    assert wanted
    verdict = _read_decimal(claim, wanted, question)
    if not verdict and _THREE_PLACES.search(claim) and _WRITES_DECIMAL_COMMAS.search(question):
        swapped = _THREE_PLACES.sub(lambda found: found[1] + ("." if found[2] == "," else "") + found[3], claim)
        return _read_decimal(swapped, wanted, question) or verdict
    return None if verdict is False and _may_be_meant(claim, wanted, question) else verdict


def _may_be_meant(claim: str, wanted: Quantity, question: str) -> bool:
    """Whether the claim ends by giving the key in other units, or in a clause that restates another number."""
    last = next((each for each in reversed(sentences(spell_in_digits(claim))) if re.search(r"\d", each)), "")
    if (
        DOUBT.search(last)
        or DENIAL.search(last)
        or re.search(r"\b(?:than|least|most|under|over \d|between)\b", last, re.I)
    ):
        return False
    offered = last.split(" or ")
    converted = [part for part in offered if units.is_in_other_units(part, wanted)]
    if converted and all(part in converted or _read_decimal(part, wanted, question) for part in offered):
        return True
    if len(offered) == 2 and offered[0].endswith(",") and wanted.percent and "%" not in offered[0]:
        return "%" in offered[1] and bool(_read_decimal(offered[1], wanted, question))  # "Up by 10, or 20%".
    restated = [] if HEDGE.search(last) else RESTATED.split(last)[1:][-1:]
    return any(_compare(each, wanted, question) for part in restated for each in stated_quantities(part, question))


def _read_decimal(claim: str, wanted: Quantity, question: str) -> bool | None:
    stated = stated_quantities(claim, question)
    if not stated:
        # A number may be spelt in a language that is not read here.
        is_foreign = not claim.isascii() or _WRITES_DECIMAL_COMMAS.search(question)
        if is_foreign and claim.strip(" .。").isalpha() and claim != "π":
            return None
        return _is_power_or_root(claim, wanted, question)
    if HEDGE.search(claim) and _is_offered_in_two_units(sentences(claim)[-1], wanted):
        return False
    verdicts = [_compare(each, wanted, question) for each in stated]
    return verdicts[0] if len(set(verdicts)) == 1 else None


def _is_offered_in_two_units(sentence: str, wanted: Quantity) -> bool:
    named = {units.unit_of(each) for each in quantities_in(sentence) if each.value == wanted.value} - {None}
    return len(named) > 1 and bool(HEDGE.search(sentence))


def _compare(given: Quantity, wanted: Quantity, question: str) -> bool | None:
    if not (same := _same_value(given, wanted)):
        # "It fell by 15%" may be meant for -15%.
        return None if given.value == -wanted.value > 0 and direction.is_fall(given) else same
    # "2x + 9 = 0" ends in 0 and does not say that the answer is 0, unless the question asks for 2x + 9.
    if (unknowns := _UNKNOWNS.search(given.equated[-60:].rstrip())) and not is_handed_back(unknowns[0], question):
        return None
    checks = [check(given, wanted, question) for check in (_same_unit, direction.agrees, _is_worked_out)]
    return False if False in checks else None if None in checks else True


def _same_value(given: Quantity, wanted: Quantity) -> bool | None:
    """Equal with or without a percent sign, or one is the other rounded to many places."""
    values = {given.value}
    if given.percent != wanted.percent:
        values.add(given.value * 100 if wanted.percent else given.value / 100)
    if wanted.value in values:
        return True
    gap, places, given_places = abs(given.value - wanted.value), _places(wanted), _places(given)
    if places > 12 and gap * 10**14 < abs(wanted.value) and given_places < places:
        return True  # The key is a float: 0.30000000000000004.
    coarse = min(wanted, given, key=_places)
    if places == given_places or _places(coarse) < 2 or gap * 10 ** _places(coarse) >= 1:
        return False
    is_precise = _places(coarse) >= ROUNDED_PLACES and abs(coarse.value) * 10 ** _places(coarse) >= 10**5
    if coarse is given:
        return is_precise and places > 8
    return is_precise or (None if gap * 2 * 10**places <= 1 else False)


def _places(quantity: Quantity) -> int:
    """The decimal places that its value takes, which for a recurring decimal is more than anyone writes."""
    return next((places for places in range(99) if 10**places % quantity.value.denominator == 0), 99)


def _same_unit(given: Quantity, wanted: Quantity, question: str) -> bool | None:
    """A unit may be left out, but 3 minutes are not 3 hours."""
    if (one := units.unit_of(given)) and (other := units.unit_of(wanted)):
        return units.same(one, other)
    if one and units.is_not_as_asked(one, question):
        return None
    named, meant = (re.findall("[a-z]+", each.after.lower().replace(".", "")) for each in (given, wanted))
    if not named or not meant or (named[0] in STOP_WORDS and not one):
        return True
    return not {*map(stem_of, meant), *terms_of(question).stems}.isdisjoint(map(stem_of, named)) or None


def _is_worked_out(given: Quantity, wanted: Quantity, question: str) -> bool | None:
    """False for a division left undone, a code without its zeros, and the form that the question asks to be rid of."""
    if re.fullmatch(r"0\d+", wanted.written) and _ASKS_FOR_DIGITS.search(question):
        return given.written == wanted.written
    if _form(given) == _form(wanted):
        return True
    if parts := re.fullmatch(r"-?(\d+) ?/ ?(\d+)", given.written):
        top, bottom = map(int, parts.groups())
        is_division = wanted.value.denominator == 1 and {top, bottom} <= numbers_in(question)
        if is_division or (Fraction(top, bottom).denominator != bottom and _ASKS_TO_REDUCE.search(question)):
            return False
    others = {_form(each) for each in _quantities(question) if _same_value(each, wanted)} - {_form(wanted)}
    if others and _ASKS_FOR_A_FORM.search(question):
        return _form(given) not in others and "/" not in given.written
    return None if _form(given) in others and "/" in given.written else True


def _form(quantity: Quantity) -> str:
    return re.sub(r"(\.\d*?)0+\b", r"\1", quantity.written).replace(" ", "").replace(".%", "%").rstrip(".").lstrip("0")


@functools.lru_cache(256)
def _quantities(question: str) -> list[Quantity]:
    return quantities_in(tidy(question))


def _is_power_or_root(claim: str, wanted: Quantity, question: str) -> bool:
    """Whether the claim is the key as one power or root, and not one that the question asks to have worked out."""
    if not re.search(r"\^|√|sqrt", claim) or HEDGE.search(claim) or DENIAL.search(claim):
        return False
    found = _POWER_OR_ROOT.match(formula(claim).rpartition("=")[2].replace(" ", ""))
    if not found or Fraction(found["base"] or found["square"]) in numbers_in(question) | {0}:
        return False
    value = -wanted.value if found["sign"] else wanted.value
    if found["square"]:
        return value > 0 and value**2 == Fraction(found["square"])
    return value == Fraction(found["base"]) ** int(found["power"])


def _base(found: re.Match[str] | None) -> int | None:
    if not found:
        return None
    return {"x": 16, "b": 2, "o": 8}[found["prefix"].lower()] if found["prefix"] else int((found["base"] or "0")[:9])


def _key_base(key: str, question: str) -> int | None:
    """The base that the key names, or 16 if it has digits past 9 and the question speaks of hexadecimal."""
    found = _IN_A_BASE.match(key)
    is_hex = found and re.search("[a-fA-F]", key) and re.search(r"\bhex(?:adecimal)?\b|base.16", question, re.I)
    return _base(found) or (16 if is_hex else None)


def _read_in_a_base(claim: str, key: str, base: int) -> bool:
    """The same digits, in the key's base or with none named."""
    text = formula(claim) if "base" not in claim else claim.strip(" .")
    wanted, given = _IN_A_BASE.match(key), _IN_A_BASE.match(text.rpartition("=")[2].strip())
    if not wanted or not given or _base(given) not in (0, base) or HEDGE.search(claim) or DENIAL.search(claim):
        return False
    return len({each["sign"] + each["digits"].lower().lstrip("0") for each in (wanted, given)}) == 1
