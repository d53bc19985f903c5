"""Say which completions of a group are right: by the user's `check` or a task's scorer, the key, then the judge."""

from collections.abc import Sequence

from support.data import gym
from support.facts.layout import layout_of
from support.facts.reading import Reading, read_completion
from support.facts.worker import CallFailed, Worker
from support.judge.client import Judge
from support.judge.equivalence import matches_key
from support.judge.request import Unreadable
from support.records import Completion, Prompt
from support.reward.rules import Rules

_gym_scorer = Worker(gym.load_scorers, seconds=30, cpu_seconds=2)


def has_own_scorer(prompt: Prompt) -> bool:
    return gym.COLUMN in prompt.extra


def _checked(rules: Rules, prompt: Prompt, answer: str) -> bool | None:
    """What `check` says of the answer, or else its task's own scorer. None if neither does. Raises CallFailed."""
    verdict = rules.check(prompt, answer)
    if verdict is None and has_own_scorer(prompt):
        gym.require_gym()
        return _gym_scorer(prompt.as_row(), answer)
    return verdict


def read_group(
    prompt: Prompt, completions: Sequence[Completion], rules: Rules, judge: Judge | None = None, can_rate: bool = False
) -> list[Reading]:
    """Each completion's reading. All have a `correct`, or none has, and then the prompt is open-ended.

    An answer that nothing settles is `unsure`, and not correct. That includes one on which `check`
    fails, so that no completion can have its group dropped. `judge` decides what the key leaves
    unsure. A prompt without a key that `check` passes over is open-ended only if a judge `can_rate` it.
    Raises Unavailable if the judge is needed during an outage.
    """
    answers = [set(layout_of(each).answers) for each in completions]
    verdicts, failed = dict[str, bool | None](), set[str]()
    for answer in {min(own) for own in answers}:
        try:
            verdicts[answer] = _checked(rules, prompt, answer)
        except CallFailed:
            failed.add(answer)
    is_open = prompt.answer is None and not failed and set(verdicts.values()) == {None}
    is_open &= can_rate or not rules.has_check

    def read(completion: Completion, own: set[str]) -> Reading:
        verdict = verdicts.get(min(own))
        if min(own) in failed or (verdict is None and prompt.answer is None and not is_open):
            return read_completion(prompt, completion, False).with_facts(unsure=True)
        # Two different answers are a hedge, whatever `check` says of one.
        return read_completion(prompt, completion, verdict and len(own) == 1)

    readings = list(map(read, completions, answers))
    doubts = {
        index: min(own)
        for index, (own, facts) in enumerate(zip(answers, (each.facts for each in readings), strict=True))
        if facts.unsure and len(own) == 1 and not (min(own) in failed or facts.truncated)
    }
    if judge and doubts and prompt.answer is not None:
        decided = _settled(judge, prompt, set(doubts.values()))
        for index, answer in doubts.items():
            if answer in decided:
                readings[index] = read_completion(prompt, completions[index], decided[answer])
    return readings


def _settled(judge: Judge, prompt: Prompt, answers: set[str]) -> dict[str, bool]:
    """Whether each answer matches the key. One that the judge cannot read is left out, and does not harm the rest."""
    try:
        return matches_key(judge, prompt, list(answers))
    except Unreadable:
        apart = [_settled(judge, prompt, {answer}) for answer in sorted(answers)] if len(answers) > 1 else []
        return {answer: matches for each in apart for answer, matches in each.items()}
