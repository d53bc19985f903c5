"""For each kind of key: the key passes, and a changed sign, digit or order, an added guess and the question do not."""

from hypothesis import given, settings
from hypothesis import strategies as st

from support.facts.answers import check_answer, is_correct
from support.records import Prompt

FRAMES = st.sampled_from(["{}", "**{}**", "The answer is {}.", r"So it is $\boxed{{{}}}$.", "Answer: {}"])
JOINS = st.sampled_from([" or ", ", ", " and ", " or maybe ", "\n"])
NAMES = ["amber", "basalt", "chalk", "flint", "granite", "marble", "quartz", "slate"]
SMALL = st.integers(2, 99)
symbolic = settings(max_examples=15)


def holds(prompt, frame, changed, guesses=()):
    assert check_answer(frame.format(prompt.answer), prompt) is True
    assert [text for text in [*changed, *guesses, prompt.prompt] if is_correct(frame.format(text), prompt)] == []


def both_ways(key, other, join):
    return [f"{key}{join}{other}", f"{other}{join}{key}"]


@given(st.integers(1, 10**7), st.sampled_from(["{}", "{:,}", "{}.5", "{}/10000019", "{}%"]), FRAMES, JOINS)
def test_a_number(value, form, frame, join):
    key, other = form.format(value), form.format(value + 1)
    prompt = Prompt(prompt=f"Tom has {key} and gives none away. How much has he now?", answer=key)
    holds(prompt, frame, [f"-{key}", other, f"1{key}"], both_ways(key, other, join))


@given(st.permutations(NAMES), st.permutations("ABCD"), FRAMES, JOINS)
def test_a_choice(names, labels, frame, join):
    choices, (key, other, *_) = dict(zip("ABCD", names, strict=False)), labels
    prompt = Prompt(prompt="Which rock is it?", answer=key, choices=choices)
    assert is_correct(frame.format(choices[key]), prompt)
    changed = [other, choices[other], f"not {key}", f"({key}) {choices[other]}", prompt.question]
    holds(prompt, frame, changed, both_ways(key, other, join))


@given(st.sampled_from([["Yes", "No"], ["true", "false"]]).flatmap(st.permutations), FRAMES, JOINS | st.just(" "))
def test_yes_or_no(pair, frame, join):
    key, other = pair
    prompt = Prompt(prompt=f"Is chalk soft, {key} or {other}?", answer=key)
    holds(prompt, frame, [other, f"not {key}"], both_ways(key, other, join))


@given(st.permutations(NAMES), FRAMES, JOINS)
def test_text_with_an_alias(names, frame, join):
    key, alias, other, *_ = names
    prompt = Prompt(prompt=f"Which is softer: {key} versus {other}?", answer=key, aliases=[alias])
    assert is_correct(frame.format(alias), prompt)
    holds(prompt, frame, [other, key[::-1], f"not {key}", f"{key} {other}"], both_ways(key, other, join))


@given(st.lists(SMALL, min_size=2, max_size=6, unique=True).map(sorted), FRAMES)
def test_an_ordered_list(values, frame):
    key, reverse, signed, digit, longer = (
        ", ".join(map(str, each))
        for each in (values, values[::-1], [-values[0], *values[1:]], [*values[:-1], 100], [*values, 100])
    )
    holds(
        Prompt(prompt=f"Sort {reverse}.", answer=key), frame, [signed, digit], [reverse, longer, f"{key} or {reverse}"]
    )


@given(st.lists(SMALL, min_size=2, max_size=6, unique=True), FRAMES)
def test_a_set(values, frame):
    key, reverse, signed, fewer, more = (
        ", ".join(map(str, each))
        for each in (values, values[::-1], [-values[0], *values[1:]], values[1:], [*values, 100])
    )
    prompt = Prompt(prompt="Find all the solutions.", answer=key)
    assert check_answer(frame.format(reverse), prompt) is None
    assert is_correct(frame.format(reverse), Prompt(prompt=prompt.prompt, answer=rf"\{{{key}\}}"))
    holds(prompt, frame, [signed, fewer, f"1{key}"], [more, f"{key} or 100"])


@symbolic
@given(SMALL, SMALL, FRAMES, JOINS)
def test_an_expression(a, b, frame, join):
    key, other, asked = f"{a}x + {a * b}", f"{a}x - {a * b}", f"{a}(x + {b})"
    prompt = Prompt(prompt=f"Expand {asked}.", answer=key)
    assert is_correct(frame.format(f"{a * b} + {a}*x"), prompt)
    changed = [other, f"{a}x + {a * b + 1}", f"{a * b}x + {a}", asked, f"({b} + x) * {a}"]
    holds(prompt, frame, changed, both_ways(key, other, join))


@symbolic
@given(SMALL, st.permutations(["<", ">", "<=", ">=", "=", "!="]), FRAMES, st.sampled_from([" or ", ", "]))
def test_a_relation(bound, signs, frame, join):
    sign, other_sign, *_ = signs
    key, other, asked = f"x {sign} {bound}", f"x {other_sign} {bound}", f"2x {sign} {2 * bound}"
    changed = [other, f"x {sign} -{bound}", f"x {sign} {bound + 1}", asked]
    holds(Prompt(prompt=f"Solve {asked}.", answer=key), frame, changed, both_ways(key, other, join))
