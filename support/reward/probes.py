"""Try a version of the rules on probe groups, in a process of its own, so that it can hang or exit safely."""

import contextlib
import json
import subprocess
import sys
import traceback

from pydantic import ValidationError

from support.errors import explain
from support.judge.request import ANSWER_CRITERIA, REASONING_CRITERIA, Rating
from support.reward import examples, facts
from support.reward.rules import Rules, Sources

TIME_LIMIT_SECONDS = 20


def find_fault(sources: Sources, profiles: set[str]) -> str | None:
    """Why these files cannot be used, or None. `profiles` are those in use, which must still exist."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=json.dumps([sources, sorted(profiles)]),
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return f"reward.py took more than {TIME_LIMIT_SECONDS} seconds over the probe groups"
    return json.loads(done.stdout) if done.stdout else "reward.py ended the process that loaded it"


def _probe(sources: Sources, profiles: list[str]) -> None:
    rules = Rules(sources)
    cases = [(examples.PENS, each) for each in (examples.WORKED | examples.GAMING).values()]
    cases += [(examples.BAKERY, each) for each in examples.NAMES.values()]
    measured = [(prompt, each.text, facts.read(prompt, each).facts) for prompt, each in cases]
    for profile in {"", *rules.profiles, *profiles}:
        config, rewards = rules.config(profile), set()
        for prompt, text, found in measured:
            ratings: list[Rating | None] = [None] if prompt.answer else []
            for mark in (1.0, 3.0, 5.0):
                answer = {} if prompt.answer else dict.fromkeys(ANSWER_CRITERIA, mark)
                ratings.append(Rating(id="probe", reasoning=dict.fromkeys(REASONING_CRITERIA, mark), answer=answer))
            rewards |= {rules.score(prompt, text, found, rating, config).reward for rating in ratings}
        if len(rewards) == 1:
            raise ValueError("every probe gets the same reward, so nothing could be learnt")


def describe(error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "reward.py"]
    what = f"not a valid score: {explain(error)}" if isinstance(error, ValidationError) else str(error)
    where = f" (reward.py, line {lines[-1]})" if lines else ""
    return " ".join(f"{type(error).__name__}: {what}{where}".replace("<unicode string>", "config.yaml").split())


if __name__ == "__main__":
    fault = None
    with contextlib.redirect_stdout(sys.stderr):
        try:
            _probe(*json.load(sys.stdin))
        except BaseException as error:
            fault = describe(error)
    print(json.dumps(fault))
