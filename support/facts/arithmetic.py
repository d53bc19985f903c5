"""Find the equations that a step states, and check them. When in doubt, an equation is left unchecked."""

import ast
import itertools
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from support.facts.memo import memo
from support.facts.notation import NUMBER, Value, flatten_fractions, plain, tidy, ungroup
from support.facts.patterns import regex
from support.facts.phrasing import IN_WORDS, to_symbols

MAX_EXPRESSION_CHARS = 300
CONVERSIONS = (12, 60, 100, 1000, 10**6)

_OPERATIONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}

# Bringing a step to plain arithmetic.
_CALCULATOR_NOTE, _LIST_MARKERS = r"<<[^<>]{0,80}>>", r"^\s*(?:[-*•] +|\d{1,2}[.)] )+"
_MARKUP = regex(f"{_CALCULATOR_NOTE}|{_LIST_MARKERS}", finds=["«1. »2 + 3 = «<<2+3=5>>»5"], skips=["-2 + 3", "1.5"])
_BRACED_POWER = regex(r"\^\{(?P<power>-?\d+)\}", finds=["2«^{-3}»"])
_MIXED_NUMBER = regex(r"(?<![\d./])(?P<whole>\d+) (?P<fraction>\d+/\d+)", finds=["«1 1/2» * 4"], skips=["1/2 1/2"])
_SPOKEN_OPERATION = regex(
    rf"(?<=[\d)%]) (?P<word>{'|'.join(IN_WORDS)}) (?=[\d(])|(?<=\d)(?P<letter>x)(?=\d)",
    finds=["20%« of »50", "3«x»4"],
    skips=["3x + 4"],
)
_CLOSING_NUMBER = r"-?\d+(?:\.\d+)?(?:[.,]?$|[.,] )"
_SPOKEN_EQUALS = regex(
    rf"(?<=[\d)]),? (?:equals|is equal to|is|makes) (?={_CLOSING_NUMBER})",
    finds=["7 + 2« is »9."],
    skips=["7 is 2 more than 5"],
)
_OTHER_RELATION = regex(r"[<>!]=|=>|==", finds=["2 «<=» 3"], skips=["2 = 3"])
_UNIT_WORDS, _REMARK = r"[a-zA-Z]{2,}(?:[ /][a-zA-Z]{2,}){0,2}", r" \([a-zA-Z' ]+\)"
_UNIT = regex(
    rf"(?<=[\d%]) (?P<unit>{_UNIT_WORDS})(?:{_REMARK})?(?= ?[=+*/] ?[\d(-]| - \d)",
    finds=["3« apples (red)» + 2« apples» = 5 apples"],
    skips=["3 x + 2"],
)
_NOT_A_UNIT = regex(
    r"\b(?:and|or|is|are|so|then|to|by|of|the|than|pi|squared|cubed|million|billion|dozens?)\b",
    finds=["«million» people"],
    skips=["toys"],
)

# Finding the two sides of an "=".
_MATH_RUN = regex(r"\A[\d.+\-*/^()% ]*", finds=["«(2 + 3) * 4 »pens"])
_NOT_ORDINARY_ARITHMETIC = r"mod(?:ulo|ulus)?\b|equiv|≡|\\neq?\b|≠|\bbase\b|binary|_\{?\d|remainder|\dR|\bR ?\d|\d!"
_DOUBT = r"\b(?:not|false|incorrect|contradict\w*|impossible|wrong|whether)\b|n't\b|\?"
_NOT_ASSERTED = regex(
    f"{_NOT_ORDINARY_ARITHMETIC}|{_DOUBT}",
    finds=["5 + 9 = 2 «mod» 12", "2 + 2 = 5 is «false»"],
    skips=["2 + 2 = 5"],
)
# Text beside an expression which shows that it is only part of a longer one.
_TOUCHES_LEFT = r"[\w}|\]\\√']|\d[:,]"
_OPERATOR_OR_VARIABLE = r"\b(?:of|twice|half|times|plus|minus|than|by|from|sqrt|sin|cos|tan|log|ln|[b-zA-Z])"
_LATEX_ON_LEFT = r"\\\w+ |[}\]|] "
_CONTINUES_LEFT = regex(
    f"(?:{_TOUCHES_LEFT}|{_OPERATOR_OR_VARIABLE} |{_LATEX_ON_LEFT})$",
    finds=["half «of »", "«x »", "at «3:»"],
    skips=["She has "],
)
_TOUCHES_RIGHT = r"[\w\\{\[(|√π…]|[:,]\d"
_MORE_MATH = r"[b-z]\b|\\|[√π]|pi\b|times\b|plus\b|minus\b|of\b|and \d+/|\w+ (?:and )?\d"
_CONTINUES_RIGHT = regex(
    rf"\A(?:{_TOUCHES_RIGHT}| \([a-z]\b| (?:{_MORE_MATH}))",
    finds=["«x» + 1", "« hours 3»0 minutes"],
    skips=[" apples."],
)
_EXPRESSION_BREAK = regex(r"\. |(?<=\d) (?=\d)", finds=["5«. »2 + 3", "5« »2 + 3"], skips=["5.2 + 3"])
_LEADING_OPERATORS = regex(r"^(?:[+*/ ]|- )+", finds=["«- »2 + 3"], skips=["-2 + 3"])
_LONE_RESULT = regex(
    rf"\A *(?P<number>-?{NUMBER}%?)(?! ?[-+*/^] ?[\d(]|[a-z]\b)", finds=["« 12» pens"], skips=[" 12 + 3", " 12x"]
)

# Evaluating them.
_FIRST_OPERAND = regex(rf"\A(?P<number>-?{NUMBER}) ?[-+*/]", finds=["«8 *» 2"], skips=["8"])
_SHARE = regex(rf"\d+/\d+|\(\(\d+\)/\(\d+\)\)|{NUMBER} ?%", finds=["«3/5»", "«20%»"], skips=["3 / 5"])
_PERCENT_CHANGE = regex(r"[-+] ?[\d.]+%", finds=["50 «+ 10%»"], skips=["50 * 10%"])
_AMBIGUOUS = regex(r"//|\*\*|\d \(", finds=["7 «//» 2", "«3 (»4)"], skips=["3(4)"])
_LEADING_ZEROS = regex(r"(?<![\d.])0+(?=\d)", finds=["«00»7"], skips=["100", "0.05"])
_PERCENTAGE = regex(rf"(?P<number>{NUMBER}) ?%", finds=["«12.5%»"])
_IMPLIED_PRODUCT = regex(r"(?<=[\d)]) ?(?=\()|(?<=\))(?=\d)", finds=["2«»(3 + 4)«»5"])
_FRACTION_AS_DIVISOR = regex(r"(?<=/ )\d+/\d+", finds=["6 / «3/4»"], skips=["6/3/4"])


@dataclass(frozen=True)
class Equation:
    true: bool
    result: Value
    terms: tuple[Value, ...]
    """Operands that are added or subtracted. Like the result, they are kept without a sign."""
    factors: tuple[Value, ...]


@memo
def equations(step: str) -> list[Equation]:
    """The numeric equations in a step, each marked true or false.

    A false one is left out if the step doubts it, if a change of units could explain it, or if it says what a
    share amounts to.
    """
    if not re.search(r"\d", step):
        return []
    found = _equations(step)
    if found and not found[0].true and step.startswith("- "):
        signed = _equations("-" + step[1:].lstrip())  # It may be a minus sign, and no list's marker.
        return signed if signed and signed[0].true else found
    return found


def _equations(step: str) -> list[Equation]:
    text = _prepare(step)
    if "=" not in text:
        return []
    units = {unit.rstrip("s") for unit in _UNIT.findall(text) if not _NOT_A_UNIT.search(unit)}
    sides = _UNIT.sub(lambda found: found[0] if _NOT_A_UNIT.search(found["unit"]) else "", text).split("=")
    found, doubted, has_percent = [], _NOT_ASSERTED.search(step), "%" in text
    for left, right in itertools.pairwise(sides):
        expression, (stated, rest) = _ending_expression(left), _opening_expression(right)
        if equation := _check(expression, stated):
            named = {word.rstrip("s") for word in re.findall("[a-zA-Z]+", rest)[:1]}
            converted = (units and len(units | named) > 1) or (
                (named or has_percent) and _is_unit_conversion(expression, stated)
            )
            if equation.true or not (converted or doubted or _is_share_of_a_whole(expression, stated)):
                found.append(equation)
    return found


def true_equations(step: str) -> list[Equation]:
    """The true equations in a step, read more freely than by `equations`: a misreading seldom comes out true."""
    strict = [equation for equation in equations(step) if equation.true]
    if not re.search(r"\d", step) or (step.count("=") == 1 and not re.search("[a-zA-Z]", step)):
        return strict
    found = []
    for left, right in itertools.pairwise(to_symbols(_prepare(step)).split("=")):
        expression = _EXPRESSION_BREAK.split(" ".join(_math_suffix(left).split()))[-1]
        expression = _LEADING_OPERATORS.sub("", expression)
        expression = expression.removeprefix("(") if expression.count("(") > expression.count(")") else expression
        result = _LONE_RESULT.match(right)
        equation = _check(expression, result["number"] if result else _opening_expression(right)[0])
        if equation and equation.true:
            found.append(equation)
    return found if set(strict) <= set(found) else list(dict.fromkeys(strict + found))


def _prepare(step: str) -> str:
    text = flatten_fractions(ungroup(tidy(_MARKUP.sub("", step))))
    text = re.sub(r"[ \t]+", " ", text.replace("&", " "))
    text = _BRACED_POWER.sub(r"^(\g<power>)", text)
    text = _MIXED_NUMBER.sub(r"(\g<whole>+\g<fraction>)", text)
    text = _SPOKEN_OPERATION.sub(lambda found: f" {IN_WORDS[found['word'] or found['letter']]} ", text)
    return _OTHER_RELATION.sub(" ; ", _SPOKEN_EQUALS.sub(" = ", text))


def _math_prefix(text: str) -> str:
    return _MATH_RUN.match(text)[0]  # type: ignore[index]


def _math_suffix(text: str) -> str:
    return _math_prefix(text[::-1])[::-1]


def _ending_expression(text: str) -> str:
    """The arithmetic that the text ends in, or "" if that is only part of a longer expression."""
    expression = re.sub(r"^(?:.*\. | )", "", _math_suffix(text)).rstrip()
    while expression.count("(") > expression.count(")") and expression.startswith("("):
        expression = expression[1:]
    before = text[: len(text.rstrip()) - len(expression)][-20:]
    dangling = expression.startswith("-") and re.search(r"\w ?$", before) and not re.match(r"-\d", expression)
    return "" if dangling or expression.startswith("+") or _CONTINUES_LEFT.search(before) else expression


def _opening_expression(text: str) -> tuple[str, str]:
    """The arithmetic that the text opens with, and the rest. Both are empty if it is part of a longer expression."""
    expression = _math_prefix(text).split(". ")[0]
    if "..." in expression:
        return "", ""
    expression = expression.rstrip(". (")
    while expression.count(")") > expression.count("(") and expression.endswith(")"):
        expression = expression[:-1]
    rest = text[len(expression) :]
    return ("", "") if _CONTINUES_RIGHT.match(rest) else (expression.strip(), rest)


def _check(expression: str, stated: str) -> Equation | None:
    """The equation `expression = stated`. None unless both sides can be evaluated and the left has an operation."""
    if expression.isdecimal():
        return None
    left, right = _evaluate(expression), _evaluate(stated)
    if not left or not right or len(left.terms) + len(left.factors) < 2:
        return None
    operands = tuple(map(plain, left.terms)), tuple(map(plain, left.factors))
    # "5 + 3 = 8 * 2 = 16" is how people chain steps, not a claim that 8 is 16.
    opening = _FIRST_OPERAND.match(stated)
    if opening and left.value == Fraction(opening["number"]):
        return Equation(True, plain(abs(left.value)), *operands)
    true = abs(left.value - right.value) <= _tolerance(left, expression, stated)
    if not true and "%" in expression + stated:
        bare = [_evaluate(side.replace("%", "")) for side in (expression, stated)]
        relative = "%" in expression and _PERCENT_CHANGE.search(expression)
        if relative or not bare[0] or not bare[1]:
            return None
        true = any(abs(value - bare[1].value) < 1 for value in (bare[0].value, left.value)) and "%" in stated
    result = right.value * 100 if re.fullmatch(f"-?{NUMBER} ?%", stated) else right.value
    return Equation(true, plain(abs(result)), *operands)


def _tolerance(left: "_Evaluated", expression: str, stated: str) -> Fraction:
    """Room for a result that is rounded either way, and for operands that were rounded already."""
    decimals = max(map(len, re.findall(r"\.(\d+)", stated)), default=0)
    unit = Fraction(1, 10**decimals)
    is_number = re.fullmatch(f"-?{NUMBER}", stated)
    rounding = unit * Fraction(999, 1000) if is_number and left.value % unit else Fraction(0)
    operands = expression if is_number else f"{expression} {stated}"
    inexact = re.search(r"\.\d\d", operands)
    # Each long decimal may be off by one in its last place, whatever is done with it.
    rounding += sum(Fraction(1, 10 ** len(places)) for places in re.findall(r"\.(\d{4,})", operands))
    return max(rounding, abs(left.value) / 200 if inexact and re.search("[*/^]", expression) else Fraction(0))


def _is_share_of_a_whole(expression: str, stated: str) -> bool:
    """Whether a lone share is given an amount, as in "3/5 is $18" or "20% = 30"."""
    share, amount = _SHARE.fullmatch(expression) and _evaluate(expression), _evaluate(stated)
    return bool(share and amount and share.value < 1 < amount.value and "%" not in stated)


def _is_unit_conversion(expression: str, stated: str) -> bool:
    left, right = _evaluate(expression), _evaluate(stated)
    assert left and right
    return any(left.value == right.value * ratio or left.value * ratio == right.value for ratio in CONVERSIONS)


@dataclass
class _Evaluated:
    value: Fraction
    terms: list[Fraction]
    factors: list[Fraction]


def _evaluate(expression: str) -> _Evaluated | None:
    """The exact value of an expression, and its operands. None if it is not plain arithmetic."""
    if not 0 < len(expression) <= MAX_EXPRESSION_CHARS or _AMBIGUOUS.search(expression):
        return None
    source = _PERCENTAGE.sub(r"(\g<number>/100)", _LEADING_ZEROS.sub("", expression))
    source = _IMPLIED_PRODUCT.sub("*", source).replace("^", "**")
    # In "6 / 3/4", the spacing says that 3/4 is one number.
    source = _FRACTION_AS_DIVISOR.sub(r"(\g<0>)", source)
    found = _Evaluated(Fraction(0), [], [])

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
