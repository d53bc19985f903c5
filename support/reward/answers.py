"""Is an answer the key? Plain numbers, choices and words are settled here, and the rest by math-verify."""

import re

from support.records import Prompt
from support.reward import symbolic
from support.reward.claims import (
    HEDGE,
    NEGATION,
    Quantity,
    as_quantity,
    chosen_label,
    final_claim,
    stated_quantity,
    words,
)
from support.reward.notation import tidy, ungroup

_WHOLE = re.compile("0|[1-9][0-9]{0,19}")
_FUNCTIONS = "sqrt|sin|cos|tan|log|ln|exp|pi"
_MEASURES = "second|minute|hour|day|week|month|year|cent|dollar|mm|cm|km|mg|kg"
_PROSE = rf"(?<![\\a-zA-Z{{])(?!(?:{_FUNCTIONS}|or|and)\b)[a-zA-Z']{{2,}}\b"
_TO_LATEX = [
    (r"√\s?(\d+|[a-z])", r"\\sqrt{\1}"),
    (r"(?:√|(?<!\\)sqrt)\(([^()]*)\)", r"\\sqrt{\1}"),
    (r"π|(?<![\\a-z])pi\b", r"\\pi "),
    (r"(?<![\\a-z])(sin|cos|tan|log|ln)\b", r"\\\1"),
    ("±|\\+/-", r"\\pm "),
    ("≤|<=", r"\\le "),
    ("≥|>=", r"\\ge "),
    ("∞|\\binfinity\\b", r"\\infty "),
    ("∪", r"\\cup "),
    ("∈", r"\\in "),
    (r"\^(-?\d+)", r"^{\1}"),
    (r"\^\(([^()]*)\)", r"^{\1}"),
    (r",? (?:or|and) ", ", "),
]


def is_correct(answer: str, prompt: Prompt) -> bool:
    """Whether the answer commits to one value, and that value is the prompt's key."""
    assert prompt.answer is not None
    if answer.strip() == prompt.answer.strip():
        return True
    if not prompt.choices and _WHOLE.fullmatch(answer) and _WHOLE.fullmatch(prompt.answer):
        return False  # The commonest wrong answer needs none of what follows.
    claim = final_claim(answer)
    if not claim:
        return False
    key = tidy(prompt.answer).strip()
    choices = prompt.choices or (dict.fromkeys("ABCDEFGHIJ", "") if re.fullmatch(r"\(?[A-J]\)?", key) else {})
    if label := chosen_label(key, choices):
        return chosen_label(claim, choices) == label
    if number := as_quantity(key):
        stated = stated_quantity(claim, prompt.prompt)
        if stated and not re.search(r"\\(?!frac|overline|bar)[a-z]", claim):
            return _same_number(number, stated) and not _units_conflict(key, claim)
        # A sum left undone, such as 7 + 2, is not an answer. A power or a root may be.
        return bool(re.search(r"[\\^√π]|sqrt", claim)) and _same_expression(str(number.value), claim)
    if not re.search(r"[\\^=√π]|[-+*/] ?[\d(]|\d[a-z]\b|\b[a-z] ?[-+*/]|\d ?, ?-?\d", key) or re.search(
        r"\d:\d\d", key
    ):
        return _same_words(key, claim)
    return _same_expression(key, claim)


def _same_number(key: Quantity, stated: Quantity) -> bool:
    values = [stated.value]
    if key.percent != stated.percent:
        values.append(stated.value * 100 if key.percent else stated.value / 100)
    recurring = 10**60 % key.value.denominator != 0
    return any(abs(value - key.value) * 10**6 <= abs(key.value) * recurring for value in values)


def _units_conflict(key: str, claim: str) -> bool:
    """A unit may be left out, but 3 minutes are not 3 hours."""
    wanted, given = (set(re.findall(rf"\d ({_MEASURES})s?\b", text.lower())) for text in (key, claim))
    return bool(wanted and given and not wanted & given)


def _same_words(key: str, claim: str) -> bool:
    wanted = re.sub("^ (?:the|an?) (?=.)", " ", words(key))
    if not wanted.strip():
        return claim.strip(" .") == key
    # Commas and slashes become "and", so that a list of guesses is seen for what it is.
    listed = words(re.sub(r"[,;&\n]|(?<!\d)/", " and ", re.sub(r"^(?:So|Thus|Therefore|Hence),", "", claim)))
    before, found, after = words(claim).partition(wanted)
    if not found or HEDGE.search(before + after) or re.search(rf"{NEGATION}|\bn t\b|\w+n t\b|\bnon\b", before):
        return False
    explained = (
        wanted in (" yes ", " no ", " true ", " false ")
        and not before
        and not after.startswith("and ")
        and len(after.split()) > 1
    )
    return explained or not re.search(
        rf"and{re.escape(wanted)}|{re.escape(wanted)}and (?!not|because|since|which)", listed
    )


def _same_expression(key: str, claim: str) -> bool:
    if re.search(NEGATION, claim, re.I) or HEDGE.search(claim.replace(" or ", " ")):
        return False
    key, claim = _latex(key), _latex(claim)
    if "=" not in key:
        parts = claim.split(",") if claim.count("=") > 1 else [claim]
        claim = ",".join(part.rpartition("=")[2] for part in parts)
    if "," not in ungroup(key):
        key, claim = ungroup(key), ungroup(claim)
    return key.replace(" ", "") == claim.replace(" ", "") or symbolic.equivalent(key, claim)


def _latex(text: str) -> str:
    """The mathematics in a sentence, without the words before it or the unit after it."""
    text = re.sub(rf"^(?:.*? (?:is|are|be|equals|get)\b:? |(?:{_PROSE}[,:]? )(?:{_PROSE}[,:]? )+)", "", text.strip())
    text = re.sub(rf"(?: +{_PROSE})+ *(?:\^\{{?\d\}}?)?$", "", text.rstrip(". ")) if "\\begin" not in text else text
    for pattern, replacement in _TO_LATEX:
        text = re.sub(pattern, replacement, text)
    return re.sub(r"≈.*", "", text).strip()
