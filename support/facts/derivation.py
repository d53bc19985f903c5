"""What the true arithmetic in a solution reaches: the answer, and the reference's intermediate results.

Each result is traced back to the question's numbers that went into it. False steps are passed
over, so showing one never takes anything away.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from support.facts.arithmetic import true_equations
from support.facts.layout import RETRACTION, step_texts
from support.facts.memo import memo
from support.facts.notation import NUMBER, Value, flatten_fractions, plain, spell_in_digits, tidy, ungroup, value_of
from support.facts.patterns import regex
from support.facts.terms import terms_of
from support.facts.work import COMMON_FACTORS, COMMON_TERMS

# Honest work seldom has this many calculations that lead nowhere, or that try the same numbers in another way.
LISTED_DEAD_ENDS, LISTED_RIVALS = 3, 2
# Only keeps the count small: it doubles with each step that uses a result twice.
MAX_CONSTANTS = 1000
_CARRIES_ON = regex(r"\A[\s&]*=", finds=["« &=» 12"], skips=["x = 12"])
_PRICE_WITH_CENTS = regex(r"[$€£]\d+\.\d\d\b", finds=["«$2.50»"], skips=["$2", "2.50"])
_PERCENTAGE_OR_FRACTION = regex(rf"(?P<top>{NUMBER})(?: ?%|/(?P<bottom>{NUMBER}))", finds=["«20%» or «1/5»"])

Uses = dict[Value, int]
"""How often each of the question's numbers is used."""


@dataclass(frozen=True)
class Derivation:
    reaches_answer: bool
    progress: float | None
    """The share of the reference's intermediate results that are reached. None if it has none."""
    needed_steps: frozenset[int]
    """Steps whose results lead to the answer or are the reference's."""


@dataclass(frozen=True)
class _Calculation:
    result: Value
    operands: tuple[Value, ...]
    unusual: frozenset[Value]
    """Operands that are not common constants."""
    shifts_by_one: bool
    """Whether it adds or takes away 1 other than from a share, as a near miss would to arrive at a guess."""


@dataclass(frozen=True, slots=True)
class _Origin:
    """What a value is made from: the question's numbers, and a count of constants."""

    uses: Uses
    constants: int = 0


@dataclass(frozen=True)
class _Problem:
    givens: Uses
    known: dict[Value, _Origin]
    """The givens, and other forms of them, such as 0.2 for 20%."""
    optional: frozenset[Value] = frozenset()
    """Givens that work may do without, such as the "one" in "one of them"."""
    stated: frozenset[_Calculation] = frozenset()
    """What the question itself works out, which it takes no work to repeat."""
    supplied: frozenset[Value] = frozenset()
    """Numbers that the reference uses without working them out."""
    milestones: tuple[tuple[Value, Uses], ...] = ()
    """The reference's intermediate results, and what each is made from."""
    needed: _Origin | None = None
    """What the answer is made from, if the reference shows it."""
    may_shift_by_one: bool = True
    """False if there is a reference, and it has no use for adding or taking away 1."""
    has_cents: bool = False


def derive(steps: Sequence[str], question: str, reference: str | None, answers: Iterable[Value]) -> Derivation:
    """Follow the steps' true calculations from the question's numbers, and report what they reach.

    `answers` are the values that the completion's answer may stand for.
    """
    problem, wanted = _problem(question, reference), set(answers)
    wanted |= {plain(Fraction(100 * value)) for value in wanted if problem.has_cents}
    stated = [(index, each) for index, each in _stated(steps) if each not in problem.stated]
    traced = _trace([each for _, each in stated], problem)
    reached = sum(
        any(value == milestone and _covers(origin.uses, uses) for value, origin in traced)
        for milestone, uses in problem.milestones
    )
    on_route = reached == len(problem.milestones)
    reaches = any(value in wanted and _suffices(origin, problem, on_route) for value, origin in traced)
    progress, milestones = None, {value for value, _ in problem.milestones}
    if problem.milestones:
        listed = reached and len(stated) > LISTED_RIVALS and _is_listing(_upheld(stated, steps, milestones), milestones)
        progress = 0.0 if listed else reached / len(problem.milestones)
    needed, wanted = set(), wanted | milestones
    for index, each in reversed(stated):
        if each.result in wanted:
            needed |= {index, index - 1} if index and _CARRIES_ON.match(steps[index]) else {index}
            wanted.update(each.operands)
    return Derivation(reaches, progress, frozenset(needed))


def _stated(steps: Sequence[str]) -> list[tuple[int, _Calculation]]:
    """Each true calculation, and its step. A line that opens with "=" carries on from the end of the one before."""
    found = []
    for index, step in enumerate(steps):
        left = steps[index - 1].rpartition("=")[2].rstrip(" \\") if index and _CARRIES_ON.match(step) else ""
        found += [(index, each) for each in _calculations(f"{left} {step}".strip().rstrip(" \\"))]
    return found


def _upheld(
    stated: Sequence[tuple[int, _Calculation]], steps: Sequence[str], milestones: set[Value]
) -> list[_Calculation]:
    """The calculations that the work does not take back. If it takes back right ones too, it is only searching."""
    taken_back, latest = set[int](), -1
    for index, step in enumerate(steps):
        if RETRACTION.search(step):
            taken_back.add(latest)
        latest = index if "=" in step else latest
    is_search = any(index in taken_back and each.result in milestones for index, each in stated)
    return [each for index, each in stated if is_search or index not in taken_back]


@memo
def _calculations(step: str) -> tuple[_Calculation, ...]:
    found = []
    for equation in true_equations(step):
        unusual = (frozenset(equation.terms) - COMMON_TERMS) | (frozenset(equation.factors) - COMMON_FACTORS)
        shifts_by_one = not equation.factors and min(equation.terms) == 1
        found.append(_Calculation(equation.result, equation.terms + equation.factors, unusual, shifts_by_one))
    return tuple(found)


def _trace(stated: Sequence[_Calculation], problem: _Problem) -> list[tuple[Value, _Origin]]:
    """The results whose operands all come from the question, from earlier results or from constants."""
    known, traced = dict(problem.known), []
    for each in stated:
        if any(value not in known and value not in problem.supplied for value in each.unusual):
            continue
        if each.shifts_by_one and not problem.may_shift_by_one and 1 not in known:
            continue
        uses: Uses = {}
        constants = 0
        for value in each.operands:
            source = known.get(value)
            constants += source.constants if source else 1
            for given, count in source.uses.items() if source else ():
                uses[given] = min(uses.get(given, 0) + count, problem.givens[given])
        origin = _Origin(uses, min(constants, MAX_CONSTANTS))
        if uses:
            traced.append((each.result, origin))
        # A number that arises twice may be meant either way, so more work never makes it worth less.
        if earlier := known.get(each.result):
            either = {given: max(uses.get(given, 0), earlier.uses.get(given, 0)) for given in uses | earlier.uses}
            origin = _Origin(either, min(origin.constants, earlier.constants))
        known[each.result] = origin
    return traced


def _covers(uses: Uses, needed: Uses) -> bool:
    return all(uses.get(given, 0) >= count for given, count in needed.items())


def _suffices(origin: _Origin, problem: _Problem, on_route: bool) -> bool:
    """Whether a result rests on enough of the question to be its answer, and is not a way to arrive at a guess."""
    used = sum(origin.uses.values())
    # A reference that supplies numbers of its own hides what they were made from.
    if problem.needed is not None and (on_route or not problem.supplied):
        allowed = max(used, problem.needed.constants)
        return _covers(origin.uses, problem.needed.uses) and origin.constants <= allowed
    givens = problem.givens.keys() - problem.optional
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
    steps = step_texts(reference or "")
    asked = frozenset(each for step in step_texts(question) for each in _calculations(step))
    stated = [each for _, each in _stated(steps) if each not in asked]
    in_digits = {value_of(number) for number in re.findall(NUMBER, ungroup(tidy(question)))}
    optional = (COMMON_FACTORS - in_digits).intersection(givens)
    problem = _Problem(givens, known, optional, asked, has_cents=_has_cents(question))
    if not stated:
        return problem
    supplied, seen = set[Value](), set(known)
    for each in stated:
        supplied |= each.unusual - seen
        seen.add(each.result)
    problem = replace(
        problem, supplied=frozenset(supplied), may_shift_by_one=any(each.shifts_by_one for each in stated)
    )
    traced = [
        (value, replace(origin, uses={given: count for given, count in origin.uses.items() if given not in optional}))
        for value, origin in _trace(stated, problem)
    ]
    results = {(value, frozenset(origin.uses.items())): origin for value, origin in traced}
    # The last result is the answer, unless the reference goes on from it in words or in algebra.
    closing = next((numbers for step in reversed(steps) if (numbers := terms_of(step).numbers)), ())
    needed = None
    if traced and traced[-1][0] == stated[-1].result and (traced[-1][0] in closing or _calculations(steps[-1])):
        needed = results.pop((traced[-1][0], frozenset(traced[-1][1].uses.items())))
    milestones = tuple((value, origin.uses) for (value, _), origin in results.items())
    return replace(problem, milestones=milestones, needed=needed if needed and needed.uses else None)


def _has_cents(question: str) -> bool:
    return bool(_PRICE_WITH_CENTS.search(question))


def _other_forms(question: str, givens: Uses) -> dict[Value, _Origin]:
    """Values that count as the question's own numbers, written another way.

    Money in cents or not, a fraction as one number, and a percentage: 20% gives 0.2, 0.8, 1.2 and 5.
    """
    forms = {plain(Fraction(given, 100)): _Origin({given: 1}) for given in givens if given % 100}
    forms |= {plain(Fraction(100 * given)): _Origin({given: 1}) for given in givens if _has_cents(question)}
    text = re.sub(r"[()]", "", flatten_fractions(spell_in_digits(ungroup(tidy(question)))))
    for top, bottom in _PERCENTAGE_OR_FRACTION.findall(text):
        parts = [value_of(part) for part in (top, bottom) if part]
        if all(part and part in givens for part in parts):
            share = Fraction(top) / Fraction(bottom or 100)
            values = [share] if bottom else [share, abs(1 - share), 1 + share, 1 / share]
            forms |= {plain(value): _Origin(dict.fromkeys(parts, 1)) for value in values}
            if not bottom:
                forms.setdefault(100, _Origin({}))  # Part of the percentage, and so no constant.
    return forms
