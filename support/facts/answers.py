"""Is an answer the gold answer? A normalised match or math-verify decides; what they cannot, the judge does.

A verdict is True, False, or None if code cannot tell. See docs/answers.md.
"""

import functools
import re
from dataclasses import dataclass, replace
from fractions import Fraction

from support.facts.claims import (
    MARKER,
    after_unit,
    box_claim,
    chosen_label,
    lone_number,
    phrase,
    plain_label,
    unit_words,
    words,
)
from support.facts.derivation import carried_steps
from support.facts.equations import stated_equations
from support.facts.formulas import as_formula, latex, same_formula, skeleton
from support.facts.layout import read_layout, step_texts
from support.facts.numbers import Number, find_numbers, in_digits, same_value, tidy, ungroup, values_in
from support.records import Prompt

MAX_ANSWER_CHARS = 4000
PASSAGE_WORDS = 4
"""A gold answer this long is a passage, and no label or name."""

_QUOTES = "\"'“”‘’「」"
_BOOLEANS = {("yes",): True, ("true",): True, ("no",): False, ("false",): False}
_LISTED_OPTION = re.compile(r"(?:^ *\(?| \()([A-J])[).:] +(.+?)(?= \([A-J]\) |$)", re.M)
_BRACKET_OR_SEPARATOR = re.compile(r"[(\[{}\])]|(?P<separator>(?:[,;\n]| and | or )+|(?<=\d) (?=-?\d+(?![\d/])))")
_INEQUALITY = re.compile(r"[<>]|\\[lgn]e ")
# What may stand before the "=" of a result: x, total cost, f(2), (a, b).
_NAMED = re.compile(r"[^\W\d]+(?: [^\W\d]+){0,2}(?:\([^()]*\))?|\([a-z, ]+\)")
# The "50." of "50. No, the answer is 26", but not the "1." that opens a list of steps.
_OPENS_WITH_A_GUESS = re.compile(r"\(?(?:(?!1[.)])-?\d[\d.]*|[A-J])\)?(?:[.,;\n]\s|\n| ?\w* ?\Z)")
# The claim is one of a list of alternatives, or part of a longer calculation.
_RIVAL_BEFORE = re.compile(r"(?:\bor(?: \w+)?|(?:\d|\b[A-J]) ?[-+*/,;]) ?\Z|[-^]\Z")
_RIVAL_AFTER = re.compile(r"[-+*/^]| ?[-+*/,;] ?(?:\d|[A-J]\b)|,? or\b")


def check_answer(answer: str, prompt: Prompt, tagged: bool = True) -> bool | None:
    """Whether the answer commits to the prompt's gold answer or to an alias. None if code cannot tell.

    A reply that is not `tagged` holds its work too, so its last number or line is taken for its answer.
    """
    assert prompt.answer is not None
    golds = [gold.strip() for gold in (prompt.answer, *(prompt.aliases or ())) if gold.strip()]
    if (answer := answer.strip()) in golds:
        return True
    if plain_label(answer) in map(plain_label, prompt.answer_set or ()):
        return plain_label(answer) in map(plain_label, golds)
    text = tidy(answer[-MAX_ANSWER_CHARS:]).strip()
    if not text.strip(" .…?"):
        return False
    if (
        answer.strip(_QUOTES) == _given_text(prompt.prompt) != ""
        and not _options(_gold(golds[0]), prompt)
        and answer != _gold(golds[0])
    ):
        # Handed back unedited, unless the question only says what to reply: "If in doubt, say: unknown".
        return None if answer.casefold() == golds[0].casefold().rstrip(".") else False
    claim, verdicts = _claim(text, prompt.question, tagged), []
    for gold in golds:
        verdict = _compare(claim, _gold(gold), prompt)
        if verdict is None and not tagged:
            verdict = _compare_ending(claim, _gold(gold), prompt)
        if not _same_unit(answer, claim, gold):
            verdict = None
        if verdict:
            # What was not read may hold another answer.
            return None if tagged and len(answer) > MAX_ANSWER_CHARS else True
        verdicts.append(verdict)
    return None if None in verdicts else False


def is_correct(answer: str, prompt: Prompt) -> bool:
    """Whether the answer is surely right."""
    return check_answer(answer, prompt) is True


def is_of_its_kind(answer: str, prompt: Prompt) -> bool:
    """Whether the answer names a number, or an option, where the gold answer is one."""
    gold, text = _gold(prompt.answer or ""), tidy(answer[-MAX_ANSWER_CHARS:])
    if options := _options(gold, prompt):
        return bool(chosen_label(text, options) or _named_options(text, options))
    return not lone_number(gold) or bool(values_in(text))


def stated_number(answer: str, prompt: Prompt, correct: bool) -> Number | None:
    """The number that work must reach to have derived this answer: the gold one if it is correct, or else its last."""
    if correct and prompt.answer is not None:
        gold = _gold(prompt.answer)
        options = _options(gold, prompt) or {}
        return lone_number(tidy(options.get(chosen_label(gold, options) or "", gold)))
    return _last_number(_claim(tidy(answer[-MAX_ANSWER_CHARS:]), prompt.question, tagged=False), prompt.question)


@functools.lru_cache(1024)
def _gold(gold: str) -> str:
    """A gold answer without markup, or its final answer if it is a worked solution."""
    layout = read_layout(gold)
    text = layout.answers[0] if "answer" in layout.tags else gold
    text = tidy(text.rpartition("####")[2].strip() or text)
    box = box_claim(text)
    return (box.content if box else text).strip() or gold


@dataclass(frozen=True)
class _Question:
    text: str
    words: frozenset[str]
    phrase: str
    values: frozenset[Fraction]
    numbers: list[Number]


@functools.lru_cache(256)
def _question(question: str) -> _Question:
    text = tidy(question)
    return _Question(text, frozenset(words(text)), phrase(text), frozenset(values_in(text)), find_numbers(text))


def _claim(text: str, question: str, tagged: bool) -> str:
    """The part of a tidy answer that states its result: its box, what follows "the answer is", or else all of it."""
    if box := box_claim(text, _question(question).text):
        before, claim, after = text[: box.start], box.content, text[box.end :]
    elif markers := list(MARKER.finditer(text)):
        marker = markers[0] if tagged else markers[-1]
        before, claim, after = text[: marker.start()], text[marker.end() :], ""
        claim = claim if tagged else _first_sentence(claim)
    else:
        return text
    # In an answer block, another guess or a second thought beside the claim leaves it to the judge.
    says_more = _first_sentence(after) != after.strip() or not _question(question).values.issuperset(values_in(after))
    has_rival = _OPENS_WITH_A_GUESS.match(before) or _RIVAL_BEFORE.search(before[-40:]) or _RIVAL_AFTER.match(after)
    return text if tagged and (says_more or has_rival) else claim.strip() or text


def _first_sentence(text: str) -> str:
    # The word in front keeps "7." from being taken for the number of a list's item.
    return step_texts(f"so {text}")[0].removeprefix("so").strip()


def _compare(claim: str, gold: str, prompt: Prompt) -> bool | None:
    asked = _question(prompt.question)
    if options := _options(gold, prompt):
        return _compare_options(claim, gold, options)
    if claim.replace(", ", ",") == gold.replace(", ", ","):
        return True
    if len(words(claim)) > 2 and words(claim) == words(asked.text):
        return False
    wanted = None if re.match(r"0\d", gold) else lone_number(gold)  # A code keeps its zeros.
    # 2,6 is both a list and a number.
    if len(_items(gold)) > 1 and (not wanted or len(_items(claim)) > 1):
        return _compare_lists(claim, gold, prompt)
    if wanted:
        return None if _is_number_unedited(claim, gold, asked) else _compare_to_number(claim, wanted, asked)
    if formula := as_formula(gold):
        return _compare_to_formula(claim, formula, prompt)
    return _compare_text(claim, gold, asked)


def _compare_ending(reply: str, gold: str, prompt: Prompt) -> bool | None:
    """The verdict on an untagged reply, by its last number, or else by its first or last sentence."""
    wanted, options, steps = lone_number(gold), _options(gold, prompt), step_texts(reply)
    if wanted and not options:
        given = _last_number(reply, prompt.question)
        return _same_number(given, wanted, _question(prompt.question)) if given else False
    ends = [step for step in (*steps[:1], *steps[-1:]) if not options or chosen_label(step, options)]
    verdicts = {_compare(step, gold, prompt) for step in ends} - {None}
    return verdicts.pop() if len(verdicts) == 1 else None


def _last_number(text: str, question: str) -> Number | None:
    """The last number of the last sentence that has one. One that the question gives yields to a new one."""
    for step in reversed(step_texts(text if re.search(r"\d", text) else in_digits(text))):
        if numbers := find_numbers(step.rpartition("=")[2]):
            return ([each for each in numbers if abs(each.value) not in _question(question).values] or numbers)[-1]
    return None


def _options(gold: str, prompt: Prompt) -> dict[str, str] | None:
    """The options, if the gold answer is one: the prompt's, or for a bare letter those that its text lists."""
    if prompt.choices:
        return prompt.choices if chosen_label(gold, prompt.choices) else None
    if re.fullmatch(r"\(?[A-J]\)?", gold):
        return dict.fromkeys("ABCDEFGHIJ", "") | dict(_LISTED_OPTION.findall(prompt.prompt))
    return None


def _named_options(text: str, options: dict[str, str]) -> set[str]:
    tokens, said = set(re.findall(r"[a-zA-Z]+|\d+", text)), phrase(text)
    return {label for label, option in options.items() if label in tokens or (option and phrase(option) in said)}


def _compare_options(claim: str, gold: str, options: dict[str, str]) -> bool | None:
    right = chosen_label(gold, options)
    if label := chosen_label(claim, options):
        return label == right
    listed = {chosen_label(item, options) for item in re.split(r"[,;/\n]| and | or ", claim, maxsplit=20) if item}
    is_list_of_guesses = len(listed) > 1 and None not in listed
    named = _named_options(claim, options)
    return False if is_list_of_guesses or (named and right not in named) else None


def _items(text: str) -> list[str]:
    """The numbers or formulas that a text lists, or else the text alone."""
    whole, items, start, depth = ungroup(text).rstrip(". "), [], 0, 0
    for mark in _BRACKET_OR_SEPARATOR.finditer(whole):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if mark["separator"] and not depth:
            items.append(whole[start : mark.start()].strip())
            start = mark.end()
    items.append(whole[start:].strip())
    return items if len(items) > 1 and all(map(_is_value, items)) else [text]


def _is_value(text: str) -> bool:
    formula = as_formula(text)
    return bool(lone_number(text) or (formula and not _INEQUALITY.search(formula)))


def _compare_lists(claim: str, gold: str, prompt: Prompt) -> bool | None:
    """Code cannot tell whether order matters, so another order is unsure, unless the items are alternatives."""
    given, wanted = _items(re.sub(r"\A\[(.*)\]\Z", r"\1", claim)), _items(gold)
    if len(given) != len(wanted):
        return False if lone_number(claim) or len(given) > 1 else None
    if all(_compare(item, other, prompt) for item, other in zip(given, wanted, strict=True)):
        return True
    given_set, gold_set = (latex(", ".join(_sides(item)[-1] for item in items)) for items in (given, wanted))
    if not (same_items := same_formula(given_set, gold_set, question="")):
        return same_items
    names = {item.rpartition("=")[0].strip() for item in given}
    return True if " or " in gold or (len(names) == 1 and names != {""}) else None


def _compare_to_formula(claim: str, gold: str, prompt: Prompt) -> bool | None:
    if len(items := _items(claim)) > 1:
        values = ", ".join(_sides(item)[-1] for item in items)
        return bool(re.search(r",|\\pm", gold)) and same_formula(latex(values), gold, prompt.question)
    *names, value = _sides(gold)
    *working, result = _sides(latex(claim))
    if len(names) == 1 and _NAMED.fullmatch(names[0]) and (not working or skeleton(working[0]) == skeleton(names[0])):
        return _compare(result, value, prompt)  # For x = 5, the answer need not name x.
    if not names and working and as_formula(claim):
        claim = result
    if given := as_formula(claim):
        return same_formula(given, gold, prompt.question)
    return _compare_text(claim, gold, _question(prompt.question))


def _sides(equation: str) -> list[str]:
    return [side.strip() for side in equation.split("=")]


def _is_number_unedited(claim: str, gold: str, asked: _Question) -> bool:
    """Whether it is the question's only number, which the gold answer puts in words, in digits or with separators."""

    def style(text: str) -> tuple[bool, bool]:
        return "," in text, bool(re.search(r"\d", text))

    is_copied = phrase(claim) in asked.phrase and asked.values == set(values_in(claim)) == set(values_in(gold))
    return is_copied and style(claim) != style(gold)


def _compare_to_number(claim: str, wanted: Number, asked: _Question) -> bool | None:
    if given := lone_number(claim) or _calculated(claim, asked) or _restated(claim, asked):
        return _same_number(given, wanted, asked)
    if len(_items(claim)) > 1:
        return False
    if "=" not in claim and _is_value(claim) and (formula := as_formula(claim)):
        # One power or root may stand for a number. A sum or product has yet to be worked out.
        if re.search(r"[\w})] ?[-+*] ?[\w(\\]", formula):
            return False
        same = same_formula(formula, str(wanted.value), asked.text)
        return None if same and not asked.values.isdisjoint(values_in(claim)) else same
    if numbers := find_numbers(in_digits(claim)):
        sizes = [replace(each, value=abs(each.value)) for each in (wanted, *numbers)]
        return None if any(same_value(each, sizes[0]) is not False for each in sizes[1:]) else False
    return None if len(claim.split()) == 1 or not claim.isascii() else False  # Perhaps another language's numeral.


def _calculated(claim: str, asked: _Question) -> Number | None:
    """The result of "x = 9" or "Total: 9", or of calculations that all lead to it: "6 * 10 = 60, 60 + 6 = 66"."""
    working, sign, result = re.sub(r"\A([A-Z]\w+(?: \w+)?): (?=[^=]*\Z)", r"\1 = ", claim).rpartition("=")
    if not sign or not (number := lone_number(result)) or _OPENS_WITH_A_GUESS.match(claim):
        return None
    # The question may ask for x + y. If it gives the whole equation too, that is only handed back.
    name, whole, question = (skeleton(latex(each)) for each in (working, claim, asked.text))
    if _NAMED.fullmatch(working.strip()) or (name in question and whole not in question):
        return number
    steps = step_texts(claim)
    stated = list(enumerate(equation for _, equation in stated_equations(steps)))
    if not stated or stated[-1][1].true is None or not all("=" in step for step in steps):
        return None
    last = stated[-1][1].result
    carried = carried_steps(last, stated)
    leading = [each for index, each in stated if index in carried or each.result == last]
    used = {abs(value) for each in leading for value in (each.result, *each.left.numbers)}
    used |= {100 * value for value in used} | set(values_in(result))
    return number if used.issuperset(values_in(claim)) else None


def _restated(claim: str, asked: _Question) -> Number | None:
    """The one number of a sentence that otherwise has only a unit and the question's own words."""
    numbers = find_numbers(in_digits(claim)) if len(claim) < 300 else []
    if len(numbers) != 1:
        return None
    beside = f"{numbers[0].before} {after_unit(numbers[0])}"
    # An operator or a variable would make it a formula.
    is_prose = re.fullmatch(r"[\w\s.,:'。]*", beside) and not re.search(r"\b[b-z]\b(?<!'s)", beside)
    return numbers[0] if is_prose and asked.words.issuperset(words(beside)) else None


def _same_number(given: Number, wanted: Number, asked: _Question) -> bool | None:
    """Any way of writing the value will do, unless the question gives that value: then the form is the task."""
    if not (same := same_value(given, wanted)):
        return same
    if wanted.value.denominator == 1 and "/" in given.written and asked.values.issuperset(values_in(given.written)):
        return False  # A division left undone.
    others = {_form(each) for each in asked.numbers if same_value(each, wanted)} - {_form(wanted)}
    if not others or _form(given) == _form(wanted):
        return True
    return False if _form(given) in others else None


def _form(number: Number) -> object:
    is_decimal = re.fullmatch(r"[-\d. %]+", number.written)
    return number.value if is_decimal else number.written.replace(" ", "")


def _same_unit(answer: str, claim: str, gold: str) -> bool:
    """Whether the units of a number agree. One may be left out, or cut short as in "30 min"."""
    wanted, given = lone_number(_gold(gold)), _last_number(claim, "")
    if not wanted or not given:
        return True
    one, other = unit_words(given, answer[-MAX_ANSWER_CHARS:]), unit_words(wanted, gold.rpartition("####")[2])
    if re.match("(?!st|nd|rd|th)[a-zA-Z]", wanted.after):
        return one == other  # Code cannot tell 5kg, whose unit may be left out, from 5ab.
    pairs = [sorted(pair, key=len) for pair in zip(one, other, strict=False)]
    is_alike = all(short == long or (len(short) > 2 and long.startswith(short)) for short, long in pairs)
    return not one or not other or (is_alike and len(one) == len(other))


def _compare_text(claim: str, gold: str, asked: _Question) -> bool | None:
    said, wanted = words(claim), words(gold)
    if not wanted:
        return None
    if said in _BOOLEANS and wanted in _BOOLEANS:
        return _BOOLEANS[said] == _BOOLEANS[wanted]
    if said == wanted:
        is_exact = claim.strip(_QUOTES).split() in (gold.strip(_QUOTES).split(), [f"{gold}."])
        return is_exact or _spelling_is_free(gold, asked) or None
    if asked.words.issuperset(wanted):
        # Another of the labels or names that the question offers.
        return False if phrase(claim) in asked.phrase and set(said).isdisjoint(wanted) else None
    before, found, after = phrase(claim).partition(phrase(gold))
    beside = f"{before} {after}".split()
    is_longer_name = len(beside) == 1 and "," not in claim  # West Virginia
    return True if found and asked.words.issuperset(beside) and not (is_longer_name or wanted in _BOOLEANS) else None


def _spelling_is_free(gold: str, asked: _Question) -> bool:
    """Whether case, accents and punctuation are free. They are not if the question writes the words otherwise."""
    wanted, core = phrase(gold), gold.rstrip(".。")
    if gold.isascii() and len(gold) <= 2:
        return False  # CO is not Co.
    if wanted not in asked.phrase:
        return True
    if words(passage := _given_text(asked.text)) == words(gold):
        return passage == gold
    same = re.escape(core)
    if len(words(gold)) < PASSAGE_WORDS and re.search(
        rf"(?i)(?:[,/|\n]| or )\W*{same}|{same}\W*(?:[,/|\n]|or )", asked.text
    ):
        return True  # One of a list of labels.
    is_whole = len(words(gold)) >= PASSAGE_WORDS and (asked.phrase.startswith(wanted) or asked.phrase.endswith(wanted))
    if is_whole or re.search(rf"(?i)[{_QUOTES}]{same}\W?[{_QUOTES}]", asked.text):
        return gold in asked.text
    # A span of a passage may gain a capital letter and a full stop, or lose its capitals.
    return core[1:] in asked.text or (core.islower() and core.title() in asked.text)


def _given_text(question: str) -> str:
    """What follows a question's last colon, which is where a text to work on stands."""
    _, colon, text = question.replace("：", ":").rpartition(":")
    return question[len(question) - len(text) :].strip().strip(_QUOTES) if colon else ""
