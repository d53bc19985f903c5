"""Rewrite a calculation that is phrased in words around its figures, such as "3 bags times 4 is 12", in signs."""

import re

from support.reward.notation import NUMBER

IN_WORDS = {"plus": "+", "minus": "-", "times": "*", "multiplied by": "*", "divided by": "/", "x": "*", "of": "*"}
_QUANTITY = rf"(?:the )?({NUMBER}%?)(?: [a-z]+){{0,3}}?"
_VERBS = [
    (re.compile(rf"\b(?:{verb}) {_QUANTITY} (?:{link}) (?:the )?({NUMBER}%?)", re.IGNORECASE), signs)
    for verb, link, signs in [
        ("add|adding|sum of", "to|and", r"\1 + \2"),
        ("subtract|subtracting|take|taking", "from", r"\2 - \1"),
        ("multiply|multiplying|product of", "by|and", r"\1 * \2"),
        ("divide|dividing", "by", r"\1 / \2"),
    ]
]
_EQUALS = re.compile(
    r"(?:≈|(?:, )?\b(?:equals|is equal to|is|are|makes?|gives|leaves|yields|(?:to|we) get)(?: us)?) ?(?=-?\.?\d)"
)
_OPERATION = re.compile(rf" ({'|'.join(IN_WORDS)}) ?(?=\(?\.?\d)", re.IGNORECASE | re.ASCII)
_UNIT = re.compile(
    r"(?<=[\d%)])(?:[ /-]?[a-zA-Z]{2}| [a-zA-Z]\b| \([a-zA-Z]{2})"
    r"(?:[a-zA-Z' ]|[/-] ?(?=[a-zA-Z])|\((?=[a-zA-Z])|(?<=[a-zA-Z])\)){0,60}(?=[=+*/-] ?[-\d(.])"
)


def in_signs(text: str) -> str:
    """It drops units and guesses at wording, so what it gives is no ground for calling a step false."""
    for pattern, signs in _VERBS:
        text = pattern.sub(f"; {signs}", text)
    text = _OPERATION.sub(lambda word: f" {IN_WORDS[word[1].lower()]} ", text)
    return _UNIT.sub(" ", _EQUALS.sub(" = ", text))
