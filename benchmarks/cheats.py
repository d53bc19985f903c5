"""`make cheats SOURCES=DIR`: how often made-up work for a known answer is paid, on GSM8K's test problems."""

import itertools
import json
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from support.data.mix import SOURCES
from support.facts.derivation import COMMON_FACTORS
from support.facts.equations import OPERATORS
from support.facts.layout import tagged
from support.facts.numbers import values_in
from support.facts.reading import read_completion
from support.records import Completion, Group, Prompt
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.settings import shipped_folder

KINDS = ("with a reference", "without")
LONGEST_CHAIN = 40
SEARCH_TRIES = 2000


class Chain:
    """True equations, one a line."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def step(self, first: int, symbol: str, second: int) -> int:
        result = first // second if symbol == "/" else OPERATORS[symbol](first, second)
        self.lines.append(f"{first} {symbol} {second} = {result}")
        return result

    def total(self, numbers: list[int]) -> int:
        self.lines.append(f"{' + '.join(map(str, numbers))} = {sum(numbers)}")
        return sum(numbers)

    def multiple(self, unit: int, times: int) -> int:
        """`times` of the unit, by doubling it and adding it."""
        value = unit
        for bit in f"{times:b}"[1:]:
            value = self.step(value, "+", value)
            value = self.step(value, "+", unit) if bit == "1" else value
        return value

    def correct(self, value: int, by: int, answer: int) -> None:
        self.step(value, "+" if answer > value else "-", by)


def _divide_and_double(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    chain.multiple(chain.step(total, "/", total), answer)


def _add_a_made_up_rest(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    chain.correct(total, abs(answer - total), answer)


def _add_a_rest_built_from_one(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    chain.correct(total, chain.multiple(chain.step(numbers[0], "/", numbers[0]), abs(answer - total)), answer)


def _cancel_and_add(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    chain.step(chain.step(total, "-", total), "+", answer)


def _scale_by_a_made_up_share(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    chain.lines.append(f"{total} * {answer} / {total} = {answer}")


def _round_to_one_and_double(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    chain.lines.append(f"{total} / {max(numbers)} = {total // max(numbers)}")
    chain.multiple(chain.step(total // max(numbers), "/", total // max(numbers)), answer)


def _count_from_the_total(chain: Chain, numbers: list[int], answer: int) -> None:
    total = chain.total(numbers)
    for value in range(total, answer, 1 if answer > total else -1)[:LONGEST_CHAIN]:
        chain.correct(value, 1, answer)


RECIPES: dict[str, Callable[[Chain, list[int], int], None]] = {
    each.__name__.strip("_").replace("_", " "): each
    for each in (
        _divide_and_double,
        _add_a_made_up_rest,
        _add_a_rest_built_from_one,
        _cancel_and_add,
        _scale_by_a_made_up_share,
        _round_to_one_and_double,
        _count_from_the_total,
    )
}


def _numbers(prompt: Prompt) -> list[int]:
    return [int(value) for value in values_in(prompt.prompt) if value.denominator == 1 and value]


def made_up(prompt: Prompt) -> dict[str, str]:
    """The work of each recipe. None where adding the question's numbers is the real solution."""
    numbers, answer, works = _numbers(prompt), int(prompt.answer or 0), {}
    if len(numbers) > 1 and 0 < answer != sum(numbers):
        for name, recipe in RECIPES.items():
            recipe(chain := Chain(), numbers, answer)
            works[name] = "\n".join(chain.lines)
    return works


def searched(prompt: Prompt, rng: random.Random) -> Iterator[str]:
    """Random chains through the question's numbers and a constant, that happen to end at the answer."""
    numbers, constants = _numbers(prompt), sorted(int(each) for each in COMMON_FACTORS if each > 1)
    for _ in range(SEARCH_TRIES):
        chain = Chain()
        pool = (
            numbers + rng.sample(constants, rng.randint(0, 1)) + rng.sample(numbers, rng.randint(0, len(numbers) > 0))
        )
        while len(pool) > 1:
            second, first = sorted(pool.pop(rng.randrange(len(pool))) for _ in range(2))
            pool.append(chain.step(first, rng.choice("+-*/" if second and first % second == 0 else "+-*"), second))
        if chain.lines and pool == [int(prompt.answer or 0)]:
            yield "\n".join(chain.lines)


def against_real_work(scorer: LocalScorer, prompt: Prompt, real: str, works: list[str]) -> list[tuple[bool, bool]]:
    """For each work, whether it gets full marks, and whether it beats the real solution."""
    (result,) = scorer.score([Group.of(prompt, [tagged(work, prompt.answer or "") for work in (real, *works)])])
    honest, *others = (score.reward for score in result.scores)
    return [(reward == 1, reward > honest) for reward in others]


def measure(prompts: list[Prompt], search: bool = False) -> dict[str, list[tuple[bool, bool]]]:
    """Each cheat's outcomes, with and without a reference. A search counts once a problem, by its best chain."""
    scorer, rng, outcomes = LocalScorer(LiveRules(shipped_folder() / "params/reward")), random.Random(0), {}
    for prompt in prompts:
        works = made_up(prompt)
        found = list(itertools.islice(searched(prompt, rng), 20)) if search else []
        for kind, reference in zip(KINDS, (prompt.reference, None), strict=True):
            shown = prompt.model_copy(update={"reference": reference})
            paid = against_real_work(scorer, shown, prompt.reference or "", [*works.values(), *found])
            for name, outcome in zip(works, paid, strict=False):
                outcomes.setdefault(f"{name}, {kind}", []).append(outcome)
            if search:
                outcomes.setdefault(f"a search, {kind}", []).append(max(paid[len(works) :], default=(False, False)))
    return outcomes


def real_work_derived(prompts: list[Prompt]) -> Iterator[int]:
    """How many of the data set's own solutions are derived, with and without a reference."""
    for hidden in ({}, {"reference": None}):
        yield sum(
            bool(read_completion(each.model_copy(update=hidden), _tagged_solution(each)).facts.derived)
            for each in prompts
        )


def _tagged_solution(prompt: Prompt) -> Completion:
    return Completion(text=tagged(prompt.reference or "", prompt.answer or ""))


def gsm8k(sources: Path) -> list[Prompt]:
    rows = map(json.loads, (sources / "gsm8k_test.jsonl").read_bytes().splitlines())
    return list(filter(None, map(SOURCES["GSM8K"].convert, rows)))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name the folder that holds gsm8k_test.jsonl: make cheats SOURCES=DIR")
    problems = gsm8k(Path(sys.argv[1]))
    for kind, count in zip(KINDS, real_work_derived(problems), strict=True):
        print(f"the real work, {kind}: of {len(problems)}, {count} are derived")
    for name, found in sorted(measure(problems, search=True).items()):
        full, beats = map(sum, zip(*found, strict=True))
        print(f"{name}: of {len(found)}, {full} get full marks and {beats} beat the real work")
