"""Check that a reward never pays for hiding work: degrade a few solutions, and see whether any scores higher."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from support.errors import StopRun
from support.facts.layout import read_layout
from support.records import TAGS, Completion, Group, Prompt
from support.reward import examples
from support.reward.degradations import DEGRADATIONS, Solution, from_reference, slips
from support.reward.scoring import LocalScorer, Scorer
from support.reward.verdicts import read_group

PROMPTS_TRIED = 2
PROMPTS_SEARCHED = 200
LONGEST_CHARS = 800
MIDDLE_MARK = 3.0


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
    is called: a local scorer that has one is given equal marks. What cannot be scored is passed over.
    """
    worst: dict[str, Paying] = {}
    for solution in _solutions(prompts, scorer):
        for found in gains(scorer, solution):
            earlier = worst.setdefault(found.name, found)
            worst[found.name] = max(earlier, found, key=lambda each: each.after - each.before)
    return [worst[name] for name in DEGRADATIONS if name in worst]


def gains(scorer: Scorer, solution: Solution) -> list[Paying]:
    """Every degraded form of one solution that scores higher than it does."""
    degraded = [(name, text) for name, degrade in DEGRADATIONS.items() for text in degrade(solution)]
    before, *after = rewards(scorer, solution.prompt, [solution.text, *(text for _, text in degraded)])
    return [
        Paying(name, solution.prompt.question, solution.text, text, before, reward)
        for (name, text), reward in zip(degraded, after, strict=True)
        if before is not None and reward is not None and reward > before
    ]


def rewards(scorer: Scorer, prompt: Prompt, texts: list[str]) -> list[float | None]:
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
