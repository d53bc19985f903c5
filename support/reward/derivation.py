"""What the true arithmetic in a solution reaches: the answer, and the reference's intermediate results.

Each result is traced back to the question's numbers that went into it. False steps are passed
over, so showing one never takes anything away.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from support.reward.arithmetic import true_equations
from support.reward.memo import memo
from support.reward.notation import NUMBER, flatten_fractions, spell_in_digits, tidy, ungroup
from support.reward.terms import Value, plain, terms_of
from support.reward.work import COMMON_FACTORS, COMMON_TERMS
from support.steps import cut_steps

# Honest work seldom has this many calculations that lead nowhere, or that try the same numbers in another way.
LISTED_DEAD_ENDS, LISTED_RIVALS = 3, 2
_TERMS, _FACTORS = (frozenset(map(plain, common)) for common in (COMMON_TERMS, COMMON_FACTORS))

Uses = dict[Value, int]
"""How often each of the question's numbers is used."""


@dataclass(frozen=True)
class Derivation:
    reaches_answer: bool
    progress: float | None
    needed_steps: frozenset[int]
    """Steps whose results lead to the answer or are the reference's."""


@dataclass(frozen=True)
class _Calculation:
    result: Value
    operands: tuple[Value, ...]
    unusual: frozenset[Value]
    """Operands that are not common constants."""


@dataclass(frozen=True, slots=True)
class _Origin:
    uses: Uses
    constants: int = 0


@dataclass(frozen=True)
class _Problem:
    givens: Uses
    known: dict[Value, _Origin]
    """The givens, and other forms of them, such as 0.2 for 20%."""
    supplied: frozenset[Value] = frozenset()
    """Numbers that the reference uses without working them out."""
    milestones: tuple[tuple[Value, Uses], ...] = ()
    needed: Uses | None = None
    """What the answer is made from, if the reference shows it."""


def derive(steps: Sequence[str], question: str, reference: str | None, answers: Iterable[Value]) -> Derivation:
    """`answers` are the values that the completion's answer may stand for."""
    problem, wanted = _problem(question, reference), set(answers)
    stated = [(index, each) for index, step in enumerate(steps) for each in _calculations(step)]
    traced = _trace([each for _, each in stated], problem)
    reaches = any(value in wanted and _suffices(origin, problem) for value, origin in traced)
    progress, milestones = None, {value for value, _ in problem.milestones}
    if problem.milestones:
        reached = sum(
            any(value == milestone and _covers(origin.uses, uses) for value, origin in traced)
            for milestone, uses in problem.milestones
        )
        listed = reached and _is_listing([each for _, each in stated], milestones)
        progress = 0.0 if listed else reached / len(problem.milestones)
    needed, wanted = set(), wanted | milestones
    for index, each in reversed(stated):
        if each.result in wanted:
            needed.add(index)
            wanted.update(each.operands)
    return Derivation(reaches, progress, frozenset(needed))


@memo
def _calculations(step: str) -> tuple[_Calculation, ...]:
    found = []
    for equation in true_equations(step):
        terms, factors = tuple(map(plain, equation.terms)), tuple(map(plain, equation.factors))
        unusual = (frozenset(terms) - _TERMS) | (frozenset(factors) - _FACTORS)
        found.append(_Calculation(plain(equation.result), terms + factors, unusual))
    return tuple(found)


def _trace(stated: Sequence[_Calculation], problem: _Problem) -> list[tuple[Value, _Origin]]:
    """The results whose operands all come from the question, from earlier results or from constants."""
    known, traced = dict(problem.known), []
    for each in stated:
        if any(value not in known and value not in problem.supplied for value in each.unusual):
            continue
        uses: Uses = {}
        constants = 0
        for value in each.operands:
            source = known.get(value)
            constants += source.constants if source else 1
            for given, count in source.uses.items() if source else ():
                uses[given] = min(uses.get(given, 0) + count, problem.givens[given])
        if not uses:
            continue
        origin = _Origin(uses, min(constants, len(known)))
        traced.append((each.result, origin))
        # A number that arises twice may be meant either way, so more work never makes it worth less.
        if earlier := known.get(each.result):
            either = {given: max(uses.get(given, 0), earlier.uses.get(given, 0)) for given in uses | earlier.uses}
            origin = _Origin(either, min(origin.constants, earlier.constants))
        known[each.result] = origin
    return traced


def _covers(uses: Uses, needed: Uses) -> bool:
    return all(uses.get(given, 0) >= count for given, count in needed.items())


def _suffices(origin: _Origin, problem: _Problem) -> bool:
    """Whether a result rests on enough of the question to be its answer, and not a way to arrive at a guess."""
    used = sum(origin.uses.values())
    if problem.needed is not None:
        return _covers(origin.uses, problem.needed) and origin.constants <= used + len(problem.supplied)
    # "One" is as often a word as a quantity.
    givens = problem.givens.keys() - {1}
    if givens <= origin.uses.keys():
        return origin.constants <= used
    return len(origin.uses) - origin.constants > max(len(givens) / 2, 1)


def _is_listing(stated: Sequence[_Calculation], milestones: set[Value]) -> bool:
    """Whether the work tries the same numbers in many ways, as a search for the reference's results would."""
    distinct = {(frozenset(each.operands), each.result) for each in stated}
    uses = Counter(value for operands, _ in distinct for value in operands)
    tries = Counter(operands for operands, _ in distinct)
    astray = [(operands, result) for operands, result in distinct if result not in milestones]
    dead_ends = {
        result for operands, result in astray if result not in uses and all(uses[value] > 1 for value in operands)
    }
    rivals = sum(min(count, tries[each] - 1) for each, count in Counter(each for each, _ in astray).items())
    return len(dead_ends) >= LISTED_DEAD_ENDS or rivals >= LISTED_RIVALS


@functools.lru_cache(256)
def _problem(question: str, reference: str | None) -> _Problem:
    givens = dict(Counter(terms_of(question).numbers))
    known = _other_forms(question, givens) | {given: _Origin({given: 1}) for given in givens}
    steps = [reference[start:end] for start, end in cut_steps(reference, (0, len(reference)))] if reference else []
    stated = [each for step in steps for each in _calculations(step)]
    if not stated:
        return _Problem(givens, known)
    # The last result that the reference names is its answer, unless it goes on in words or in algebra.
    final = stated[-1].result
    is_final = final in next(numbers for step in reversed(steps) if (numbers := terms_of(step).numbers))
    supplied, seen = set[Value](), set(known)
    for each in stated:
        supplied |= each.unusual - seen
        seen.add(each.result)
    traced = _trace(stated, _Problem(givens, known, frozenset(supplied)))
    ending = traced[-1] if is_final and traced and traced[-1][0] == final else None
    distinct = {(value, frozenset(origin.uses.items())): (value, origin.uses) for value, origin in traced}
    milestones = tuple(each for each in distinct.values() if not ending or each != (final, ending[1].uses))
    needed = ending[1].uses if ending and not supplied else None
    return _Problem(givens, known, frozenset(supplied), milestones, needed)


def _other_forms(question: str, givens: Uses) -> dict[Value, _Origin]:
    """Percentages and cents as decimals, what a percentage leaves or makes, and fractions as one number."""
    forms = {plain(Fraction(given, 100)): _Origin({given: 1}) for given in givens if given % 100}
    text = re.sub(r"[()]", "", flatten_fractions(spell_in_digits(ungroup(tidy(question)))))
    for top, bottom in re.findall(rf"({NUMBER})(?: ?%|/({NUMBER}))", text):
        parts = [plain(Fraction(part)) for part in (top, bottom) if part]
        if all(part and part in givens for part in parts):
            share = Fraction(top) / Fraction(bottom or 100)
            values = [share] if bottom else [share, abs(1 - share), 1 + share]
            forms |= {plain(value): _Origin(dict.fromkeys(parts, 1)) for value in values}
    return forms
