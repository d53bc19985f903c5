"""Is the work on a generated problem sound? Judged from the generator's solution, with none of the reward's code."""

import re
from fractions import Fraction

from support.records import Prompt

_NUMBER = r"\d{1,12}(?:\.\d{1,6})?"
_SIGNS = {"×": "*", "x": "*", "times": "*", "÷": "/", "divided by": "/", "plus": "+", "minus": "-", "equals": "="}
_SUM = re.compile(
    rf"(?=(?<![\d.])(?<![-+*/] )(?<![-+*/])({_NUMBER}(?: ?[-+*/] ?{_NUMBER})+)"
    rf" ?= ?(-?{_NUMBER})(?![\d]|\.\d| ?[-+*/] ?\d))"
)


def _value(expression: str) -> Fraction | None:
    total = Fraction(0)
    for sign, product in re.findall(r"([-+]?)([^-+]+)", expression.replace(" ", "")):
        term = Fraction(1)
        for operation, number in re.findall(r"([*/]?)([^*/]+)", product):
            if operation == "/" and not Fraction(number):
                return None
            term = term / Fraction(number) if operation == "/" else term * Fraction(number)
        total += -term if sign == "-" else term
    return total


def _equations(text: str) -> list[tuple[list[Fraction], Fraction | None, Fraction]]:
    spoken = "|".join(_SIGNS)
    without_units = re.sub(rf"(?<=\d) [a-z]+(?= (?:[-+*/=]|{spoken}) \d)", "", text.replace("$", ""))
    text = re.sub(rf"(?<=\d) ?({spoken}) ?(?=\d)", lambda word: f" {_SIGNS[word[1]]} ", without_units)
    return [
        (list(map(Fraction, re.findall(_NUMBER, left))), _value(left), Fraction(right))
        for left, right in _SUM.findall(text)
    ]


def follows_solution(reasoning: str, problem: Prompt) -> bool:
    """Whether every equation is true, and in some order they use up the solution's own numbers and reach its result."""
    solution, stated = _equations(problem.reference or ""), _equations(reasoning)
    # Each later line of a solution opens with the result of the line before.
    unused = solution[0][0][:1] + [operands[1] for operands, _, _ in solution]
    if any(value != result for _, value, result in stated):
        return False
    for operands, _, result in stated:
        if all(unused.count(operand) >= operands.count(operand) for operand in operands):
            for operand in operands:
                unused.remove(operand)
            unused.append(result)
    return unused == [solution[-1][2]]
