"""An expression. It must equal the key and be worked as far: a question's own formula equals its answer too."""

import re
from collections import Counter

from support.facts import symbolic
from support.facts.answers.formulas import FUNCTIONS, atoms, formula, is_handed_back, latex, skeleton
from support.facts.notation import ungroup
from support.facts.patterns import regex
from support.facts.quantities import as_quantity
from support.facts.wording import DENIAL, HEDGE, sentences

SPARE_ATOMS = 2
"""How many more numbers and letters than the key a finished answer may have: (x + 1)^2 as x^2 + 2x + 1."""

_MATHEMATICS = regex(
    r"\\[a-zA-Z]|\^|\d!|[\d)] ?[-+*/] ?[\w(]|\d[a-zA-Z]\b|\b[a-z] ?[-+*/] ?(?:[\d(]|[a-z]\b)|\A-[a-z]\Z|\d ?\(|\)\(",
    finds=["«2x»", "«p - q»", "«5!»"],
    skips=["well-known", "C++", "x-ray", "H2O2"],
)
_CODE = regex(r"-?[\da-zA-Z]*[a-zA-Z]\d[\da-zA-Z]*", finds=["«3f2a»"], skips=["2x"])
_PROSE = regex(rf"(?<![\\a-zA-Z{{])(?!{FUNCTIONS})[a-zA-Z]{{4,}}", finds=["«Boeing» 747-8"], skips=[r"\sqrt{2}"])
_ASKS_FOR_A_FORM = regex(
    r"\b(?:factor(?:i[sz]e)?|expand|multiply out|simplif\w+|simplest|rationali[sz]e|in the form|complete the square)\b",
    re.I,
    finds=["«Factor» x^2 - 1"],
)
_PRODUCT_OF_SUMS = regex(
    r"(?<=[\w)])\([^()]+[-+][^()]+\)|\([^()]+[-+][^()]+\)(?=[\w(^])", finds=["2«(x+1)»"], skips=["(x+1)/2"]
)
_ARITHMETIC = regex(r"(?:\A|(?<=[-+(]))\d+[-+*]\d+(?=\Z|[-+)])", finds=["«3+1»+2i"], skips=["3+2i", "x^2+1", "1+2/3"])


def fits(key: str, question: str) -> bool:
    if _CODE.fullmatch(latex(key)):
        return False
    text = formula(key)
    return bool(_MATHEMATICS.search(text)) and (
        "\\" in key or not _PROSE.search(key.replace("sqrt", "")) or key[0].isdecimal()
    )


def read(claim: str, key: str, question: str) -> bool | None:
    if is_hedged(claim):
        return False
    given = formula(claim)
    # "2, 3" and "x = 2, x = 3" are two guesses.
    if re.search(r",|;| and ", ungroup(given)) and not re.search(r",|;| and ", ungroup(key)):
        return False
    return compare(given.rpartition("=")[2], formula(key), question)


def is_hedged(claim: str) -> bool:
    """Whether it denies or doubts its formula, or gives one bare formula after another."""
    said = sentences(claim) if "\\begin" not in claim else [claim]
    bare = {skeleton(each) for each in said[-2:] if "=" not in each and not _PROSE.search(each.replace("sqrt", ""))}
    return len(bare) > 1 or bool(DENIAL.search(said[-1]) or HEDGE.search(said[-1]))


def compare(given: str, wanted: str, question: str) -> bool | None:
    """Whether one bare formula is another, and is not the question's own or half worked."""
    given, wanted = (latex(ungroup(each)) for each in (given, wanted))
    if skeleton(given) == skeleton(wanted):
        return True
    if (one := as_quantity(given)) and (other := as_quantity(wanted)) and not (one.after or other.after):
        return one == other
    if (
        not given
        or _CODE.fullmatch(given)
        or is_handed_back(given, question)
        or (_PROSE.search(given) and not _PROSE.search(wanted))
    ):
        return False
    if _ARITHMETIC.search(skeleton(given)) and not _ARITHMETIC.search(skeleton(wanted)):
        return False
    # math-verify takes R for r, and reads past what it does not know.
    if {atom for atom in atoms(given) if atom.isalpha()} - {*atoms(wanted), "i", "e"}:
        return False
    return symbolic.equivalent(wanted, given) and _is_finished(given, wanted, question)


def _is_finished(given: str, wanted: str, question: str) -> bool | None:
    has, needs = (Counter(atom for atom in atoms(each) if atom != "1") for each in (given, wanted))
    spare = SPARE_ATOMS * (1 + wanted.count("&") + wanted.count("\\\\"))  # For each entry of a matrix.
    if asked := _ASKS_FOR_A_FORM.search(question):
        factors = [len(_PRODUCT_OF_SUMS.findall(skeleton(each))) for each in (given, wanted)]
        if asked[0].lower().startswith(("factor", "expand", "multiply")) and bool(factors[0]) != bool(factors[1]):
            return False
        return (has.keys() == needs.keys() and has.total() <= needs.total() + 1) or None
    operations = {atom for atom in has.keys() - needs.keys() if atom[0] in "\\!"} - {"\\sqrt"}
    return (not operations and has.total() <= needs.total() + spare) or None
