"""Build the scorer that the settings describe, and prove its judge before anything depends on it."""

from dataclasses import dataclass
from pathlib import Path

from support.clock import Clock
from support.errors import StopRun, UserError
from support.judge.client import CHARS_PER_TOKEN, Judge, make_judge
from support.judge.request import Unrated, parse_ratings, rating_request
from support.records import Prompt
from support.reward import examples, facts
from support.reward.remote import RemoteScorer
from support.reward.scoring import LocalScorer, Scorer
from support.reward.versions import LiveRules
from support.settings import Settings

TYPICAL_SHARE_OF_CAP = 0.5
OUTPUT_TOKENS_A_CANDIDATE = 120


def local_scorer(
    settings: Settings, cache_file: Path | None = None, archive: Path | None = None, clock: Clock | None = None
) -> LocalScorer:
    rules = LiveRules(settings.reward_folder, archive, settings.reward_profile)
    return LocalScorer(
        rules, make_judge(settings, cache_file, clock), settings.reward_profile, settings.credit == "thought"
    )


def make_scorer(
    settings: Settings, cache_file: Path | None = None, archive: Path | None = None, clock: Clock | None = None
) -> Scorer:
    if settings.reward_url:
        return RemoteScorer(settings.reward_url, settings.reward_profile, settings.credit == "thought", archive, clock)
    return local_scorer(settings, cache_file, archive, clock)


def prove(scorer: Scorer, prompts: list[Prompt]) -> None:
    """One real request, past the cache, shows that the key, the model and the schema all work."""
    has_judge = scorer.health().has_judge
    if not has_judge and (count := sum(prompt.answer is None for prompt in prompts)):
        raise UserError(
            f"{count} prompts are open-ended, and cannot be scored without a judge. "
            "Set judge to local, gemini or openai, or give each prompt an answer."
        )
    failure = None
    if isinstance(scorer, LocalScorer) and scorer.judge:
        group = examples.VERIFIABLE if scorer.judge_labels_steps else examples.OPEN_ENDED
        candidates = [(each.layout, each.facts) for each in (facts.read(group, c) for c in group.completions[:2])]
        request, _ = rating_request(scorer.rules.current()[0].rubric, group, candidates, scorer.judge_labels_steps)
        try:
            scorer.judge.ask(request, parse_ratings, use_cache=False)
        except Unrated as error:
            failure = str(error)
    else:
        failure = scorer.score([examples.VERIFIABLE])[0].dropped
    if failure:
        raise StopRun(f"A trial request got no verdict ({failure}): check the judge's settings and run again.")


@dataclass(frozen=True)
class Estimate:
    training_calls: int
    evaluation_calls: int
    dollars_a_call: float
    hours_at_rate_limit: float

    @property
    def dollars(self) -> float:
        return (self.training_calls + self.evaluation_calls) * self.dollars_a_call


def estimate(judge: Judge, rubric: str, settings: Settings, train: list[Prompt], heldout: list[Prompt]) -> Estimate:
    """Assumes completions half as long as their cap, and no cache hits."""
    calls = settings.steps * settings.prompts_per_step or round(settings.epochs * len(train))
    requests = [rating_request(rubric, prompt, [])[0] for prompt in train[:200]]
    fixed = sum(len(each.instructions + each.document) for each in requests) / len(requests) / CHARS_PER_TOKEN
    read = fixed + settings.generations * settings.max_new_tokens * TYPICAL_SHARE_OF_CAP
    price = judge.cost(read, settings.generations * OUTPUT_TOKENS_A_CANDIDATE)
    both_orders = 2 * sum(prompt.answer is None for prompt in heldout)
    return Estimate(calls, both_orders, price, calls / settings.judge_requests_per_minute / 60)
