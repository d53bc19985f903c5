"""Have a checkpoint answer prompts, and validate it during training, to watch the run and choose its best step."""

import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from support.model.loading import Policy, fresh_adapters
from support.model.network import Arrays
from support.model.sampling import Plan, sample
from support.records import Completion, Group, Prompt, Result, ValidationResult
from support.reward.scoring import Scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import Settings
from support.training.batches import through_outage

SCORED_AT_ONCE = 32
BEGUN_WIDTH_UNIT = 96
"""Prompts with a begun reply are padded to a multiple of this, so that two models can share a compilation."""


def evaluation_plan(policy: Policy, settings: Settings, generations: int = 1) -> Plan:
    cap = settings.eval_max_new_tokens or settings.max_new_tokens
    return Plan(generations, settings.max_prompt_tokens, cap, policy.chat.stop_tokens, policy.chat.prefix)


def _in_batches(policy: Policy, prompts: list[list[int]], most: int) -> Iterator[tuple[list[list[int]], int]]:
    """The prompts in even batches of at most about `most`, each with how many of its rows are not filler."""
    batches = max(math.ceil(len(prompts) / most), 1)
    size = math.ceil(len(prompts) / batches)
    size += -size % policy.network.mesh.shape["fsdp"]
    for batch in itertools.batched(prompts, max(size, 1)):
        yield [*batch, *batch[:1] * (size - len(batch))], len(batch)


def answer(
    policy: Policy,
    adapters: Arrays,
    prompts: Sequence[Prompt],
    settings: Settings,
    clock: Clock | None = None,
    beginnings: Sequence[str] = (),
) -> Iterator[Completion]:
    """One completion a prompt, until the clock's deadline. It is greedy, or training would gain by less noise.

    With `beginnings`, each reply is made to begin so.
    """
    chat, plan, size = policy.chat, evaluation_plan(policy, settings), settings.eval_batch
    begun = [chat.encode(text.removeprefix(chat.opening)) for text in beginnings] or [[]] * len(prompts)
    asked = [chat.ask(prompt) + own for prompt, own in zip(prompts, begun, strict=True)]
    if beginnings and (longest := max(map(len, asked))) > plan.max_prompt_tokens:
        longest += -longest % BEGUN_WIDTH_UNIT
        # Fewer rows, so that they take no more memory than the prompts alone.
        size = max(int(size * (plan.max_prompt_tokens / longest) ** 2), 1)
        plan = plan._replace(max_prompt_tokens=longest)
    given = iter(begun)
    for tokens, count in _in_batches(policy, asked, size):
        if clock and clock.left() <= 0:
            return
        for (written,) in sample(policy, adapters, tokens, plan)[:count]:
            yield chat.read(replace(written, tokens=next(given) + written.tokens))[0]


def draw(
    policy: Policy, adapters: Arrays, prompts: Sequence[Prompt], settings: Settings, samples: int
) -> Iterator[list[Completion]]:
    """This many completions a prompt, at training's temperature, in batches no larger than training's."""
    plan = evaluation_plan(policy, settings, min(samples, settings.generations))
    asked = list(map(policy.chat.ask, prompts))
    for index, (tokens, count) in enumerate(_in_batches(policy, asked, settings.prompts_per_step)):
        rounds = [
            sample(policy, adapters, tokens, plan, settings.temperature, (settings.seed, index, drawn, 1))
            for drawn in range(0, samples, plan.generations)
        ]
        for groups in list(zip(*rounds, strict=True))[:count]:
            yield [policy.chat.read(each)[0] for each in itertools.islice(itertools.chain(*groups), samples)]


class Validation:
    """Training's own scorer scores the answers, so the evaluation's judge has no part in the choice."""

    def __init__(self, run: RunFolder, policy: Policy, scorer: Scorer, clock: Clock) -> None:
        self._run, self._policy, self._scorer, self._clock = run, policy, scorer, clock
        self._prompts = run.prompts("validation")
        self.every = run.settings.validation_interval(len(self._prompts))
        self._base: list[Completion] = []

    def is_due(self, step: int) -> bool:
        return bool(self.every) and step % self.every == 0 and (step > 0 or self._run.starts_trained)

    def base_answers(self) -> list[Completion]:
        """The base model's, made once."""
        policy, settings = self._policy, self._run.settings
        self._base = self._base or list(answer(policy, fresh_adapters(policy.network, 0), self._prompts, settings))
        return self._base

    def measure(self, step: int, adapters: Arrays, say: Callable[[str], None]) -> ValidationResult | None:
        """Measure these adapters against the base model, and log it. None if time ran out or nothing was scored."""
        base = self.base_answers()
        began = self._clock.now()
        answers = list(answer(self._policy, adapters, self._prompts, self._run.settings, self._clock))
        if len(answers) < len(base):
            return None
        # Both answers go in one group, so that one version of the rules and one verdict score them.
        groups = [Group.of(prompt, list(pair)) for prompt, *pair in zip(self._prompts, base, answers, strict=True)]
        results, waited = list[Result](), 0.0
        for some in itertools.batched(groups, SCORED_AT_ONCE):
            scored, seconds = through_outage(self._scorer.score(some), some, self._scorer, self._clock, say)
            if any(result.outage for result in scored):
                return None
            results += scored
            waited += seconds
        pairs = [result.scores for result in results if not result.dropped]
        if not pairs:
            say(f"Step {step}: no validation prompt could be scored ({results[0].dropped}).")
            return None
        checked = [(before.facts, after.facts) for before, after in pairs if after.facts.correct is not None]
        # Not by the reward, or the checkpoint that games it best would be chosen.
        result = ValidationResult(
            step=step,
            gain=round(statistics.fmean(after.merit - before.merit for before, after in pairs), 9),
            n=len(pairs),
            correct=statistics.fmean(bool(after.correct) for _, after in checked) if checked else None,
            base_correct=statistics.fmean(bool(before.correct) for before, _ in checked) if checked else None,
            seconds=self._clock.now() - began - waited,
        )
        self._run.write_validations([*self._run.validations(), result])
        return result


def describe(result: ValidationResult) -> str:
    """One validation, as a sentence."""
    right = (
        "" if result.correct is None else f"{result.correct:.0%} correct (the base model: {result.base_correct:.0%}), "
    )
    return f"Step {result.step}, on {result.n} validation prompts: {right}a gain of {100 * result.gain:+.1f} points."
