"""Yes or no, and true or false. The answer must say one of them and not the other."""

import re

from support.facts.patterns import regex
from support.facts.wording import DOUBT, EXPLANATION, sentences, words

_MEANS = {"yes": True, "true": True, "no": False, "false": False}
_EITHER = "(?:yes|no|true|false)"
_INFORMAL = regex(r"\b(?:(?P<yes>yep|yup|yeah)|nope|nah)\b", re.I, finds=["«Nope»."])
# Elsewhere these words belong to the explanation: "it has no legs", "a true fish".
_OPENS = rf"(?:(?<![^\n.!?] )|(?=yes))(?={_EITHER} (?:it|they|he|she|i|we|you|there|this|that|the|an?)\b)"
_ENDS_A_CLAUSE = rf"(?= *(?:[^\w\s-]|-\W|$)| +(?:{_EITHER}|or|and|but|because|since|as|if|maybe)\b)"
_VERDICT = regex(
    rf"(?P<denied>(?:not|n't|never) (?:an? |be )?)?\b(?:{_OPENS}{_EITHER}|{_EITHER}{_ENDS_A_CLAUSE}"
    rf"|(?:(?<=yes )|(?<=true )|(?<=or )){_EITHER}\b(?! \w+ \w))",
    re.I | re.M,
    finds=["«Yes», it has no legs", "«True» «False»", "It is «not true».", "«No» it is not"],
    skips=["No one knows", "a true fish"],
)


def fits(key: str, question: str) -> bool:
    return len(said := words(key)) == 1 and said[0] in _MEANS


def read(claim: str, key: str, question: str) -> bool | None:
    claim = _INFORMAL.sub(lambda word: "yes" if word["yes"] else "no", claim)
    found = list(_VERDICT.finditer(claim))
    opening = EXPLANATION.split(sentences(claim)[0])[0]
    if DOUBT.search(opening) or re.search(r"\bor not\b|\bit depends\b", opening, re.I):
        return False
    if not found:
        # "Whales are mammals" may well be a yes.
        return None if re.search(r"[^\W\d]{2}", claim) else False
    return {_MEANS[words(each[0])[-1]] != bool(each["denied"]) for each in found} == {_MEANS[words(key)[0]]}
