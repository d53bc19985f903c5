"""What a solution's arithmetic reaches: its answer, and the reference's calculations.

The true equations are run again with each of the question's numbers nudged. An answer that the
work derives moves with them, and moves as the reference's does. One that was guessed does not.
"""

import contextlib
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from support.facts.equations import OPERATORS, Equation, Term, stated_equations
from support.facts.layout import step_texts
from support.facts.numbers import DECIMAL, in_digits, plain_numbers, tidy

COMMON_FACTORS = frozenset(map(Fraction, [0.25, 0.5, 2, 3, 4, 7, 10, 12, 24, 30, 52, 60, 100, 365, 1000]))
"""Halves, doubles and changes of unit. No constant may be added, since that could reach any answer."""
SPARE_OPERATIONS = 2
"""Beyond those that it takes to combine the question's numbers."""
MAX_OPERATIONS = 150
MAX_ORIGINS = 8
"""A 4 may be the question's, or any of several earlier results. So many of its possible origins are followed."""


@dataclass(frozen=True)
class _Origin:
    """One way in which a value may come from the question's numbers."""

    value: float
    nudged: dict[Fraction, float] = field(default_factory=dict)
    """What the value becomes when each of those numbers is nudged."""
    uses: Counter[Fraction] = field(default_factory=Counter)
    operations: frozenset[int] = frozenset()
    is_plain: bool = True
    """It adds no constant, has no uncommon factor, and cancels no number out."""

    def at(self, given: Fraction) -> float:
        return self.nudged.get(given, self.value)

    def scaled(self, factor: float) -> "_Origin":
        return replace(self, value=factor * self.value, nudged={g: factor * v for g, v in self.nudged.items()})


Origins = dict[Fraction, list[_Origin]]
"""By value, without its sign."""


@dataclass(frozen=True)
class _Question:
    mentions: Counter[Fraction]
    in_digits: frozenset[Fraction]
    """A numeral in words is often no quantity: "the two of them"."""
    known: Origins
    """Its numbers, and their other forms: 20% gives 0.2, 0.8, 1.2 and 5."""
    has_cents: bool
    """Work may then count in cents, or not."""

    def coverage(self, origin: _Origin) -> Counter[Fraction]:
        return origin.uses & self.mentions


@dataclass(frozen=True)
class Route:
    departure: int | None
    """The step that leaves it, if one does."""
    is_complete: bool


def derives(answer: Fraction, stated: Sequence[Equation], question: str, reference: str | None = None) -> bool:
    """Whether true equations lead from the question's numbers to `answer`, and depend on them.

    If the reference's equations lead there too, the work must be the same function of those numbers,
    by any route. Otherwise it must use every number written in digits, with few constants and
    operations, and make whatever calculations the reference does state.
    """
    asked = _question(question)
    found = _reaching(abs(answer), stated, asked)
    if found and (targets := _targets(question, reference, abs(answer))):
        # Where the rest cancels out and leaves one of the question's numbers, any work at all is that function.
        if progress(stated, reference) != 1:
            targets = [target for target in targets if target.nudged.keys() != {abs(answer)}]
        return any(_same_function(origin, target, asked) for origin in found for target in targets)
    return any(_suffices(origin, abs(answer), asked) for origin in found) and progress(stated, reference) in (None, 1)


def progress(stated: Sequence[Equation], reference: str | None) -> float | None:
    """The share of the reference's calculations that the work makes, or None if it has none.

    One that is set up earns half, and the whole if it is true. One that carries on from the work's
    own slip counts as set up. Twice as many as the reference has are read, so a list gains little.
    """
    wanted = [term for equation in _reference(reference) if equation.true for term in _calculations(equation)]
    if not wanted:
        return None
    earned, read, slips = [0.0] * len(wanted), set(), dict[Fraction, Fraction]()
    for equation, term in ((each, term) for each in stated for term in _calculations(each)):
        read.add(_setup(term))
        if len(read) > 2 * len(wanted):
            break
        for setup, credit in ((_setup(term), 1 if equation.true else 0.5), (_setup(term, slips), 0.5)):
            matches = [index for index, each in enumerate(wanted) if _setup(each) == setup and earned[index] < credit]
            if matches:
                earned[matches[0]] = credit
                result = equation.result if term is equation.left else term.value
                slips[result] = wanted[matches[0]].value
                break
    return sum(earned) / len(wanted)


def follow_route(stated: Sequence[tuple[int, Equation]], reference: str | None, gold: Fraction | None) -> Route | None:
    """How the work keeps to the reference's calculations, in their order. `gold` is None unless it is a number.

    None if those do not end at it: work that makes the step which the reference hides would be blamed for that.
    """
    route = list(_reference(reference))
    if len(route) > 1 and route[-1].result == route[-2].result and route[-1].result not in route[-1].left.numbers:
        route.pop()  # A recap, which takes nothing from the step before it.
    ahead = [_setup(term) for equation in route for term in _calculations(equation)]
    if not ahead or gold not in (None, route[-1].result):
        return None
    for index, equation in stated:
        made = list(map(_setup, _calculations(equation)))
        if not equation.true or made != ahead[: len(made)]:
            return Route(index, is_complete=False)
        ahead = ahead[len(made) :]
    return Route(None, is_complete=not ahead)


def carried_steps(answer: Fraction, stated: Sequence[tuple[int, Equation]]) -> set[int]:
    """The steps whose stated results, true or not, went into the answer."""
    carried, wanted = set(), {abs(answer)}
    for index, equation in reversed(stated):
        if abs(equation.result) in wanted:
            carried.add(index)
            wanted.remove(abs(equation.result))
            wanted.update(map(abs, equation.left.numbers))
    return carried


def question_numbers(question: str) -> set[Fraction]:
    """Its numbers, in each form that work may use."""
    return set(_question(question).known)


def _calculations(equation: Equation) -> list[Term]:
    return [term for term in equation.left.walk() if term.symbol]


def _setup(term: Term, slips: dict[Fraction, Fraction] | None = None) -> tuple[str, tuple[Fraction, ...]]:
    operands = [(slips or {}).get(each.value, each.value) for each in term.operands]
    return term.symbol, tuple(sorted(operands) if term.symbol in "+*" else operands)


@functools.lru_cache(256)
def _reference(reference: str | None) -> list[Equation]:
    return [equation for _, equation in stated_equations(step_texts(reference or ""))]


@functools.lru_cache(256)
def _targets(question: str, reference: str | None, answer: Fraction) -> list[_Origin]:
    """How the reference makes the answer. Empty unless it shows that, from the question's numbers."""
    asked = _question(question)
    found = [origin for origin in _reaching(answer, _reference(reference), asked) if origin.nudged]
    sizes = [(asked.coverage(origin).total(), len(origin.operations)) for origin in found]
    # The reading that uses most of the question and of the reference is the one that was meant.
    meant = [origin for origin, size in zip(found, sizes, strict=True) if size == max(sizes)]
    # One number and a constant that was worked out in the head could be any guess.
    return [each for each in meant if max(sizes)[0] > 1 or each.is_plain or asked.mentions.total() == 1]


def _same_function(origin: _Origin, target: _Origin, asked: _Question) -> bool:
    moves_alike = all(_close(origin.at(given), target.at(given)) for given in target.uses)
    is_direct = len(origin.operations) <= 2 * len(target.operations) + SPARE_OPERATIONS
    return moves_alike and is_direct and asked.coverage(target) <= origin.uses


def _suffices(origin: _Origin, answer: Fraction, asked: _Question) -> bool:
    depends_on = origin.nudged.keys()
    allowed = len(depends_on) - 1 + SPARE_OPERATIONS
    allowed += sum(count - 1 for count in asked.coverage(origin).values())
    is_exact = math.isclose(origin.value, _as_float(answer), rel_tol=0.005)
    uses_all = bool(depends_on) and depends_on >= asked.in_digits
    return origin.is_plain and is_exact and uses_all and len(origin.operations) <= allowed


def _reaching(answer: Fraction, stated: Sequence[Equation], asked: _Question) -> list[_Origin]:
    results = _follow(stated, asked)
    scales = (1, 100, Fraction(1, 100)) if asked.has_cents else (1,)
    return [origin.scaled(float(scale)) for scale in scales for origin in results.get(answer / scale, [])]


def _follow(stated: Sequence[Equation], asked: _Question) -> Origins:
    """The origins of each result of a true equation."""
    known, results, numbering = dict(asked.known), Origins(), itertools.count()

    def origins(term: Term) -> list[_Origin]:
        if not term.symbol:
            found = known.get(abs(term.value)) or [_constant(abs(term.value))]
            return [origin.scaled(-1) for origin in found] if term.value < 0 else found
        first, second = term.operands
        pairs, number = itertools.product(origins(first), origins(second)), next(numbering)
        found = _fullest((_combine(term.symbol, *pair, number) for pair in pairs), asked)
        if term.symbol in "-/" and first.value == second.value:  # 83 / 83 is 1, wherever each 83 came from.
            return [replace(origin, nudged={}, is_plain=False) for origin in found]
        return found

    operations = 0
    for equation in (each for each in stated if each.true):
        operations += len(_calculations(equation))
        if operations > MAX_OPERATIONS:
            break
        found = origins(equation.left)
        for factor in (1, 100) if equation.percent else (1,):
            size = abs(equation.result) * factor
            scaled = [origin.scaled(-factor if equation.result < 0 else factor) for origin in found]
            results[size] = _fullest([*scaled, *results.get(size, [])], asked)
            # A value that is made from constants stays one, though the question has the same number.
            earlier = known.get(size, []) if any(origin.nudged for origin in found) else []
            known[size] = _fullest([*scaled, *earlier], asked)
    return results


def _fullest(origins: Iterable[_Origin | None], asked: _Question) -> list[_Origin]:
    """Those that use most of the question, with the fewest operations."""
    ranked = sorted(filter(None, origins), key=lambda each: (-asked.coverage(each).total(), len(each.operations)))
    return ranked[:MAX_ORIGINS]


def _combine(symbol: str, first: _Origin, second: _Origin, number: int | None = None) -> _Origin | None:
    """The origin of an operation's result, or None if it has no value once nudged. `number` names the operation."""
    apply = math.pow if symbol == "^" else OPERATORS[symbol]
    try:
        value = apply(first.value, second.value)
        nudged = {given: apply(first.at(given), second.at(given)) for given in first.nudged | second.nudged}
    except (ArithmeticError, ValueError):
        return None
    moved = {given: each for given, each in nudged.items() if not _close(each, value)}
    adds_constant = symbol in "+-" and not (first.uses and second.uses)
    is_plain = first.is_plain and second.is_plain and len(moved) == len(nudged) and not adds_constant
    if number is None:  # Another form of a number takes no operation.
        return _Origin(value, moved, first.uses + second.uses)
    return _Origin(value, moved, first.uses + second.uses, first.operations | second.operations | {number}, is_plain)


def _constant(value: Fraction | int) -> _Origin:
    return _Origin(_as_float(value), is_plain=value in COMMON_FACTORS)


def _as_float(value: Fraction | int) -> float:
    with contextlib.suppress(OverflowError):
        return float(value)
    return math.inf


def _close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-12)


@functools.lru_cache(256)
def _question(question: str) -> _Question:
    def givens(text: str) -> list[Fraction]:
        # The 1 of 1/4 is no quantity, since work may as well divide by 4.
        return list(map(Fraction, re.findall(DECIMAL, re.sub(r"(?<![\d.])1/(?=\d)", "", text))))

    digits, text = plain_numbers(tidy(question)), plain_numbers(in_digits(tidy(question)))
    written = frozenset(givens(digits))
    mentions = Counter(given for given in givens(text) if given != 1 or 1 in written)
    own = {g: _Origin(float(g), {g: float(g) * 1.0137 + 0.173}, Counter([g])) for g in mentions}
    known = {given: [origin] for given, origin in own.items()}

    def add_form(symbol: str, first: Fraction | int, second: Fraction | int) -> None:
        """An `int` is a constant, and a `Fraction` is known already."""
        one, other = (known[each][0] if isinstance(each, Fraction) else _constant(each) for each in (first, second))
        if form := _combine(symbol, one, other):
            known.setdefault(abs(OPERATORS[symbol](Fraction(first), second)), []).append(form)

    for top, bottom in dict.fromkeys(re.findall(rf"({DECIMAL})(?: ?%|/({DECIMAL}))", text)):
        part, whole = Fraction(top), Fraction(bottom or 100)
        if part and whole and (part in own or part == 1) and (whole in own or not bottom):
            add_form("/", part if part in own else 1, whole if bottom else 100)
            for symbol in "+-/":
                add_form(symbol, 1, part / whole)
    has_cents = bool(re.search(r"\d\.\d\d(?!\d)", text))
    for given in own:
        if has_cents:
            add_form("*", given, 100)
        if given < 100:  # It may be a price in cents.
            add_form("/", given, 100)
    return _Question(mentions, written, known, has_cents)
