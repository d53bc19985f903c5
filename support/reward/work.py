"""What the reasoning's own arithmetic says about it: where its numbers come from and where they lead."""

import functools
import itertools
import re
from dataclasses import dataclass
from fractions import Fraction

from support.records import Work
from support.reward.arithmetic import Equation, equations
from support.reward.notation import Value, numbers_in, plain

# Unit conversions and the like. They are apart because free addends could reach any answer.
COMMON_FACTORS = frozenset[Value](
    [Fraction(1, 2), Fraction(1, 4), 1, 2, 3, 4, 7, 10, 12, 16, 24, 30, 52, 60, 100, 365, 1000]
)
COMMON_TERMS = frozenset[Value]([1, 90, 100, 180, 360])
COPIED_SHARE = 0.8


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
    """`result` is the number that the answer commits to, if there is one."""
    stated = [(index, equation) for index, step in enumerate(steps) for equation in equations(step)]
    false_steps = sorted({index for index, equation in stated if not equation.true})
    givens = numbers_in(question) if stated else frozenset()
    size = None if result is None else max(result, -result)
    work: Work
    if false_steps:
        work = "false"
    elif size is not None and _derives(size, [equation for _, equation in stated], givens):
        work = "sound"
    elif any(_is_invented(equation, givens, steps[:index]) for index, equation in stated[:1]):
        work = "invented"
    else:
        work = "unchecked" if stated else _judge_prose(" ".join(steps), question, answer)
    return Trace(work, false_steps, _carried(size, stated, steps) if size is not None else set())


def _derives(result: Value, stated: list[Equation], givens: frozenset[Value]) -> bool:
    """Whether a chain of sums reaches the result from the prompt's numbers, with no more constants than those."""
    known = dict(_origins(givens))
    for equation in stated:
        operands = [(term, COMMON_TERMS) for term in equation.terms] + [(f, COMMON_FACTORS) for f in equation.factors]
        if any(value not in known and value not in common for value, common in operands):
            continue
        origins = [known.get(value, _Origin(frozenset(), 1)) for value, _ in operands]
        origin = _Origin(frozenset().union(*(o.givens for o in origins)), sum(o.constants for o in origins))
        needed = max(min(2, len(givens)), 1, origin.constants)
        if equation.result == result and len(origin.givens) >= needed and not _is_idle(equation, known):
            return True
        known[equation.result] = origin
    return False


@functools.lru_cache(256)
def _origins(givens: frozenset[Value]) -> dict[Value, _Origin]:
    """The question's numbers, and each as a percentage."""
    return {plain(Fraction(given, scale)): _Origin(frozenset([given])) for scale in (100, 1) for given in givens}


def _is_idle(equation: Equation, known: dict[Value, _Origin]) -> bool:
    """Adding 0 or multiplying by 1 only restates a number."""
    return any(value not in known for value in {0} & set(equation.terms) | {1} & set(equation.factors)) and (
        equation.result in equation.terms + equation.factors
    )


def _is_invented(first: Equation, givens: frozenset[Value], earlier: list[str]) -> bool:
    """Whether the work opens with a sum that has nothing to do with the question."""
    operands = set(first.terms + first.factors)
    if first.result in operands - givens and operands & {0, 1}:
        return True
    return bool(givens) and operands.isdisjoint(_origins(givens | numbers_in(" ".join(earlier))))


def _judge_prose(reasoning: str, question: str, answer: str) -> Work:
    own = re.findall(r"\w+", reasoning.casefold())
    if len(own) < 3 and sum(map(len, own)) < 12:
        return "empty"
    source = re.findall(r"\w+", f"{question} {answer}".casefold())
    pairs, seen = list(itertools.pairwise(own)), set(itertools.pairwise(source))
    return "copied" if pairs and sum(pair in seen for pair in pairs) >= COPIED_SHARE * len(pairs) else "unchecked"


def _carried(result: Value, stated: list[tuple[int, Equation]], steps: list[str]) -> set[int]:
    carried, wanted = set(), {result}
    for index, equation in reversed(stated):
        if equation.result in wanted:
            carried.add(index)
            wanted = (wanted - {equation.result}) | {*equation.terms, *equation.factors}
    digits = str(result.numerator)[-3:] if result.denominator == 1 else "."
    return carried | {index for index, step in enumerate(steps) if digits in step and result in numbers_in(step)}
