"""What a number measures: its unit, or the currency whose sign stands beside it."""

import itertools
import re
from fractions import Fraction
from typing import NamedTuple

from support.facts.notation import tidy
from support.facts.patterns import regex
from support.facts.quantities import Quantity, quantities_in

# For each kind of thing, its units: a size, and then the names.
_TABLE = {
    "time": "1 second sec s, 60 minute min, 3600 hour hr h, 86400 day, 604800 week",
    "calendar": "1 month, 12 year yr",
    "length": """1 mm millimeter millimetre, 10 cm centimeter centimetre, 1000 m meter metre,
        1000000 km kilometer kilometre, 25.4 inch inche, 304.8 foot feet ft, 914.4 yard yd, 1609344 mile mi""",
    "mass": """0.001 mg milligram, 1 g gram, 1000 kg kilogram kilo, 1000000 tonne,
        453.59237 pound lb gbp, 28.349523125 ounce oz""",
    "volume": "1 ml milliliter millilitre, 1000 l liter litre, 3785.411784 gallon",
    "money": """1 cent, 1 penny pence, 100 dollar usd, 100 euro eur, 100 yen yuan jpy cny, 100 rupee inr,
        100 peso, 100 franc, 100 ruble rouble, 100 lira""",
    "": "1 am, 1 pm, 1 bc bce, 1 ad ce, 1 celsius centigrade, 1 fahrenheit, 1 kelvin, 1 radian rad, 1 degree deg",
}
_ROWS = [(kind, *row.split()) for kind, rows in _TABLE.items() for row in rows.split(",")]
_NAMES = {name: row[2] for row in _ROWS for name in row[2:]}
_SIZES = {row[2]: (row[0], Fraction(row[1])) for row in _ROWS}
_SCALES = {"c": "celsius", "f": "fahrenheit", "k": "kelvin"}
_SHORT = {"mph": "mile/hour", "kph": "km/hour", "kmh": "km/hour"}
_SIGNS = {"$": "dollar", "€": "euro", "£": "pound", "¥": "yen", "₹": "rupee", "¢": "cent"}
_UNIT = regex(
    r"\A[ (-]*(?:degrees? *(?P<scale>[cfk](?=\b|elsius|entigrade|ahrenheit|elvin))|(?P<bare>[cfk])\b"
    r"|(?:(?P<shape>square|sq|cubic) +)?(?P<name>[a-z]+)(?: *\^\{?(?P<power>[23])\}?| (?P<raised>squared|cubed))?"
    r"(?: *(?:/|per |an? (?=hour|minute|second)) *(?P<per>[a-z]+))?)",
    finds=["« degrees c»", "« square feet»", "« km/h» north"],
)
_ASKED = regex(r"\b(?:how many|in) ([a-z]+)\b(?=[^.?]*\?)", re.I, finds=["«How many hours» is it?"], skips=["in May."])
_MATHEMATICS = regex(r"(?<!\\)\$((?:\\\$|[^$])*)(?<!\\)\$(?! ?\d)", finds=["«$30$» pens"], skips=["$3 and $4"])
_AMOUNT = r"\d(?:[\d,.]{0,40}\d)?(?:k\b| (?:thousand|million|billion))?"
_PRICE = regex(
    rf"(?P<before>[$€£¥₹]|\b(?:USD|EUR|GBP|INR|JPY))[ *{{}}]{{0,3}}-?(?P<amount>\.?{_AMOUNT})"
    rf"|(?<![\d.,])(?P<first>{_AMOUNT}) ?(?P<after>[$€£¥₹¢])(?! ?\d)",
    finds=["«$7.25» or «7,25 €»"],
    skips=["7.25"],
)


class Unit(NamedTuple):
    name: str
    power: int = 1
    per: str = ""


def unit_of(quantity: Quantity) -> Unit | None:
    """Its unit, if it has one that is known."""
    if quantity.percent:
        return Unit("%")
    after = re.sub("|".join(_SHORT), lambda short: _SHORT[short[0]], quantity.after.lower().replace(".", ""))
    if not (found := _UNIT.match(after)):
        return None
    if scale := found["scale"] or found["bare"]:
        return Unit(_SCALES[scale])
    shape = found["shape"] or found["raised"] or ""
    power = int(found["power"] or (3 if shape.startswith("c") else 2 if shape else 1))
    return Unit(name, power, _name(found["per"] or "")) if (name := _name(found["name"])) else None


def same(given: Unit, wanted: Unit) -> bool | None:
    """Whether two units are one. "Degrees" may be of any scale, and a price need not say that it is by the hour."""
    names = {given.name, wanted.name}
    if "degree" in names and names <= {"degree", *_SCALES.values()}:
        return True
    if len(names) > 1 or given.power != wanted.power:
        return False
    if given.per and wanted.per:
        return given.per == wanted.per
    return given.per == wanted.per or given.name in _SIGNS.values() or None


def is_not_as_asked(given: Unit, question: str) -> bool:
    """Whether the question asks for another unit of the same kind, as "how many hours" does."""
    asked = {name for word in _ASKED.findall(question) if (name := _name(word.lower())) and _SIZES[name][0]}
    return given.name not in {*asked, "%"} and any(_SIZES[name][0] == _SIZES[given.name][0] for name in asked)


def same_currency(answer: str, key: str, value: Fraction) -> bool | None:
    """Whether a currency sign on the value, in either text, fits the other's unit. Both still have their markup."""
    (signed, named), (key_signed, key_named) = _beside(answer, value), _beside(key, value)
    given, wanted = signed | named, key_signed or key_named
    if not (signed or key_signed) or not given or not wanted or given <= wanted:
        return True
    # An answer may mention the same number of other things: "5 hours cost $5".
    return False if given.isdisjoint(wanted) else None if signed - wanted else True


def is_in_other_units(text: str, wanted: Quantity) -> bool:
    """Whether the text's quantities are each the wanted one, converted, or its parts: 2 hours and 15 minutes."""
    said = [(each.value, unit) for each in quantities_in(text) if (unit := unit_of(each))]
    if not said or any(unit != Unit(unit.name) or unit.name == "%" for _, unit in said):
        return False
    kinds, sizes = zip(*(_SIZES[unit.name] for _, unit in said), strict=True)
    if meant := unit_of(wanted):
        targets = [_SIZES[meant.name]] if meant == Unit(meant.name) and meant.name != "%" else []
    else:
        targets = [_SIZES[unit.name] for _, unit in said] if len(set(sizes)) > 1 else []
    amounts = [value * size for (value, _), size in zip(said, sizes, strict=True)]
    totals = {amounts[0]} if len(set(amounts)) == 1 else set()
    if all(larger > smaller for larger, smaller in itertools.pairwise(sizes)):
        totals.add(sum(amounts))
    return any(kind and {kind} == set(kinds) and {size} != set(sizes) and wanted.value * size in totals
               for kind, size in targets)  # fmt: skip


def _name(word: str) -> str:
    return _NAMES.get(word) or _NAMES.get(word.removesuffix("s") if len(word) > 2 else word, "")


def _beside(text: str, value: Fraction) -> tuple[set[str], set[str]]:
    """The currencies whose signs stand beside the value, and the units that are named after it."""
    signed = {
        _SIGNS.get(sign := found["before"] or found["after"]) or _name(sign.lower())
        for found in _PRICE.finditer(_MATHEMATICS.sub(r"\1", text).replace("{,}", ",").replace("\\$", "$"))
        if any(each.value == abs(value) for each in quantities_in(found["amount"] or found["first"]))
    }
    return signed, {unit.name for each in quantities_in(tidy(text)) if each.value == value and (unit := unit_of(each))}
