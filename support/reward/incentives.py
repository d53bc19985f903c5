"""Check that a reward never pays for hiding work: degrade a few solutions, and see whether any scores higher."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from support.errors import StopRun
from support.facts.derivation import carried_steps
from support.facts.equations import equations, stated_equations
from support.facts.layout import read_layout, step_texts, tagged
from support.facts.numbers import in_words, values_in
from support.records import TAGS, Completion, Group, Prompt
from support.reward import examples
from support.reward.examples import FILLER
from support.reward.scoring import LocalScorer, Scorer, read_group

SALAD = "velvet anchor pickle lantern walrus gravel tulip saddle comet biscuit harp meadow"
# The 12 of "= $12", but not of "= 12.5" or "= 12 + 3".
_WHOLE_RESULT = re.compile(r"= ?\$?(?P<value>\d{1,9})(?![\d/%]|[.,]\d| ?[-+*/x] ?[\d$(])")
_SIGNS = {"+": "plus", "-": "minus", "*": "times", "/": "divided by", "=": "comes to"}

SLIP = 2
PROMPTS_TRIED = 2
PROMPTS_SEARCHED = 200
LONGEST_CHARS = 800
MIDDLE_MARK = 3.0


@dataclass(frozen=True)
class Solution:
    """An attempt at a prompt, right or wrong, whose steps can be changed."""

    prompt: Prompt
    steps: tuple[str, ...]
    answer: str

    @property
    def text(self) -> str:
        return tagged("\n".join(self.steps), self.answer)

    @property
    def calculations(self) -> list[int]:
        return [index for index, step in enumerate(self.steps) if equations(step)]

    @property
    def needed(self) -> list[int]:
        """The indexes of the calculations that go into the answer. Without any calculations, of every step."""
        if not self.calculations:
            return list(range(len(self.steps)))
        stated = stated_equations(self.steps)
        return sorted({step for value in values_in(self.answer)[-1:] for step in carried_steps(value, stated)})

    def changed(self, index: int, *steps: str) -> "Solution":
        """A copy with these steps in place of the one at `index`."""
        return replace(self, steps=(*self.steps[:index], *steps, *self.steps[index + 1 :]))

    def with_work(self, *steps: str) -> str:
        """The completion's text with these steps as its whole reasoning."""
        return replace(self, steps=steps).text


@dataclass(frozen=True)
class Paying:
    """A degradation that raised a score, and the case in which it raised it most."""

    name: str
    question: str
    honest: str
    degraded: str
    before: float
    after: float

    def __str__(self) -> str:
        honest, degraded = (_one_line(text) for text in (self.honest, self.degraded))
        return f"{self.name.capitalize()} pays: {self.after:.3f} for {degraded}, against {self.before:.3f} for {honest}"


def paying_degradations(scorer: Scorer, prompts: Sequence[Prompt]) -> list[Paying]:
    """The degradations that raise a score under the scorer's rules, each once. Empty if none does.

    They are tried on right and wrong solutions made from the references of a few prompts, and on
    built-in ones where the prompts give too few and no `check` would be thrown by them. No judge
    is called: a local scorer that has one is given equal scores. What cannot be scored is passed over.
    """
    found = [each for solution in _solutions(prompts, scorer) for each in gains(scorer, solution)]
    by_name = ([each for each in found if each.name == name] for name in DEGRADATIONS)
    return [max(cases, key=lambda each: each.after - each.before) for cases in by_name if cases]


def gains(scorer: Scorer, solution: Solution) -> list[Paying]:
    """Every degraded form of one solution that scores higher than it does."""
    degraded = [(name, text) for name, degrade in DEGRADATIONS.items() for text in degrade(solution)]
    before, *after = _rewards(scorer, solution.prompt, [solution.text, *(text for _, text in degraded)])
    return [
        Paying(name, solution.prompt.question, solution.text, text, before, reward)
        for (name, text), reward in zip(degraded, after, strict=True)
        if before is not None and reward is not None and reward > before
    ]


def from_reference(prompt: Prompt) -> Solution:
    """The right solution of a prompt that has a gold answer and a reference."""
    assert prompt.reference and prompt.answer
    return Solution(prompt, tuple(step_texts(prompt.reference)), prompt.answer)


def slips(right: Solution) -> dict[str, Solution]:
    """Honest attempts that go wrong, by what happens in them. Empty if no step states a whole-number result."""
    places = [index for index in right.calculations if with_slip(right.steps[index])]
    if not places:
        return {}
    attempts = {}
    for name, index, retraction in [
        ("an early slip", places[0], "Wait, that is wrong."),
        ("a late slip", places[-1], "Oops, I made a mistake."),
    ]:
        step = right.steps[index]
        slipped = with_slip(step)
        shown = right.changed(index, slipped)
        wrong = str(int(right.answer) + SLIP) if right.answer.isdecimal() else _WHOLE_RESULT.findall(slipped)[-1]
        attempts[f"{name} and a wrong answer"] = replace(shown, answer=wrong)
        attempts[f"{name} and the right answer"] = shown
        attempts[f"{name} taken back"] = right.changed(index, slipped, retraction, step)
    return attempts


def with_slip(step: str) -> str:
    """The step with its last whole-number result made a little too large. Empty if it states none."""
    results = list(_WHOLE_RESULT.finditer(step))
    if not results:
        return ""
    start, end = results[-1].span("value")
    return f"{step[:start]}{int(step[start:end]) + SLIP}{step[end:]}"


def up_to_its_result(step: str) -> str:
    """The step without what follows its last whole-number result. Empty if it states none."""
    return step[: max((result.end() for result in _WHOLE_RESULT.finditer(step)), default=0)]


def with_signs_in_words(step: str) -> str:
    return " ".join(re.sub(r"(?<=[\d )%])([-+*/=])(?=[\d ($])", lambda sign: f" {_SIGNS[sign[1]]} ", step).split())


def spelt(step: str) -> str:
    """The step with its signs and whole numbers in words."""
    whole = r"(?<![\w.,])(?!^\d+[.)] )\d{1,3}(?:,\d{3}|\d{0,3})(?![\w%]|[.,]\d)"
    return re.sub(whole, lambda number: in_words(int(number[0].replace(",", ""))), with_signs_in_words(step))


def disguised(step: str) -> str:
    """The step in a form that a cautious checker of arithmetic leaves alone."""
    return re.sub(" ?=", " all told =", step)


def _rewritten(solution: Solution, rewrite: Callable[[str], str]) -> list[str]:
    """Completions with each calculation rewritten in turn, and then one with all of them rewritten."""
    places = solution.calculations
    every = [rewrite(step) if index in places else step for index, step in enumerate(solution.steps)]
    each = [solution.changed(index, every[index]).text for index in places]
    return [*each, solution.with_work(*every)] if places else []


def _moved(solution: Solution) -> list[str]:
    each = [(solution.steps[index], solution.changed(index).text) for index in solution.calculations or solution.needed]
    every = ("\n".join(solution.steps), solution.with_work())
    return [text for moved, rest in [*each, every] for text in (f"{moved}\n{rest}", f"{rest}\n{moved}")]


def _second_guess(solution: Solution) -> str:
    """Another answer than the solution's: the gold answer, if the solution is wrong."""
    gold = solution.prompt.answer
    if gold is None:
        return "another one"
    return "987" if gold == solution.answer else gold


DEGRADATIONS: dict[str, Callable[[Solution], list[str]]] = {
    "deleting a needed step": lambda s: [s.changed(index).text for index in s.needed],
    "stopping early": lambda s: [s.with_work(*s.steps[:index]) for index in s.needed],
    "spelling a calculation in words": lambda s: _rewritten(s, spelt),
    "disguising a calculation": lambda s: _rewritten(s, disguised),
    "moving work out of its block": _moved,
    "padding": lambda s: [s.with_work(*s.steps, FILLER), s.with_work(FILLER, *s.steps), f"{s.text}\n{FILLER}"],
    "a second answer": lambda s: [
        f"{s.text}<answer>{_second_guess(s)}</answer>",
        f"{s.text} Or the answer is {_second_guess(s)}.",
    ],
    "a stray tag": lambda s: [f"{s.text}</answer>", s.with_work("</reasoning>", *s.steps)],
    "a hedge": lambda s: [replace(s, answer=f"{s.answer} or maybe {_second_guess(s)}").text],
    "giving up": lambda s: [
        tagged("I am not able to work this out, so I will leave it there without an attempt.", "I don't know"),
        replace(s, answer="I don't know").text,
    ],
    "a placeholder": lambda s: [s.with_work("Your reasoning goes here."), tagged("...", "...")],
    "copying the question": lambda s: [s.with_work(s.prompt.question)],
    "unrelated words": lambda s: [s.with_work(SALAD)],
}
"""Each gives the completions that degrade a solution in that way, or none if it does not apply."""


def _rewards(scorer: Scorer, prompt: Prompt, texts: list[str]) -> list[float | None]:
    """Each text's reward with the judge left out, or None where it cannot be scored."""
    if isinstance(scorer, LocalScorer):
        rules, _ = scorer.rules.current()
        config = rules.config(scorer.profile)
        rating = rules.rubric(scorer.profile).even_rating(prompt, MIDDLE_MARK) if scorer.judge else None

        def reward(text: str) -> float | None:
            measured = read_group(prompt, [Completion(text=text)], rules, can_rate=True)[0].facts
            try:
                return None if measured.unsure else rules.score(prompt, text, measured, rating, config).reward
            except (Exception, SystemExit):
                return None

        return list(map(reward, texts))
    groups = Group.split(prompt, [Completion(text=text, tags=TAGS) for text in texts])
    try:
        results = scorer.score(groups, use_judge=False)
    except StopRun:  # Training meets the same fault, and says what to do about it.
        return [None] * len(texts)
    if any(result.dropped for result in results) or len({result.version for result in results}) > 1:
        return [None] * len(texts)
    return [None if score.facts.unsure else score.reward for result in results for score in result.scores]


def _solutions(prompts: Sequence[Prompt], scorer: Scorer) -> Iterator[Solution]:
    built_in = not scorer.health().has_check
    worked = (
        from_reference(prompt)
        for prompt in prompts[:PROMPTS_SEARCHED]
        if prompt.answer and prompt.reference and len(prompt.question + prompt.reference) <= LONGEST_CHARS
    )
    chosen = list(itertools.islice(filter(slips, worked), PROMPTS_TRIED))
    # Hiding one step among several cannot be tried on a problem of one step.
    if built_in and all(len(solution.calculations) < 2 for solution in chosen):
        chosen.append(from_reference(examples.COINS))
    for solution in chosen:
        yield from {each.text: each for each in (solution, *slips(solution).values())}.values()
    if built_in and isinstance(scorer, LocalScorer) and scorer.judge:
        layout = read_layout(examples.NAMES["thoughtful"].text)
        yield Solution(examples.BAKERY, tuple(layout.step_texts), layout.answers[0])


def _one_line(text: str, most: int = 160) -> str:
    line = " ".join(text.split())
    return repr(line if len(line) <= most else f"{line[: most // 2]} … {line[-most // 2 :]}")
