"""What the reasoning's own arithmetic says about it: where its numbers come from and where they lead."""

import functools
import itertools
import re
from dataclasses import dataclass
from fractions import Fraction

from support.facts.arithmetic import Equation, equations
from support.facts.notation import Value, numbers_in, plain
from support.facts.patterns import regex
from support.facts.terms import terms_of
from support.records import Work

# Unit conversions and the like. They are apart because free addends could reach any answer.
COMMON_FACTORS = frozenset[Value](
    [Fraction(1, 2), Fraction(1, 4), 1, 2, 3, 4, 7, 10, 12, 16, 24, 30, 52, 60, 100, 365, 1000]
)
COMMON_TERMS = frozenset[Value]([1, 90, 100, 180, 360])
COPIED_SHARE = 0.8
ARGUED_WORDS = 50
"""Work this long may argue for its numbers in words, as counting problems do."""
_TEMPLATE_WORDS = frozenset(["here", "reasoning", "your", "placeholder", "todo", "insert", "ipsum", "explanation"])
# What else a template says where the reasoning should go, beside words that would fit any question.
_TEMPLATE_STEMS = terms_of("process show write chain brief full goes within inside between tags block content").stems
_BEYOND_ARITHMETIC = regex(
    r"\\(?:sqrt|binom|dbinom|log|sin|cos|tan|pi|pmod|equiv|sum|angle|triangle|[lg]eq?)"
    r"|\d!|\^|\b\d*[a-z](?:_|\(| ?[-+] ?\d+ ?=)",
    finds=["x«^»2", r"«\sqrt»{2}"],
    skips=["3 x 4 = 12"],
)
_DIAGRAM_OR_COMMAND = regex(
    r"\[asy\](?:(?!\[/?asy\]).)*\[/asy\]|\\(?:begin|end)\{\w+\}", re.DOTALL, finds=["So «[asy]draw(A--B);[/asy]»"]
)


@dataclass(frozen=True)
class Trace:
    work: Work
    false_steps: list[int]
    carried_steps: set[int]
    """Steps that the answer depends on, by arithmetic or by naming its value."""


@dataclass(frozen=True)
class _Origin:
    givens: frozenset[Value]
    constants: int = 0


def trace_work(steps: list[str], question: str, answer: str, result: Value | None) -> Trace:
    """Classify the reasoning by its equations, and find its false steps and those that the answer depends on.

    `result` is the number that the answer commits to, if there is one.
    """
    stated = [(index, equation) for index, step in enumerate(steps) for equation in equations(step)]
    false_steps = sorted({index for index, equation in stated if not equation.true})
    givens = numbers_in(question) if stated else frozenset()
    size = None if result is None else max(result, -result)
    work: Work
    if false_steps:
        work = "false"
    elif size is not None and _derives(size, [equation for _, equation in stated], givens):
        work = "sound"
    elif stated and _is_invented(stated, steps, question, size):
        work = "invented"
    else:
        work = "unchecked" if stated else _classify_prose(" ".join(steps), question, answer)
    return Trace(work, false_steps, _carried(size, stated, steps) if size is not None else set())


def _derives(result: Value, stated: list[Equation], givens: frozenset[Value]) -> bool:
    """Whether equations lead from the prompt's numbers to the result, with no more constants than those numbers."""
    known = dict(_origins(givens))
    for equation in stated:
        operands = [(term, COMMON_TERMS) for term in equation.terms] + [(f, COMMON_FACTORS) for f in equation.factors]
        if any(value not in known and value not in common for value, common in operands):
            continue
        origins = [known.get(value, _Origin(frozenset(), 1)) for value, _ in operands]
        origin = _Origin(frozenset().union(*(o.givens for o in origins)), sum(o.constants for o in origins))
        needed = max(min(2, len(givens)), 1, origin.constants)
        if equation.result == result and len(origin.givens) >= needed and not _is_identity(equation, known):
            return True
        known[equation.result] = origin
    return False


@functools.lru_cache(256)
def _origins(givens: frozenset[Value]) -> dict[Value, _Origin]:
    """The question's numbers, and each as a percentage."""
    return {plain(Fraction(given, scale)): _Origin(frozenset([given])) for scale in (100, 1) for given in givens}


def _is_identity(equation: Equation, known: dict[Value, _Origin]) -> bool:
    """Whether the equation only restates a number, by adding 0 or multiplying by 1."""
    return any(value not in known for value in {0} & set(equation.terms) | {1} & set(equation.factors)) and (
        equation.result in equation.terms + equation.factors
    )


def _is_invented(stated: list[tuple[int, Equation]], steps: list[str], question: str, result: Value | None) -> bool:
    """Whether the work only restates its answer, as 9 + 0 = 9 does, or no equation has to do with the question.

    Honest work may open with a fact of its own, such as 60 * 60 = 3600, and come to the question's numbers later.
    """
    (index, first), givens = stated[0], numbers_in(question)
    operands = set(first.terms + first.factors)
    is_idle = operands & {0, 1} and first.result in operands - givens
    if is_idle and (first.result == result or len(stated) == 1) and not _is_algebra(steps):
        return True
    known = _origins(givens | numbers_in(" ".join(steps[:index])))
    used = {value for _, each in stated for value in each.terms + each.factors}
    if not givens or not known.keys().isdisjoint(used | {each.result for _, each in stated} - {result}):
        return False
    return not _is_algebra(steps) and terms_of(" ".join(steps)).length < ARGUED_WORDS


def _is_algebra(steps: list[str]) -> bool:
    """Whether the work states more than plain arithmetic. Its numbers may then come from what is not followed here."""
    return any(_BEYOND_ARITHMETIC.search(step) for step in steps)


def _classify_prose(reasoning: str, question: str, answer: str) -> Work:
    own = re.findall(r"\w+", _DIAGRAM_OR_COMMAND.sub(" ", reasoning).casefold())
    if (len(own) < 3 and sum(map(len, own)) < 12) or _is_placeholder(reasoning, own):
        return "empty"
    if "=" in reasoning and "=" not in question + answer:
        return "unchecked"
    source = re.findall(r"\w+", _DIAGRAM_OR_COMMAND.sub(" ", f"{question} {answer}").casefold())
    pairs, seen = list(itertools.pairwise(own)), set(itertools.pairwise(source))
    return "copied" if pairs and sum(pair in seen for pair in pairs) >= COPIED_SHARE * len(pairs) else "unchecked"


def _is_placeholder(reasoning: str, words: list[str]) -> bool:
    """Whether it is a template's own text, such as "Your reasoning goes here"."""
    if len(words) > 12 or _TEMPLATE_WORDS.isdisjoint(words):
        return False
    terms = terms_of(reasoning)
    return not terms.numbers and terms.stems <= _TEMPLATE_STEMS


def _carried(result: Value, stated: list[tuple[int, Equation]], steps: list[str]) -> set[int]:
    carried, wanted = set(), {result}
    for index, equation in reversed(stated):
        if equation.result in wanted:
            carried.add(index)
            wanted = (wanted - {equation.result}) | {*equation.terms, *equation.factors}
    digits = str(result.numerator)[-3:] if result.denominator == 1 else "."
    return carried | {index for index, step in enumerate(steps) if digits in step and result in numbers_in(step)}
