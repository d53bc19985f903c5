"""Normalise the many ways of writing a number: markup, LaTeX, thousands separators and words."""

import re
import unicodedata
from fractions import Fraction

from support.facts.memo import memo
from support.facts.patterns import regex

Value = int | Fraction
NUMBER = r"(?:\d{1,40}(?:\.\d{1,40})?|\.\d{1,40})(?!\d)"
"""Unsigned, with or without decimals. A longer run of digits is not read whole."""
UNSPACED_SCRIPTS = r"\u3040-\u30ff\u3400-\u9fff"
"""Kana and Chinese characters, for use inside [...]. Each counts as a word."""

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_WORD, _SCALE = "|".join(_WORDS), "hundred|thousand|million|billion"
_TENS_AND_UNITS = rf"(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_SMALL.split()[1:10])})"
_SCALE_AND_REST = rf" (?:{_SCALE})\b(?:(?: and)?(?:[- ](?:{_WORD})\b){{1,2}})?"
_SPELT_NUMBER = regex(
    rf"\b(?:{_TENS_AND_UNITS}|{_WORD}|a(?= (?:{_SCALE})))\b(?:{_SCALE_AND_REST}){{0,6}}",
    re.IGNORECASE,
    finds=["«Forty-two» pens", "«a hundred and five»", "«two» and «three»"],
    skips=["a pen", "someone"],
)
_ORDINALS = (
    "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth fifteenth "
    "sixteenth seventeenth eighteenth nineteenth twentieth"
)
_DENOMINATORS = (
    {"half": 2, "halve": 2, "quarter": 4, "hundredth": 100, "thousandth": 1000}
    | {word: n for n, word in enumerate(_ORDINALS.split(), 3)}
    | {f"{word[:-1]}ieth": 10 * n for n, word in enumerate(_TENS.split(), 2)}
)
_SPELT_FRACTION = regex(
    r"\b(?![2-9]0[- ][a-z]+\b(?<!s))(?P<top>\d{1,2}|a)[- ](?:(?P<tens>[2-9]0)-)?"
    rf"(?P<bottom>{'|'.join(_DENOMINATORS)})s?(?= of\b|\W*$)",
    finds=["«2 thirds» of them", "«a half».", "«7 20-fourths»"],
    skips=["a third pen", "the 20-fifth"],
)
_SIGNS = str.maketrans({"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "∗": "*", "÷": "/", "⁄": "/", "’": "'"})
_SIZING, _CURRENCY, _MATH_DELIMITER = r"\\(?:left|right|displaystyle)(?![a-z])", r"\\?[$€£¥₹]", r"(?<!\\)\\[()\[\]!]"
_TIDY = [
    (regex(r"\\[dt]frac", finds=[r"«\dfrac»{1}{2}"]), r"\\frac"),
    (regex(r"\{,\}|,\\! ?|(?<=\d)\\,(?=\d{3})", finds=["1«{,}»200", r"1«,\!»200", r"1«\,»200"]), ","),
    (regex(f"{_SIZING}|{_CURRENCY}|{_MATH_DELIMITER}|`", finds=[r"«\(»«\$»5«\)»"], skips=[r"\rightarrow"]), ""),
    (regex(r"(?<!\\)\\[,;: ]|\\q?quad", finds=[r"5«\;»cm«\quad»"]), " "),
    (regex(r"\^ ?(?:\{\\circ\}|\\circ)|°", finds=[r"{90«^\circ»}", r"90«^{\circ}»", "90«°»"]), " degrees"),
    (regex(r"\\%| ?\bper ?cent\b", finds=[r"5«\%»", "5« per cent»"], skips=["percentage"]), "%"),
    (regex(r"\\(?:times|cdot)(?![a-z])", finds=[r"2 «\cdot» 3"], skips=[r"\cdots"]), "*"),
    (regex(r"\\div(?![a-z])", finds=[r"6 «\div» 3"]), "/"),
    (regex(r"<sup>([^<>]{1,20})</sup>", finds=["2«<sup>3</sup>»"]), r"^{\1}"),
    (regex(r"<sub>([^<>]{1,20})</sub>", finds=["52«<sub>8</sub>»"]), r"_{\1}"),
    (regex(r"\\approx", finds=[r"«\approx» 3"]), "≈"),
    (regex(r"(?:(?<=[\d)])|(?<=(?<![a-zA-Z])[a-z]))\*\*(?=[\d(-])", finds=["2«**»3", "x«**»2"], skips=["**2**"]), "^"),
    (regex(r"\*\*|__", finds=["«**»bold«**»"]), ""),
]
_SUPERSCRIPT = regex("[⁻⁰¹²³⁴-⁹]+", finds=["10«⁻³»"])
_INSIDE_MIXED_NUMBER = regex(r"(?<=\d)(?=[¼-¾⅐-⅞])", finds=["2«»½"])
_LATEX_TEXT = regex(r"\\(?:text|textbf|textit|mathrm|mathbf|mbox)\s?\{(?P<words>[^{}]*)\}", finds=[r"5«\text{ cm}»"])
_WITH_SEPARATORS = regex(
    r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3}){1,12}(?!,?\d)", finds=["«1,200,000»"], skips=["1,2,300", "1,2000"]
)
_LATEX_FRACTION = regex(
    r"\\frac\s?(?:\{(?P<top>[^{}]*)\}|(?P<top_digit>\d))\s?(?:\{(?P<bottom>[^{}]*)\}|(?P<bottom_digit>\d))",
    finds=[r"«\frac{x+1}{2}»", r"«\frac12»", r"\frac{«\frac{1}{2}»}{3}"],
)
_RECURRING_DECIMAL = regex(
    r"(?P<whole>\d{0,20})\.(?P<fixed>\d{0,20})\\(?:overline|bar)\{(?P<cycle>\d{1,20})\}", finds=[r"«0.1\overline{6}»"]
)


def plain(value: Value) -> Value:
    """The same value, as an `int` if it is whole: that hashes many times faster."""
    return value.numerator if value.denominator == 1 else value


def value_of(number: str) -> Value:
    return int(number) if number.isdecimal() else plain(Fraction(number))


@memo
def tidy(text: str) -> str:
    """The text without markup or currency, and with one symbol for each operation. LaTeX that means something stays."""
    if not text.isascii():
        text = _SUPERSCRIPT.sub(lambda power: f"^{{{power[0]}}}", text)
        text = unicodedata.normalize("NFKC", _INSIDE_MIXED_NUMBER.sub(" ", text)).translate(_SIGNS)
    for pattern, replacement in _TIDY:
        text = pattern.sub(replacement, text)
    return _LATEX_TEXT.sub(r" \g<words> ", text)


def ungroup(text: str) -> str:
    """Remove thousands separators: 1,200 to 1200. Not part of `tidy`, since in a list or a point commas separate."""
    return _WITH_SEPARATORS.sub(lambda number: number[0].replace(",", ""), text)


def flatten_fractions(text: str) -> str:
    r"""Rewrite `\frac{a}{b}` as `((a)/(b))`, up to three deep. A mixed number becomes `1 1/2`."""

    def flat(found: re.Match[str]) -> str:
        top = (found["top"] or found["top_digit"] or "").strip()
        bottom = (found["bottom"] or found["bottom_digit"] or "").strip()
        if top.isdecimal() and bottom.isdecimal() and found.string[: found.start()].rstrip(" ")[-1:].isdecimal():
            return f" {top}/{bottom}"
        return f"(({top})/({bottom}))"

    for _ in range(3 if "\\frac" in text else 0):
        text = _LATEX_FRACTION.sub(flat, text)
    return text


def recurring_as_fraction(text: str) -> str:
    r"""Rewrite recurring decimals: `0.\overline{6}` to `2/3`."""

    def fraction(found: re.Match[str]) -> str:
        whole, fixed, cycle = found.group("whole", "fixed", "cycle")
        tail = Fraction(int(cycle), (10 ** len(cycle) - 1) * 10 ** len(fixed))
        return str(Fraction(f"{whole or 0}.{fixed or 0}") + tail)

    return _RECURRING_DECIMAL.sub(fraction, text)


def spell_in_digits(text: str) -> str:
    """Rewrite English numbers in digits: "forty-two" to "42", "two thirds of" to "2/3 of"."""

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

    def fraction(found: re.Match[str]) -> str:
        bottom = int(found["tens"] or 0) + _DENOMINATORS[found["bottom"]]
        return f"{found['top'] if found['top'].isdecimal() else 1}/{bottom}"

    return _SPELT_FRACTION.sub(fraction, _SPELT_NUMBER.sub(value, text))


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
