"""Compare two formulas: as normalised text, and then with math-verify, in a worker with bounded time and memory."""

import functools
import logging
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from support.facts.numbers import flatten_fractions, tidy, ungroup
from support.facts.worker import CallFailed, Worker

CPU_SECONDS = 1
MAX_FORMULA_CHARS = 400
SPARE_ATOMS = 1
"""How many more numbers and letters than the gold answer a finished one may have."""

_FUNCTIONS = "arcsin|arccos|arctan|sinh|cosh|tanh|sin|cos|tan|cot|sec|csc|log|ln|pi"
_BRACKETED = r"\(((?:[^()]|\([^()]*\))*)\)"
_TO_LATEX = [
    (r"(?:√|\\?sqrt)\s?(\d+|[a-z]\b)", r"\\sqrt{\1}"),
    (rf"(?:√|\\?sqrt) ?{_BRACKETED}", r"\\sqrt{\1}"),
    (rf"\\?exp ?{_BRACKETED}", r"e^{\1}"),
    (rf"(?<![\\a-zA-Z])({_FUNCTIONS})(?![a-z])", r"\\\1"),
    ("π", r"\\pi "),
    (r"±|\+/-", r"\\pm "),
    (r"≤|<=|\\leq?(?:slant)?(?![a-z])", r"\\le "),
    (r"≥|>=|\\geq?(?:slant)?(?![a-z])", r"\\ge "),
    (r"≠|!=|\\neq?(?![a-z])|\\not ?=", r"\\ne "),
    (r"∞|(?<!\\)\b(?:infinity|inf)\b", r"\\infty "),
    (r"∪|(?<=[)\]]) ?U ?(?=[(\[])", r"\\cup "),
    ("∈", r"\\in "),
    ("{bmatrix}", "{pmatrix}"),
    (r"\^(-?\d+)", r"^{\1}"),
    (rf"\^{_BRACKETED}", r"^{\1}"),
    (r"(?<=.)≈.*", ""),
    (r"\A\{(.*,.*)\}\Z", r"\\{\1\\}"),
]
_TO_LATEX_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _TO_LATEX]
_COMMAND = r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+"
_MATHEMATICS = re.compile(r"[\d@]|\w ?[-+*/^<>=] ?[\w(]|\A-?[a-z]\Z")
_WORDS = re.compile(r"[a-zA-Z]{4}|[a-zA-Z]{2}(?: +\w|-[a-z]|:)|[\w,] +[a-zA-Z]{2}")
_CODE = re.compile(r"[a-zA-Z]\d|\d ?: ?\d|\d/\d+/\d|(?<![\d.])0\d")
_TRAILING_UNIT = re.compile(r"([\d})\]]|\\pi) +(?!squared|cubed)(?:(?:square|cubic) )?[a-zA-Z]{2,} *(?:\^\{\d\})?\Z")
_ATOM = re.compile(r"\\(?:begin|end)\{\w+\}|\\frac|(\d+(?:\.\d+)?|\\[a-zA-Z]+|[a-zA-Z]|!)")
_NUMERIC_POWER = re.compile(r"\d\^\{\d")
# 3 + 1 or 2 * 5, left undone. Not the 3 + 2 of 3 + 2i.
_UNDONE = re.compile(r"(?:\A|(?<=[-+(]))[\d.]+[-+*][\d.]+(?=\Z|[-+*)])")


def latex(text: str) -> str:
    """Tidy text as LaTeX, with one symbol for each relation, and without a closing full stop."""
    text = ungroup(text).strip().rstrip(". ")
    for pattern, replacement in _TO_LATEX_PATTERNS:
        text = pattern.sub(replacement, text)
    return text.strip()


def as_formula(text: str) -> str | None:
    """Tidy text as LaTeX without its unit. None if it has words, or is a code such as 3f2a, a time or a date."""
    if len(text) > MAX_FORMULA_CHARS or "box" in text:  # math-verify would read a box alone.
        return None
    formula = _TRAILING_UNIT.sub(r"\1", latex(text))
    bare = re.sub(_COMMAND, "@", formula)
    is_formula = bare.isascii() and _MATHEMATICS.search(bare) and not _WORDS.search(bare) and not _CODE.search(bare)
    return formula if is_formula else None


def skeleton(formula: str) -> str:
    """A form in which two spellings of one formula are equal: without spaces, braces or needless signs for times."""
    text = flatten_fractions(re.sub(r"([\^_])\{(\w+)\}", r"\1\2", formula))
    text = re.sub(r"(?<=\d) +(?=\d)", "~", text).replace(" ", "")
    text = re.sub(r"(?<!\d)\*|\*(?!\d)", "", text)
    return text.replace("{", "(").replace("}", ")")


def same_formula(given: str, gold: str, question: str) -> bool | None:
    """Whether one formula equals the gold one, and is worked as far. The question's own formula equals it too."""
    if skeleton(given) == skeleton(gold):
        return True
    if "_" in gold + given or _UNDONE.search(skeleton(gold)):  # math-verify drops a base, and works out 1914-1918.
        return True if skeleton(given) == skeleton(gold).partition("_")[0] else None
    has, needs = _atoms(given), _atoms(gold)
    variables, allowed = ({atom for atom in atoms if atom.isalpha()} - {"e", "i"} for atoms in (has, needs))
    if _UNDONE.search(skeleton(given)):
        return False
    if allowed and variables - allowed:  # math-verify takes R for r.
        return None if set(map(str.lower, variables)) == set(map(str.lower, allowed)) else False
    if not (equal := _equivalent(gold, given)) or has == needs:
        return equal
    asked = _asked(question)
    if len(has) > 1 and skeleton(given) in skeleton(asked):
        return False
    # Only the question's numbers, and other ones than the gold answer has: it may be the question rearranged.
    numbers, wanted = ({atom for atom in atoms if atom[0].isdecimal()} for atoms in (has, needs))
    is_rearranged = numbers and numbers != wanted and numbers <= _atoms(asked).keys()
    spare = SPARE_ATOMS * (1 + gold.count("&") + gold.count("\\\\") + gold.count(",") + 4 * gold.count("\\pm"))
    operations = (has.keys() - needs.keys()) & {"!", *(f"\\{name}" for name in _FUNCTIONS.split("|"))}
    unworked = operations or (allowed and _NUMERIC_POWER.search(given) and not _NUMERIC_POWER.search(gold))
    return None if is_rearranged or unworked or has.total() > needs.total() + spare else True


@functools.lru_cache(256)
def _asked(question: str) -> str:
    return latex(tidy(question).replace("≈", " "))


def _atoms(formula: str) -> Counter[str]:
    """The numbers other than 1, the letters and the named operations."""
    return Counter(atom for atom in _ATOM.findall(formula) if atom not in ("", "1"))


def _verify(gold: str, given: str) -> bool | None:
    import math_verify
    import sympy

    def parse(formula: str) -> list:
        # Units are gone by now, and its own list of them would take the xy out of 5xy.
        usual = math_verify.LatexExtractionConfig()
        config = [replace(usual, normalization_config=replace(usual.normalization_config, units=False))]
        return math_verify.parse(f"${formula}$", config, "no_fallback", "first_match", parsing_timeout=None)

    wanted, found = parse(gold), parse(given)
    if not wanted or not found:
        return None
    if all(isinstance(value, sympy.Expr) and value.is_number for value in (wanted[0], found[0])):
        # math-verify's tolerance is absolute, under which all very small numbers are equal.
        expected, actual = sympy.N(wanted[0], 40), sympy.N(found[0], 40)
        tolerance = 1e-6 if wanted[0].has(sympy.Float) or found[0].has(sympy.Float) else 1e-30
        return bool(expected == actual or abs(sympy.N(expected - actual)) <= tolerance * abs(expected))
    return math_verify.verify(wanted, found, allow_set_relation_comp=True, timeout_seconds=None)


def _load() -> Callable[[str, str], bool | None]:
    logging.disable()
    _verify("1+x", "x+1")
    return _verify


_worker = Worker(_load, seconds=30, cpu_seconds=CPU_SECONDS)


@functools.lru_cache(4096)
def _equivalent(gold: str, given: str) -> bool | None:
    try:
        return _worker(gold, given)
    except CallFailed:  # It took too long, or SymPy raised on nonsense.
        return None
