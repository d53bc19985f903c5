"""Bring the many ways of writing a number to one."""

import re
import unicodedata
from fractions import Fraction

from support.reward.memo import memo

Value = int | Fraction
NUMBER = r"(?:\d{1,40}(?:\.\d{1,40})?|\.\d{1,40})(?!\d)"

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_WORD, _SCALE = "|".join(_WORDS), "hundred|thousand|million|billion"
_SPELT = re.compile(
    rf"\b(?:(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_SMALL.split()[1:10])})|{_WORD}|a(?= (?:{_SCALE})))\b"
    rf"(?: (?:{_SCALE})\b(?:(?: and)?(?:[- ](?:{_WORD})\b){{1,2}})?){{0,6}}",
    re.IGNORECASE,
)
_DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}
_PARTS = re.compile(rf"\b(\d{{1,2}}|a)[- ]({'|'.join(_DENOMINATORS)})s?(?= of\b|\W*$)")
_SIGNS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "∗": "*", "÷": "/", "⁄": "/", "’": "'"})
_TIDY = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\[dt]frac", r"\\frac"),
        (r"\{,\}|,\\! ?|(?<=\d)\\,(?=\d{3})", ","),
        (r"\\(?:left|right|displaystyle)(?![a-z])|\\?[$€£¥₹]|(?<!\\)\\[()\[\]!]|`", ""),
        (r"(?<!\\)\\[,;: ]|\\q?quad", " "),
        (r"\^\{?\\circ\}?|°", " degrees"),
        (r"\\%| ?\bper ?cent\b", "%"),
        (r"\\(?:times|cdot)(?![a-z])", "*"),
        (r"\\div(?![a-z])", "/"),
        (r"\\approx", "≈"),
        (r"(?<=[\d)])\*\*(?=[\d(-])", "^"),
        (r"\*\*|__", ""),
    ]
]
_TEXT = re.compile(r"\\(?:text|textbf|textit|mathrm|mathbf|mbox)\s?\{([^{}]*)\}")
_GROUPED = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3}){1,12}(?!,?\d)")
_FRACTION = re.compile(r"\\frac\s?(?:\{([^{}]*)\}|(\d))\s?(?:\{([^{}]*)\}|(\d))")


def plain(value: Value) -> Value:
    """Whole numbers as `int`, which hashes many times faster."""
    return value.numerator if value.denominator == 1 else value


def value_of(number: str) -> Value:
    return int(number) if number.isdecimal() else plain(Fraction(number))


@memo
def tidy(text: str) -> str:
    """Drop markup and currency, and use one sign for each operation. LaTeX that means something stays."""
    if not text.isascii():
        text = re.sub("[⁻⁰¹²³⁴-⁹]+", lambda power: f"^{{{power[0]}}}", text)
        text = unicodedata.normalize("NFKC", re.sub("(?<=\\d)(?=[¼-¾⅐-⅞])", " ", text)).translate(_SIGNS)
    for pattern, replacement in _TIDY:
        text = pattern.sub(replacement, text)
    return _TEXT.sub(r" \1 ", text)


def ungroup(text: str) -> str:
    """1,200 to 1200. Apart from `tidy` because in a list or a point the comma separates."""
    return _GROUPED.sub(lambda number: number[0].replace(",", ""), text)


def flatten_fractions(text: str) -> str:
    def flat(found: re.Match[str]) -> str:
        top, bottom = (found[1] or found[2] or "").strip(), (found[3] or found[4] or "").strip()
        if top.isdecimal() and bottom.isdecimal() and found.string[: found.start()].rstrip(" ")[-1:].isdecimal():
            return f" {top}/{bottom}"
        return f"(({top})/({bottom}))"

    for _ in range(3 if "\\frac" in text else 0):
        text = _FRACTION.sub(flat, text)
    return text


def recurring_as_fraction(text: str) -> str:
    def fraction(found: re.Match[str]) -> str:
        whole, fixed, cycle = found.groups()
        tail = Fraction(int(cycle), (10 ** len(cycle) - 1) * 10 ** len(fixed))
        return str(Fraction(f"{whole or 0}.{fixed or 0}") + tail)

    return re.sub(r"(\d{0,20})\.(\d{0,20})\\(?:overline|bar)\{(\d{1,20})\}", fraction, text)


def spell_in_digits(text: str) -> str:
    def value(found: re.Match[str]) -> str:
        total = current = 0
        for word in re.split("[- ]", found[0].casefold()):
            if word == "hundred":
                current *= 100
            elif word in SCALES:
                total, current = total + current * SCALES[word], 0
            else:
                current += _WORDS.get(word, word == "a")
        return str(total + current)

    return _PARTS.sub(
        lambda part: f"{part[1] if part[1].isdecimal() else 1}/{_DENOMINATORS[part[2]]}", _SPELT.sub(value, text)
    )


def in_words(number: int) -> str:
    """A whole number from 0 up to a million, in English."""
    if number < 20:
        return _SMALL.split()[number]
    if number < 100:
        return _TENS.split()[number // 10 - 2] + (f"-{in_words(number % 10)}" if number % 10 else "")
    scale = "hundred" if number < 1000 else "thousand"
    many, rest = divmod(number, SCALES[scale])
    return f"{in_words(many)} {scale}" + (f" {in_words(rest)}" if rest else "")


@memo
def numbers_in(text: str) -> frozenset[Value]:
    """Every number mentioned, without its sign."""
    return frozenset(map(value_of, re.findall(NUMBER, spell_in_digits(ungroup(tidy(text))))))
