"""Find the calculations that a solution states, and check them. Words between the numbers are passed over."""

import ast
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from support.facts.numbers import DECIMAL, plain_numbers, tidy

MAX_EQUATIONS = 200
MAX_TOKENS = 60
"""In one side of an equation."""
CONVERSIONS = (12, 60, 100, 1000, 10**6)
"""A result that is off by one of these factors may only be in other units."""

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}

_REWRITES = [
    (r"(?i)<<[^<>]{0,80}>>|\A\s*(?:[*•] +|\d{1,2}[.)] |step \d+ - )+", ""),  # calculator notes and list markers
    (r"(?:\\\\ ?)?&", ""),  # LaTeX's alignment
    (r"(?<=\d) : (?=\d)", " / "),
    (r"[<>!=]=|=>", " ; "),
    ("≈", "="),
    (r"\^\{(-?\d+)\}", r"^(\1)"),
    (r"(?<![\d./])(\d{1,20}) (\d{1,20}/\d{1,20})", r"(\1+\2)"),  # 1 1/2
    (r"(?<=/ )\d{1,20}/\d{1,20}", r"(\g<0>)"),  # The spacing of 6 / 3/4 says that 3/4 is one number.
    (r"(?<=[\w%)]) [xX] (?=[\d(.])|(?<=[\d%)])[xX] ?(?=[\d(.])", " * "),
    (r"(?<=[\d)])\((?=[\d(.-])", "*("),
]
_REWRITE_PATTERNS = [(re.compile(pattern), replacement) for pattern, replacement in _REWRITES]
_LETTERS = r"[^\W\d_]+"
# A word takes in a hyphen or a "per" before it, an apostrophe, and the brackets of a remark.
_TOKEN = re.compile(
    rf"{DECIMAL}(?: ?%)?|\([^()\d]{{2,80}}\)|(?:-|/ ?)?{_LETTERS}(?:'{_LETTERS})?(?:\.(?= ?[-+*/=]))?|\S"
)


class Term(NamedTuple):
    """A number, or an operation on two terms."""

    value: Fraction
    symbol: str = ""
    operands: tuple["Term", ...] = ()

    def walk(self) -> Iterator["Term"]:
        """Every term in it, operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    @property
    def numbers(self) -> list[Fraction]:
        return [each.value for each in self.walk() if not each.symbol]


@dataclass(frozen=True)
class Equation:
    left: Term
    result: Fraction
    """As stated. For 20%, this is 0.2."""
    true: bool | None
    """None if it does not hold as read, but units or its surroundings may explain that."""
    percent: bool = False


def stated_equations(steps: Sequence[str]) -> list[tuple[int, Equation]]:
    """The first MAX_EQUATIONS equations, each with its step. A line that opens with "=" carries on the one before."""

    def found() -> Iterator[tuple[int, Equation]]:
        with_sign = ((index, step) for index, step in enumerate(steps) if re.search("[=＝≈]", step))
        for index, step in itertools.islice(with_sign, MAX_EQUATIONS):
            carried = steps[index - 1].rpartition("=")[2] if index and step.lstrip("& ").startswith("=") else ""
            yield from ((index, each) for each in equations(carried.rstrip(" \\") + step.rstrip(" \\")))

    return list(itertools.islice(found(), MAX_EQUATIONS))


@functools.lru_cache(4096)
def equations(step: str) -> tuple[Equation, ...]:
    """The equations in a step whose left side is a calculation with numbers alone."""
    text = plain_numbers(tidy(step.replace("\\]", ";")))  # One displayed formula does not run into the next.
    for pattern, replacement in _REWRITE_PATTERNS:
        text = pattern.sub(replacement, text)
    sides = [_TOKEN.findall(side) for side in text.split("=", MAX_EQUATIONS)]
    found = (_equation(left[-MAX_TOKENS:], right[:MAX_TOKENS]) for left, right in itertools.pairwise(sides))
    return tuple(filter(None, found))


def _is_number(token: str) -> bool:
    return token.rstrip("% ")[-1:].isdecimal()


def _is_word(token: str) -> bool:
    return token.rstrip(".")[-1:].isalpha() or (len(token) > 1 and token.endswith(")"))


def _run(tokens: list[str]) -> int:
    """How many of the first tokens are arithmetic or words, before two numbers meet with no operator between."""
    after_number = False
    for index, token in enumerate(tokens):
        if _is_number(token):
            if after_number:
                return index
            after_number = True
        elif token in OPERATORS:
            after_number = False
        elif token not in ("(", ")") and not _is_word(token):
            return index
    return len(tokens)


def _equation(left: list[str], right: list[str]) -> Equation | None:
    start = len(left) - _run(left[::-1])
    while start < len(left) and not (_is_number(left[start]) or left[start] in ("(", "-")):
        start += 1
    end = _run(right)
    while end and not (_is_number(right[end - 1]) or right[end - 1] == ")"):
        end -= 1
    calculations = [term for term in map(_parse, _left_readings(left, start)) if term and term.symbol]
    if not calculations or not end or _is_word(right[0]):
        return None
    result, opening = _parse(right[:end]), _parse(right[: 2 if right[0] == "-" else 1])
    percent = right[end - 1].endswith("%") and result is not None and not result.symbol
    for calculation in calculations:
        if result and _agree(calculation, result.value, right[:end]):
            return Equation(calculation, result.value, True, percent)
        if result and percent and _agree(calculation, 100 * result.value, [right[end - 1].rstrip("% ")]):
            return Equation(calculation, 100 * result.value, True)
        # "5 + 3 = 8 * 2 = 16" is how people chain steps, not a claim that 8 is 16.
        if opening and opening.value == calculation.value:
            return Equation(calculation, opening.value, True)
    calculation = calculations[0]
    if not result:
        return opening and Equation(calculation, opening.value, None)
    is_plain = _stands_alone(left[:start], right[end:]) and _has_one_unit(left[start:], right[: end + 1], end)
    is_plain &= all(side.count("(") == side.count(")") for side in (left[start:], right[:end]))
    is_excused = _may_be_meant(calculation, result.value, left[start:] + right[:end], right[end:])
    return Equation(calculation, result.value, False if is_plain and not is_excused else None)


def _left_readings(left: list[str], start: int) -> Iterator[list[str]]:
    yield left[start:]
    if left[start : start + 1] == ["-"]:  # It may be a list's marker.
        yield left[start + 1 :]
    # In any language, a share before a number is a share of it: "20% of 50", "3/4 of 20".
    before = [token for token in left[:start] if not _is_word(token)]
    if before and before[-1].endswith("%"):
        yield [before[-1], "*", *left[start:]]
    elif before[-2:-1] == ["/"]:
        yield [*before[-3:], "*", *left[start:]]


def _parse(tokens: list[str]) -> Term | None:
    """The term that the tokens make without their words, or None if that is not plain arithmetic."""
    tokens = [token for token in tokens if not _is_word(token)]
    while tokens[:1] == ["("] and tokens.count("(") > tokens.count(")"):
        tokens = tokens[1:]
    while tokens[-1:] == [")"] and tokens.count(")") > tokens.count("("):
        tokens = tokens[:-1]
    source = " ".join(f"n{index}" if _is_number(token) else token for index, token in enumerate(tokens))

    def term(node: ast.expr) -> Term:
        match node:
            case ast.Name(id=name):
                token = tokens[int(name[1:])]
                return Term(Fraction(token.rstrip("% ")) / (100 if token.endswith("%") else 1))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                inner = term(operand)
                return _apply("*", Term(Fraction(-1)), inner) if inner.symbol else Term(-inner.value)
            case ast.BinOp() if type(node.op) in _SYMBOLS:
                return _apply(_SYMBOLS[type(node.op)], term(node.left), term(node.right))
        raise ValueError("not plain arithmetic")

    try:
        return term(ast.parse(source.replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None


def _apply(symbol: str, first: Term, second: Term) -> Term:
    if symbol == "^":
        bits = abs(second.value) * (first.value.numerator * first.value.denominator or 1).bit_length()
        if second.value.denominator != 1 or bits > 512:
            raise ValueError("not a small whole power")
    return Term(OPERATORS[symbol](first.value, second.value), symbol, (first, second))


def _agree(calculation: Term, result: Fraction, written: list[str]) -> bool:
    """Whether they are equal, with room for a result that is rounded either way, and for operands rounded already."""
    gap = abs(calculation.value - result)
    if not gap:
        return True
    numbers = list(filter(_is_number, written))
    if len(numbers) == 1:
        unit = Fraction(1, 10 ** len(numbers[0].rstrip("% ").partition(".")[2]))
        unit /= 100 if numbers[0].endswith("%") else 1
        if calculation.value % unit and gap < unit:
            return True
    terms = list(calculation.walk())
    is_inexact = any(not each.symbol and (10 * each.value).denominator > 1 for each in terms)
    is_scaled = any(each.symbol in ("*", "/", "^") for each in terms)
    return is_inexact and gap <= (abs(calculation.value) / 200 if is_scaled else Fraction(1, 10**6))


def _stands_alone(before: list[str], after: list[str]) -> bool:
    """Whether nothing beside an equation makes it part of a longer one: a symbol, a variable or a number nearby."""

    def is_clear(beside: list[str]) -> bool:
        clause = list(itertools.takewhile(lambda token: token not in '.,;:?。“”"', beside[:3]))
        is_prose = all(_is_word(token) or token == ")" for token in clause)
        is_variable = clause and len(clause[0]) == 1 and clause[0].isascii() and clause[0].isalpha()
        return is_prose and not is_variable

    is_time = (before[-1:] == [":"] and any(map(_is_number, before[-2:-1]))) or after[:1] == [":"]
    return is_clear(before[::-1]) and is_clear(after) and not is_time and after[:2] != [".", "."]


def _has_one_unit(left: list[str], right: list[str], end: int) -> bool:
    """Whether the only word inside the equation, if any, is the result's unit too."""
    inside, unit = ({token.rstrip("s") for token in side if _is_word(token)} for side in (left + right[:end], right))
    return not inside or (len(inside) == 1 and inside == unit and len(min(inside)) > 1)


def _may_be_meant(calculation: Term, result: Fraction, tokens: list[str], after: list[str]) -> bool:
    """Whether people write this and mean something true: "30 * 4 = 2 hours", "50 + 10% = 55", "3/5 = $18"."""
    has_percent = any(token.endswith("%") for token in tokens)
    is_converted = any(
        ratio * result == calculation.value or ratio * calculation.value == result for ratio in CONVERSIONS
    )
    is_share = calculation.symbol == "/" and len(calculation.numbers) == 2 and 0 < calculation.value < 1 < result
    adds = any(each.symbol in ("+", "-") for each in calculation.walk())
    return is_share or (has_percent and adds) or (is_converted and (has_percent or any(map(_is_word, after[:1]))))
