"""The mathematics in a claim or a question, in one notation."""

import functools
import re

from support.facts.memo import memo
from support.facts.notation import flatten_fractions, tidy, ungroup
from support.facts.patterns import regex
from support.facts.wording import EXPLANATION, sentences

FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|exp"
_NOT_PROSE = f"{FUNCTIONS}|sqrt|pi|or|and|inf|infinity|oo"
_PROSE_WORD = rf"(?<![\\a-zA-Z{{])(?!(?:{_NOT_PROSE})\b)[a-zA-Z']{{2,}}\b"
_LEADING_PROSE = regex(
    rf"^(?:.*? (?:is|are|be|equals|get|to)\b:? |(?:{_PROSE_WORD}[,:]? )+{_PROSE_WORD}[,:]? |[A-Z][a-z]+[,:] |So )",
    finds=["«The side is »2x", "«Side length: »2x"],
    skips=["sin x", "ab + c"],
)
_TRAILING_UNIT = regex(
    rf"(?<=[^-+*/=,\s])(?:,? +{_PROSE_WORD}){{1,6}} *(?:\^\{{?\d\}}?)?$", finds=["2x« cm^2»"], skips=["2 pi", "c + ab"]
)
_BRACKETED = r"\(((?:[^()]|\([^()]*\))*)\)"
_TO_LATEX = [
    (regex(r"(?:√|\\?sqrt)\s?(\d+|[a-z]\b)", finds=["2«√2»", r"«\sqrt2»"]), r"\\sqrt{\1}"),
    (regex(rf"(?:√|\\?sqrt) ?{_BRACKETED}", finds=["«sqrt(x+1)»", r"«\sqrt(5)»"]), r"\\sqrt{\1}"),
    (regex(rf"\\?exp ?{_BRACKETED}", finds=["«exp(9)»"]), r"e^{\1}"),
    (regex(r"π|(?<![\\a-z])pi\b", finds=["2«pi»"], skips=[r"\pi"]), r"\\pi "),
    (regex(rf"(?<![\\a-z])({FUNCTIONS})(?![a-z])", finds=["«sin» x"], skips=[r"\sin x"]), r"\\\1"),
    (regex(r"±|\+/-", finds=["«+/-»2"]), r"\\pm "),
    (regex(r"<=|\\leq?(?:slant)?(?![a-z])", finds=["x «<=» 2"]), "≤"),
    (regex(r">=|\\geq?(?:slant)?(?![a-z])", finds=["x «>=» 2"]), "≥"),
    (regex(r"!=|\\neq?(?![a-z])|\\not ?=", finds=[r"x «\ne» 2"]), "≠"),
    (regex(r"\\lt(?![a-z])", finds=[r"x «\lt» 2"]), "<"),
    (regex(r"\\gt(?![a-z])", finds=[r"x «\gt» 2"]), ">"),
    (regex(r"∞|(?<!\\)\b(?:infinity|inf|oo)\b", finds=["-«infinity»"]), r"\\infty "),
    (regex(r"∪|(?<=[)\]]) ?U ?(?=[(\[])", finds=["A «∪» B"]), r"\\cup "),
    (regex("{bmatrix}", finds=[r"\end«{bmatrix}»"]), "{pmatrix}"),
    (regex("∈", finds=["x «∈» A"]), r"\\in "),
    (regex(r"\^(-?\d+)", finds=["x«^-12»"]), r"^{\1}"),
    (regex(rf"\^{_BRACKETED}", finds=["2«^(n+1)»"]), r"^{\1}"),
    (regex(r"(?<=.)≈.*", finds=["2π «≈ 6.28»"]), ""),
]
_OPERATION = regex(
    r"[=^!|]|\\[a-z]|[\w)}] ?[-+*/] ?[\w({\\]|[\w)]\(", finds=["«2 + 3»", "«f(»2)"], skips=["-2", "1,200"]
)
_ATOM = regex(r"\d+(?:\.\d+)?|\\(?![dt]?frac|begin|end)[a-z]+|(?<![\\a-z])[a-zA-Z]+|!", finds=[r"\frac{«2»«x»}{«\pi»}"])


@memo
def latex(text: str) -> str:
    """The text's plain-text mathematics as LaTeX, with one symbol for each relation."""
    for pattern, replacement in _TO_LATEX:
        text = pattern.sub(replacement, text)
    return text.strip()


def formula(claim: str) -> str:
    """The mathematics that a claim ends in, without the words before it or the unit after it."""
    if "\\begin" in claim:
        return latex(_LEADING_PROSE.sub("", " ".join(claim.split())).rstrip(". "))
    said = [sentence for sentence in sentences(claim) if re.search(r"[\d\\=^+π√<>]", sentence)] or [claim]
    text = _LEADING_PROSE.sub("", EXPLANATION.split(said[-1])[0])
    return latex(_TRAILING_UNIT.sub("", text.rstrip(". ")))


@memo
def skeleton(text: str) -> str:
    """A form in which two spellings of one formula are equal: without spaces, needless brackets or signs for times."""
    text = flatten_fractions(re.sub(r"\^\{(\w+)\}", r"^\1", latex(ungroup(text).strip(" ."))))
    text = (
        re.sub(r"(?<!\d)\*|\*(?!\d)", "", re.sub(r"(?<=\d) +(?=\d)", "~", text).replace(" ", ""))
        .replace("{", "(")
        .replace("}", ")")
    )
    for _ in range(3):
        text = re.sub(r"\((-?[\w.\\]+)\)", r"⟨\1⟩", text)
        text = re.sub(r"(?<![\w⟩)])⟨([^⟨⟩]*)⟩(?![\w⟨(^])", r"\1", text)
        text = re.sub(r"(?<![\w⟩)/^])\(([\w.\\-]+/[\w.\\]+)\)(?![\w⟨(^])", r"\1", text)
    return text


def atoms(text: str) -> list[str]:
    """The numbers, letters and named operations in a formula."""
    return [each for atom in _ATOM.findall(text) for each in (atom if atom.isalpha() else [atom])]


def is_handed_back(claim: str, question: str) -> bool:
    """Whether the claim is a formula that the question gives."""
    if not _OPERATION.search(claim):
        return False
    given = skeleton(claim)
    return any(
        not re.match(r"[\d^]|\.\d", asked[found.end() :][:2]) and not asked[: found.start()][-1:].isdecimal()
        for asked in [_skeleton_of_question(question)]
        for found in re.finditer(re.escape(given), asked)
    )


@functools.lru_cache(256)
def _skeleton_of_question(question: str) -> str:
    # Words become gaps, so that one formula does not run into the next.
    return skeleton(re.sub(rf"{_PROSE_WORD}(?<=[a-z]{{3}})|\b(?:of|is|if|in|to|as|by)\b|\n", ";", tidy(question)))
