"""Find the sums that a step states, and check them. When in doubt, a sum is left unchecked."""

import ast
import itertools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from support.reward.memo import memo
from support.reward.notation import NUMBER, Value, flatten_fractions, plain, tidy, ungroup
from support.reward.phrasing import IN_WORDS, in_signs

MAX_EXPRESSION_CHARS = 300
CONVERSIONS = (12, 60, 100, 1000, 10**6)

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SPOKEN_OPERATION = re.compile(rf"(?<=[\d)%]) ({'|'.join(IN_WORDS)}) (?=[\d(])|(?<=\d)(x)(?=\d)")
_SPOKEN_EQUALS = re.compile(r"(?<=[\d)]),? (?:equals|is equal to|is|makes) (?=-?\d+(?:\.\d+)?(?:[.,]?$|[.,] ))")
_UNIT = re.compile(r"(?<=[\d%]) ([a-zA-Z]{2,}(?:[ /][a-zA-Z]{2,}){0,2})(?: \([a-zA-Z' ]+\))?(?= ?[=+*/] ?[\d(-]| - \d)")
_NOT_A_UNIT = re.compile(r"\b(?:and|or|is|are|so|then|to|by|of|the|than|pi|squared|cubed|million|billion|dozens?)\b")
_MATH = r"[\d.+\-*/^()% ]"
_NOT_ASSERTED = re.compile(
    r"mod(?:ulo|ulus)?\b|equiv|≡|\\neq?\b|≠|\bbase\b|binary|_\{?\d|remainder|\dR|\bR ?\d|\d!|"
    r"\b(?:not|false|incorrect|contradict\w*|impossible|wrong|whether)\b|n't\b|\?"
)
_CONTINUES_LEFT = re.compile(
    r"(?:[\w}|\]\\√']|\d[:,]"
    r"|\b(?:of|twice|half|times|plus|minus|than|by|from|sqrt|sin|cos|tan|log|ln|[b-zA-Z]) |\\\w+ |[}\]|] )$"
)
_CONTINUES_RIGHT = re.compile(
    r"[\w\\{\[(|√π…]|[:,]\d| \([a-z]\b| (?:[b-z]\b|\\|[√π]|pi\b|times\b|plus\b|minus\b|of\b|and \d+/|\w+ (?:and )?\d)"
)


@dataclass(frozen=True)
class Equation:
    true: bool
    result: Value
    terms: tuple[Value, ...]
    """Operands that are added or subtracted. Like the result, they are kept without a sign."""
    factors: tuple[Value, ...]


@memo
def equations(step: str) -> list[Equation]:
    if not re.search(r"\d", step):
        return []
    text = _prepare(step)
    if "=" not in text:
        return []
    units = {unit.rstrip("s") for unit in _UNIT.findall(text) if not _NOT_A_UNIT.search(unit)}
    sides = _UNIT.sub(lambda unit: unit[0] if _NOT_A_UNIT.search(unit[1]) else "", text).split("=")
    found, doubted, has_percent = [], _NOT_ASSERTED.search(step), "%" in text
    for left, right in itertools.pairwise(sides):
        expression, (stated, rest) = _ending_expression(left), _opening_expression(right)
        if equation := _check(expression, stated):
            named = {word.rstrip("s") for word in re.findall("[a-zA-Z]+", rest)[:1]}
            converted = (units and len(units | named) > 1) or ((named or has_percent) and _converts(expression, stated))
            if equation.true or not (converted or doubted):
                found.append(equation)
    return found


def true_equations(step: str) -> list[Equation]:
    """The true sums in a step, read more freely than `equations` dares: a misreading seldom comes out true."""
    strict = [equation for equation in equations(step) if equation.true]
    if not re.search(r"\d", step) or (step.count("=") == 1 and not re.search("[a-zA-Z]", step)):
        return strict
    found = []
    for left, right in itertools.pairwise(in_signs(_prepare(step)).split("=")):
        ending = re.match(f"{_MATH}*", left[::-1])[0][::-1]  # type: ignore[index]
        expression = re.split(r"\. |(?<=\d) (?=\d)", " ".join(ending.split()))[-1]
        expression = re.sub(r"^(?:[+*/ ]|- )+", "", expression)
        expression = expression.removeprefix("(") if expression.count("(") > expression.count(")") else expression
        number = re.match(rf" *(-?{NUMBER}%?)(?! ?[-+*/^] ?[\d(]|[a-z]\b)", right)
        equation = _check(expression, number[1] if number else _opening_expression(right)[0])
        if equation and equation.true:
            found.append(equation)
    return found if set(strict) <= set(found) else list(dict.fromkeys(strict + found))


def _prepare(step: str) -> str:
    text = re.sub(r"<<[^<>]{0,80}>>|^\s*(?:[-*•] +|\d{1,2}[.)] )+", "", step)
    text = flatten_fractions(ungroup(tidy(text)))
    text = re.sub(r"[ \t]+", " ", text.replace("&", " "))
    text = re.sub(r"\^\{(-?\d+)\}", r"^(\1)", text)
    text = re.sub(r"(?<![\d./])(\d+) (\d+/\d+)", r"(\1+\2)", text)
    text = _SPOKEN_OPERATION.sub(lambda word: f" {IN_WORDS[word[1] or word[2]]} ", text)
    return re.sub(r"[<>!]=|=>|==", " ; ", _SPOKEN_EQUALS.sub(" = ", text))


def _ending_expression(text: str) -> str:
    start = len(text) - len(re.match(f"{_MATH}*", text[::-1])[0])  # type: ignore[index]
    expression = re.sub(r"^(?:.*\. | )", "", text[start:]).rstrip()
    while expression.count("(") > expression.count(")") and expression.startswith("("):
        expression = expression[1:]
    before = text[: len(text.rstrip()) - len(expression)][-20:]
    dangling = expression.startswith("-") and re.search(r"\w ?$", before) and not re.match(r"-\d", expression)
    return "" if dangling or expression.startswith("+") or _CONTINUES_LEFT.search(before) else expression


def _opening_expression(text: str) -> tuple[str, str]:
    expression = re.match(f"{_MATH}*", text)[0].split(". ")[0]  # type: ignore[index]
    if "..." in expression:
        return "", ""
    expression = expression.rstrip(". (")
    while expression.count(")") > expression.count("(") and expression.endswith(")"):
        expression = expression[:-1]
    rest = text[len(expression) :]
    return ("", "") if _CONTINUES_RIGHT.match(rest) else (expression.strip(), rest)


def _check(expression: str, stated: str) -> Equation | None:
    if expression.isdecimal():
        return None
    left, right = _evaluate(expression), _evaluate(stated)
    if not left or not right or len(left.terms) + len(left.factors) < 2:
        return None
    operands = tuple(map(plain, left.terms)), tuple(map(plain, left.factors))
    # "5 + 3 = 8 * 2 = 16" is how people chain steps, not a claim that 8 is 16.
    opening = re.match(rf"(-?{NUMBER}) ?[-+*/]", stated)
    if opening and left.value == Fraction(opening[1]):
        return Equation(True, plain(abs(left.value)), *operands)
    true = abs(left.value - right.value) <= _tolerance(left, expression, stated)
    if not true and "%" in expression + stated:
        bare = [_evaluate(side.replace("%", "")) for side in (expression, stated)]
        relative = "%" in expression and re.search(r"[-+] ?[\d.]+%", expression)
        if relative or not bare[0] or not bare[1]:
            return None
        true = any(abs(value - bare[1].value) < 1 for value in (bare[0].value, left.value)) and "%" in stated
    result = right.value * 100 if re.fullmatch(f"-?{NUMBER} ?%", stated) else right.value
    return Equation(true, plain(abs(result)), *operands)


def _tolerance(left: "_Sum", expression: str, stated: str) -> Fraction:
    """Room for a result that is rounded either way, and for operands that were rounded already."""
    decimals = max(map(len, re.findall(r"\.(\d+)", stated)), default=0)
    unit = Fraction(1, 10**decimals)
    is_number = re.fullmatch(f"-?{NUMBER}", stated)
    rounding = unit * Fraction(999, 1000) if is_number and left.value % unit else Fraction(0)
    inexact = re.search(r"\.\d\d", expression if is_number else expression + " " + stated)
    return max(rounding, abs(left.value) / 200 if inexact and re.search("[*/^]", expression) else Fraction(0))


def _converts(expression: str, stated: str) -> bool:
    left, right = _evaluate(expression), _evaluate(stated)
    assert left and right
    return any(left.value == right.value * ratio or left.value * ratio == right.value for ratio in CONVERSIONS)


@dataclass
class _Sum:
    value: Fraction
    terms: list[Fraction]
    factors: list[Fraction]


def _evaluate(expression: str) -> _Sum | None:
    if not 0 < len(expression) <= MAX_EXPRESSION_CHARS or re.search(r"//|\*\*|\d \(", expression):
        return None
    source = re.sub(rf"({NUMBER}) ?%", r"(\1/100)", re.sub(r"(?<![\d.])0+(?=\d)", "", expression))
    source = re.sub(r"(?<=[\d)]) ?(?=\()|(?<=\))(?=\d)", "*", source).replace("^", "**")
    # In "6 / 3/4", the spacing says that 3/4 is one number.
    source = re.sub(r"(?<=/ )(\d+/\d+)", r"(\1)", source)
    found = _Sum(Fraction(0), [], [])

    def value(node: ast.expr, operands: list[Fraction]) -> Fraction:
        match node:
            case ast.Constant(value=int() | float()):
                operands.append(Fraction(source[node.col_offset : node.end_col_offset]))
                return operands[-1]
            case ast.UnaryOp(op=ast.USub()):
                return -value(node.operand, operands)
            case ast.BinOp(op=ast.Pow()):
                base, power = value(node.left, found.factors), value(node.right, found.factors)
                if power.denominator == 1 and abs(power) * (base.numerator * base.denominator or 1).bit_length() < 512:
                    return base ** int(power)
            case ast.BinOp() if type(node.op) in _OPERATIONS:
                operands = found.terms if isinstance(node.op, ast.Add | ast.Sub) else found.factors
                return _OPERATIONS[type(node.op)](value(node.left, operands), value(node.right, operands))
        raise ValueError("not plain arithmetic")

    try:
        found.value = value(ast.parse(source, mode="eval").body, found.terms)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return None
    return found
