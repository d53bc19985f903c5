"""Read numbers however they are written: in markup or LaTeX, with separators, or as English numerals."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

UNSPACED_SCRIPTS = r"\u3040-\u30ff\u3400-\u9fff"
"""Kana and Chinese characters, for use inside [...]. Each counts as a word."""
CURRENCY = "[$¢£¥฿\u20a0-\u20c0]"
DECIMAL = r"(?:\d{1,40}(?:\.\d{1,40})?|\.\d{1,40})(?!\d)"
"""Without a sign. A longer run of digits is not read whole."""
ROUNDED_PLACES = 6
"""A decimal with this many places, and as many figures, stands for any value that rounds to it."""

_SMALL = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
).split()
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NUMERALS = {word: n for n, word in enumerate(_SMALL)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_PARTS = ["half", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth", "eleventh", "twelfth"]
_DENOMINATORS = {word: n for n, word in enumerate(_PARTS, 2)} | {"quarter": 4}
SCALES = {"hundred": 100, "thousand": 10**3, "lakh": 10**5, "million": 10**6, "crore": 10**7, "billion": 10**9}
SCALES |= {"dozen": 12, "trillion": 10**12, "k": 10**3, "千": 10**3, "万": 10**4, "亿": 10**8, "億": 10**8}

_BELOW_100 = rf"(?:(?:{'|'.join(_TENS)})[- ](?:{'|'.join(_SMALL[1:10])})|{'|'.join(_NUMERALS)})\b"
_SCALE = r"(?:hundred|thousand|million|billion)\b"
_SPELT_NUMBER = re.compile(rf"\b(?:{_BELOW_100}|a(?= {_SCALE}))(?: {_SCALE}(?:(?: and)? {_BELOW_100})?){{0,6}}", re.I)
_SPELT_FRACTION = re.compile(rf"\b(?P<top>\d{{1,2}})[- ](?P<bottom>{'|'.join(_DENOMINATORS)})s?\b")

_SIGNS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "∗": "*", "÷": "/", "⁄": "/", "’": "'"})
_MARKUP = [
    (r"\\[dt]frac", r"\\frac"),
    (r"\{,\}|,\\! ?|(?<=\d)\\,(?=\d{3})", ","),  # LaTeX's thousands separators
    (rf"\\(?:left|right|displaystyle)(?![a-z])|\\?{CURRENCY}|\bRs\.(?=\d)|(?<!\\)\\[()\[\]!]|`", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad", " "),
    (r"\^ ?(?:\{\\circ\}|\\circ)|°", " degrees "),
    (r"\\%| ?\bper ?cent\b", "%"),
    (r"\\(?:times|cdot)(?![a-z])", "*"),
    (r"\\div(?![a-z])", "/"),
    (r"<sup>([^<>]{1,20})</sup>", r"^{\1}"),
    (r"<sub>([^<>]{1,20})</sub>", r"_{\1}"),
    (r"\\approx", "≈"),
    (r"(?:(?<=[\d)])|(?<=(?<![a-zA-Z])[a-z]))\*\*(?=[\d(-])", "^"),  # 2**3, but not **bold**
    (r"\*\*|__", ""),
    (r"\\(?:text|textbf|textit|mathrm|mathbf|mbox)\s?\{([^{}]*)\}", r" \1 "),
    (r"[ \t]{2,}", " "),
]
_MARKUP_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _MARKUP]

_COMMA_GROUPS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3}){1,12}(?!,?\d)")
# 1 200 000, 1,20,000, the 1.200 of 1.200,5, and 1.200.000.
_OTHER_GROUPS = re.compile(
    r"(?<![\d.,])(?:\d{1,3}(?:[ ']\d{3}){1,12}(?![\d/])|\d{1,2}(?:,\d\d){1,12},\d{3}(?!,?\d)"
    r"|\d{1,3}(?:\.\d{3}){1,12}(?=,\d)|\d{1,3}(?:\.\d{3}){2,12}(?!\.?\d))"
)
_DECIMAL_COMMA = re.compile(r"(?<![\d,.(\[{])(\d{1,40}),(\d\d?|\d{4,40}|(?<=\b0,)\d{3})(?![,.]?\d)")
_LATEX_FRACTION = re.compile(r"(?P<whole>\d ?)?\\frac\s?(?P<top>\{[^{}]*\}|\d)\s?(?P<bottom>\{[^{}]*\}|\d)")
_RECURRING = re.compile(r"(\d{0,20})\.(\d{0,20})\\(?:overline|bar)\{(\d{1,20})\}")
_NUMBER = re.compile(
    r"(?<![\d_.^])(?<![_^]\{)(?P<sign>(?<![\w)])-(?: (?=\d+/))?|minus |negative )?"
    r"(?:(?P<whole>\d{1,20}) (?:and )?(?=\d+/\d))?"
    rf"(?P<top>{DECIMAL})(?: ?/ ?(?P<bottom>-?{DECIMAL}))?"
    r"(?:(?:[eE]| ?[*x] ?10\^\{?)(?P<power>[-+]?\d{1,3})(?!\d)\}?)?"
    rf"(?: ?(?P<scale>{'|'.join(SCALES)})(?![a-zA-Z]))?"
    r"(?P<percent> ?%)?"
)


@dataclass(frozen=True)
class Number:
    value: Fraction
    """For 20%, this is 20."""
    percent: bool
    written: str
    before: str
    after: str
    """A little of the text on each side, or all of it."""


def tidy(text: str) -> str:
    """The text without markup or currency, and with one symbol for each operation. LaTeX that means something stays."""
    if not text.isascii():
        text = re.sub("[\u200b\u2060\ufeff]", "", text)
        text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^{\g<0>}", text)
        text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
        text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    for pattern, replacement in _MARKUP_PATTERNS:
        text = pattern.sub(replacement, text)
    return text


def ungroup(text: str) -> str:
    """Remove thousands separators: 1,200 to 1200. Not part of `tidy`, since in a list or a point commas separate."""
    return _COMMA_GROUPS.sub(lambda number: number[0].replace(",", ""), text)


def flatten_fractions(text: str) -> str:
    r"""Rewrite `\frac{1}{2}` as `1/2`, and `\frac{a + b}{c}` as `((a + b)/(c))`, up to three deep."""

    def flat(found: re.Match[str]) -> str:
        top, bottom = (part.strip("{} ") for part in found.group("top", "bottom"))
        whole = f"{found['whole'].strip()} " if found["whole"] else ""
        is_simple = re.fullmatch(rf"-?{DECIMAL}/-?{DECIMAL}", f"{top}/{bottom}")
        has_power = found.string.startswith("^", found.end())
        return f"{whole}{top}/{bottom}" if is_simple and not has_power else f"{whole}(({top})/({bottom}))"

    for _ in range(3 if "\\frac" in text else 0):
        text = _LATEX_FRACTION.sub(flat, text)
    return text


def plain_numbers(text: str) -> str:
    """Tidy text with each number in one notation: no separators, a decimal point, and fractions as 2/3."""

    def recurring(found: re.Match[str]) -> str:
        whole, fixed, cycle = found.groups()
        tail = Fraction(int(cycle), (10 ** len(cycle) - 1) * 10 ** len(fixed))
        return str(Fraction(f"{whole or 0}.{fixed or 0}") + tail)

    text = flatten_fractions(ungroup(text))
    text = _RECURRING.sub(recurring, text) if "\\" in text else text
    text = _OTHER_GROUPS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return _DECIMAL_COMMA.sub(r"\1.\2", text)


def in_digits(text: str) -> str:
    """Rewrite English numerals in digits: "forty-two" to "42", and "two thirds" to "2/3"."""

    def value(found: re.Match[str]) -> str:
        total = current = 0
        for word in re.split("[- ]", found[0].casefold()):
            if word == "hundred":
                current *= 100
            elif word in SCALES:
                total, current = total + current * SCALES[word], 0
            else:
                current += _NUMERALS.get(word, word == "a")
        return str(total + current)

    text = _SPELT_NUMBER.sub(value, text)
    text = re.sub(r"(?<=\d) and a half\b", " 1/2", text)
    return _SPELT_FRACTION.sub(lambda found: f"{found['top']}/{_DENOMINATORS[found['bottom']]}", text)


def in_words(number: int) -> str:
    """A whole number from 0 up to a million, in English."""
    if number < 20:
        return _SMALL[number]
    if number < 100:
        return _TENS[number // 10 - 2] + (f"-{in_words(number % 10)}" if number % 10 else "")
    scale = "hundred" if number < 1000 else "thousand"
    many, rest = divmod(number, SCALES[scale])
    return f"{in_words(many)} {scale}" + (f" {in_words(rest)}" if rest else "")


def find_numbers(text: str) -> list[Number]:
    """Each number that tidy text writes in digits, whole: with its sign, denominator, power of ten and scale."""
    text, numbers = plain_numbers(text), []
    for found in _NUMBER.finditer(text):
        if bottom := Fraction(found["bottom"] or 1):
            value = int(found["whole"] or 0) + Fraction(found["top"]) / bottom
            value *= Fraction(10) ** int(found["power"] or 0) * SCALES.get(found["scale"], 1)
            before, after = text[max(found.start() - 300, 0) : found.start()], text[found.end() : found.end() + 300]
            numbers.append(Number(-value if found["sign"] else value, bool(found["percent"]), found[0], before, after))
    return numbers


def values_in(text: str) -> list[Fraction]:
    """Each run of digits or numeral in any text, without its sign. 3/4 gives 3 and 4."""
    return list(map(Fraction, re.findall(DECIMAL, plain_numbers(in_digits(tidy(text))))))


def same_value(given: Number, wanted: Number) -> bool | None:
    """Equal with or without a percent sign, or one is the other rounded to many places."""
    values = {given.value}
    if given.percent != wanted.percent:
        values.add(given.value * 100 if wanted.percent else given.value / 100)
    if wanted.value in values:
        # 25% may be meant by a gold answer of 25, but 0.5% is seldom meant by 0.5.
        return None if given.percent > wanted.percent and 0 < given.value == wanted.value < 1 else True
    if given.value * 1000 == wanted.value and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", given.written):
        return None  # Many languages write 1200 as 1.200.
    gap, places, given_places = abs(given.value - wanted.value), _places(wanted), _places(given)
    if places > 12 and gap * 10**14 < abs(wanted.value) and given_places < places:
        return True  # The gold answer is a float: 0.30000000000000004.
    coarse = min(wanted, given, key=_places)
    if places == given_places or _places(coarse) < 2 or gap * 10 ** _places(coarse) >= 1:
        return False
    is_precise = _places(coarse) >= ROUNDED_PLACES and abs(coarse.value) * 10 ** _places(coarse) >= 10**5
    if coarse is given:
        return is_precise and places > 8
    return is_precise or (None if gap * 2 * 10**places <= 1 else False)


def _places(number: Number) -> int:
    """The decimal places that its value takes, which for a recurring decimal is more than anyone writes."""
    return next((places for places in range(99) if 10**places % number.value.denominator == 0), 99)
