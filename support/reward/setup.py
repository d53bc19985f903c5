"""Build the scorer that the settings describe, try it before anything depends on it, and price its judge."""

import contextlib
import gc
import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support.data.generated import has_own_scorer
from support.errors import StopRun, UserError
from support.facts.reading import read_completion
from support.judge.client import CHARS_PER_TOKEN, Judge, make_judge
from support.judge.request import Rubric, Unrated, parse_ratings, rating_request
from support.records import Completion, Group, Prompt
from support.reward import examples
from support.reward.remote import RemoteScorer
from support.reward.rules import Sources, read_sources
from support.reward.scoring import LocalScorer, Scorer
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.run.storage import write_whole
from support.settings import Settings, shipped_folder

TYPICAL_SHARE_OF_CAP = 0.5
OUTPUT_TOKENS_A_CANDIDATE = 135


def local_scorer(
    settings: Settings,
    cache_file: Path | None = None,
    archive: Path | None = None,
    clock: Clock | None = None,
    prompts: Sequence[Prompt] = (),
) -> LocalScorer:
    """A scorer in this process. Verdicts are kept in `cache_file`, and each version of the rules in `archive`.

    The rules are probed on `prompts`, or else on the first that they are given to score.
    """
    rules = LiveRules(settings.reward_folder, archive, settings.reward_profile, prompts)
    judge = make_judge(settings, cache_file, clock)
    label_steps = settings.credit != "outcome"
    return LocalScorer(rules, judge, settings.reward_profile, label_steps, settings.tags, settings)


def make_scorer(
    settings: Settings,
    cache_file: Path | None = None,
    archive: Path | None = None,
    clock: Clock | None = None,
    prompts: Sequence[Prompt] = (),
) -> Scorer:
    """The client of the service at `reward_url` if that is set, and otherwise a local scorer."""
    if settings.reward_url:
        label_steps = settings.credit != "outcome"
        remote = RemoteScorer(settings.reward_url, settings.reward_profile, label_steps, archive, clock, settings.tags)
        remote.settings = settings
        return remote
    return local_scorer(settings, cache_file, archive, clock, prompts)


def example_scorer(rules: LiveRules, profile: str = "") -> LocalScorer:
    """A scorer for our worked examples: these rules without any `check`, or else the shipped ones."""
    # `smoke` ranks its random model's text by length alone, which would make nonsense of any example.
    own = LocalScorer(rules, profile="" if profile == "smoke" else profile)
    if not own.health().has_check and not own.score([examples.VERIFIABLE])[0].dropped:
        return own
    with contextlib.suppress(UserError):
        return _without_check(rules.current()[0].sources, own.profile)
    shipped = shipped_folder() / "params/reward"
    with contextlib.suppress(UserError, OSError):  # In a checkout, these are the files that the user edits.
        return _without_check(read_sources(shipped), "")
    raise UserError(
        f"The notebooks' worked examples need {shipped} as it was shipped. "
        "Keep your rules in another folder, and name it in reward_dir."
    )


def _without_check(sources: Sources, profile: str) -> LocalScorer:
    """A scorer with a scratch copy of these rules, less any `check`. Raises UserError if it fails on our example."""
    scratch = Path(tempfile.mkdtemp())
    for name, text in sources.items():
        write_whole(scratch / name, f"{text}\ncheck = None\n" if name == "reward.py" else text)
    return LocalScorer(LiveRules(scratch, profile=profile, prompts=[examples.PENS]), profile=profile)


def check_scorer(scorer: Scorer, prompts: list[Prompt]) -> None:
    """Raise if the scorer cannot score these prompts. A judge gets one real request, past the cache."""
    health = scorer.health()
    open_ended = list(filter(_is_open_ended, prompts))
    if open_ended and not (health.has_judge or health.has_check):
        raise UserError(
            f"{len(open_ended)} training prompts are open-ended, and cannot be scored without a judge. Set judge to "
            "local, gemini or openai, give each prompt an answer or remove it, or write a `check` in reward.py. "
            f"The first is {open_ended[0].prompt[:80]!r}."
        )
    if isinstance(scorer, LocalScorer) and (judge := scorer.judge):
        # As many candidates as a real group has, since a verdict's length grows with them. A local judge writes none.
        size = 2 if judge.settings.judge == "local" else judge.settings.generations
        failure = _try_judge(judge, scorer.rubric, size, scorer.judge_labels_steps)
    else:
        failure = scorer.score([Group.of(prompts[0], [examples.HONEST])])[0].dropped
    if failure:
        raise StopRun(f"A health check got no verdict ({failure}): check the judge's settings and run again.")


def check_eval_judge(
    settings: Settings, cache_file: Path | None, heldout: list[Prompt], clock: Clock | None = None
) -> str | None:
    """Give the evaluation's judge one real request, unless there is none or `check_scorer` has just tried it.

    Returns a warning if the run can go on but its win rate will be unscored. Raises UserError if a judge that was
    chosen for the evaluation does not work.
    """
    chosen = settings.for_evaluation
    if chosen.judge == "none":
        count = sum(map(_is_open_ended, heldout))
        warning = f"{count} held-out prompts have no gold answer, and the evaluation has no judge for their win rate"
        return f"{warning}: set eval_judge." if count else None
    if chosen == settings and not settings.reward_url:
        return None
    failure = _try_eval_judge(chosen, cache_file, clock)
    if chosen.judge == "local":
        gc.collect()  # Its weights must leave the devices before training needs the room.
    if not failure:
        return None
    sentence = f"The evaluation's judge does not work ({failure.rstrip('.')}). Check the settings named eval_judge"
    if settings.reward_url and settings.eval_judge == "same" and chosen == settings:
        return f"{sentence}, or the win rate will be unscored."
    raise UserError(f"{sentence}, or set eval_judge to none.")


@dataclass(frozen=True)
class Estimate:
    """What a run will ask of its judge."""

    training_calls: int
    """With those for validation."""
    evaluation_calls: int
    tokens_a_call: tuple[float, float]
    """In, and out."""
    hours_at_rate_limit: float

    def dollars(self, prices: tuple[float, float]) -> float:
        """The whole run's cost, at these prices for a million tokens in and out."""
        a_call = sum(tokens * price for tokens, price in zip(self.tokens_a_call, prices, strict=True)) / 1e6
        return (self.training_calls + self.evaluation_calls) * a_call


def estimate(
    rubric: Rubric, settings: Settings, train: list[Prompt], heldout: list[Prompt], validation: Sequence[Prompt] = ()
) -> Estimate:
    """The run's calls to the judge and their size, for completions half as long as their cap and no cache hits."""
    calls = settings.steps * settings.prompts_per_step or round(settings.least_epochs * len(train))
    if every := settings.validation_interval(len(validation)):
        calls += math.ceil(calls / settings.prompts_per_step / every) * len(validation)
    requests = [rating_request(rubric, prompt, [])[0] for prompt in train[:200]]
    fixed = sum(len(each.instructions + each.document) for each in requests) / len(requests) / CHARS_PER_TOKEN
    read = fixed + settings.generations * settings.max_new_tokens * TYPICAL_SHARE_OF_CAP
    tokens = read, settings.generations * OUTPUT_TOKENS_A_CANDIDATE
    both_orders = 2 * sum(prompt.answer is None for prompt in heldout)
    return Estimate(calls, both_orders, tokens, calls / settings.judge_requests_per_minute / 60)


def _is_open_ended(prompt: Prompt) -> bool:
    return prompt.answer is None and not has_own_scorer(prompt)


def _try_eval_judge(settings: Settings, cache_file: Path | None, clock: Clock | None) -> str | None:
    """Why this judge cannot rate a pair, or None if it can. Nothing refers to the judge afterwards."""
    try:
        rubric = Rubric(read_sources(settings.reward_folder)["rubric.md"])
    except (OSError, UnicodeDecodeError):  # A run outlives a broken edit of its rules.
        rubric = Rubric(read_sources(shipped_folder() / "params/reward")["rubric.md"])
    try:
        judge = make_judge(settings, cache_file, clock)
        return _try_judge(judge, rubric, 2) if judge else None
    except UserError as error:
        return str(error)


def _try_judge(judge: Judge, rubric: Rubric, size: int, label_steps: bool = False) -> str | None:
    """Why an uncached request to rate `size` candidates gets no verdict, or None if it gets one. Raises StopRun."""
    group = examples.VERIFIABLE if label_steps else examples.OPEN_ENDED
    # Numbered, because identical candidates go once.
    texts = [group.completions[n % 2].text.replace("<reasoning>", f"<reasoning>Try {n + 1}. ") for n in range(size)]
    readings = [read_completion(group, Completion(text=text)) for text in texts]
    request, _ = rating_request(rubric, group, [(each.layout, each.facts) for each in readings], label_steps)
    try:
        judge.ask(request, parse_ratings, use_cache=False)
    except Unrated as error:
        return str(error)
    return None
