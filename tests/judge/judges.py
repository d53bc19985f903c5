"""Scorers whose judge is the stand-in, reached through each real SDK."""

import json

import pytest

from support.judge.client import make_judge
from support.records import Group, Prompt
from support.reward import examples
from support.reward.scoring import LocalScorer
from tests.helpers import SimulatedClock, shipped_rules, smoke

both_sdks = pytest.mark.parametrize("sdk", ["gemini", "openai"])
GROUP = examples.OPEN_ENDED
POISONED = Group.of(GROUP, [*GROUP.completions, examples.tagged("The bakery bakes poison at night.", "Nightshade")])
UNSURE = Group.of(Prompt(prompt="Solve the tower.", answer="x + 1"), [examples.tagged("So.", "9^{9^{9^{9}}} + x")])
DOWN = 503, {"error": {"code": 503, "message": "Overloaded."}}


def scorer_for(server, sdk, clock=None, cache=None, **settings):
    usual = {"judge_url": server.url, "judge_requests_per_minute": 1e6, "judge_input_price": 1, "judge_output_price": 1}
    return LocalScorer(
        shipped_rules(), make_judge(smoke(judge=sdk, **usual | settings), cache, clock or SimulatedClock())
    )


def numbered(count, group=GROUP):
    return [group.model_copy(update={"prompt": f"Name bakery {index}."}) for index in range(count)]


def on_poison(reply):
    return lambda asked: reply if "poison" in json.dumps(asked) else None


def unreadable(result):
    return [score.facts.unreadable for score in result.scores]
