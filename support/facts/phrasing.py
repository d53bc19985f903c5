"""Rewrite a calculation that is phrased in words, such as "3 bags times 4 is 12", in symbols."""

import re

from support.facts.notation import NUMBER
from support.facts.patterns import regex

IN_WORDS = {"plus": "+", "minus": "-", "times": "*", "multiplied by": "*", "divided by": "/", "x": "*", "of": "*"}
_FIRST = rf"(?:the )?(?P<first>{NUMBER}%?)(?: [a-z]+){{0,3}}?"
_SECOND = rf"(?:the )?(?P<second>{NUMBER}%?)"
_VERBS = [
    (regex(rf"\b(?:{verb}) {_FIRST} (?:{link}) {_SECOND}", re.IGNORECASE, finds=[example]), symbols)
    for verb, link, symbols, example in [
        ("add|adding|sum of", "to|and", r"\g<first> + \g<second>", "«Add the 3 red pens to 4»"),
        ("subtract|subtracting|take|taking", "from", r"\g<second> - \g<first>", "«Taking 9 from 47»"),
        ("multiply|multiplying|product of", "by|and", r"\g<first> * \g<second>", "the «product of 6 and 12»"),
        ("divide|dividing", "by", r"\g<first> / \g<second>", "«divide 12 eggs by 4»"),
    ]
]
_EQUALS_WORDS = "equals|is equal to|is|are|makes?|gives|leaves|yields|(?:to|we) get"
_EQUALS = regex(
    rf"(?:≈|(?:, )?\b(?:{_EQUALS_WORDS})(?: us)?) ?(?=-?\.?\d)",
    finds=["3 + 4 «gives us »7", "3 + 4«, we get »7"],
    skips=["3 is odd"],
)
_OPERATION = regex(
    rf" (?P<word>{'|'.join(IN_WORDS)}) ?(?=\(?\.?\d)",
    re.IGNORECASE | re.ASCII,
    finds=["3 bags« times »4"],
    skips=["3 times a day"],
)
_UNIT_START = r"[ /-]?[a-zA-Z]{2}| [a-zA-Z]\b| \([a-zA-Z]{2}"
_UNIT_CHARACTER = r"[a-zA-Z' ]|[/-] ?(?=[a-zA-Z])|\((?=[a-zA-Z])|(?<=[a-zA-Z])\)"
_BEFORE_OPERATOR = r"(?=[=+*/-] ?[-\d(.])"
_UNIT = regex(
    rf"(?<=[\d%)])(?:{_UNIT_START})(?:{_UNIT_CHARACTER}){{0,60}}{_BEFORE_OPERATOR}",
    finds=["6« crates »* 12« pears/crate »= 72 pears"],
    skips=["2x + 3"],
)


def to_symbols(text: str) -> str:
    """The text with worded operations as symbols, and without the units between them: "3 * 4 = 12".

    It guesses at wording, so use the result to find true equations, never to call a step false.
    """
    for pattern, symbols in _VERBS:
        text = pattern.sub(f"; {symbols}", text)
    text = _OPERATION.sub(lambda found: f" {IN_WORDS[found['word'].lower()]} ", text)
    return _UNIT.sub(" ", _EQUALS.sub(" = ", text))
