"""What a judge does when only its kind or its model is named."""

import json

import pytest

from support.errors import StopRun, UserError
from support.judge.apis import LISTED
from support.judge.client import make_judge
from support.judge.gemini import LEAST_THINKING
from support.sections import DEFAULT_MODEL, SMOLLM2
from support.settings import Settings, load_settings
from tests.judge.judges import numbered, scorer_for
from tests.stand_ins import gemini_error

MINIMAL, LOW, NO_BUDGET = {"thinking_level": "MINIMAL"}, {"thinking_level": "LOW"}, {"thinking_budget": 0}


def thinking_sent(server):
    return [request["body"]["generationConfig"].get("thinkingConfig") for request in server.requests]


def take_only(server, taken):
    refusal = gemini_error(400, "INVALID_ARGUMENT", "Request contains an invalid argument.")
    server.fault = lambda: None if thinking_sent(server)[-1] == taken else refusal


def test_every_priced_model_has_its_least_thinking():
    assert LEAST_THINKING.keys() == LISTED.keys()


@pytest.mark.parametrize(
    ("model", "taken", "refused"),
    [
        ("", MINIMAL, 0),
        ("gemini-2.5-flash-lite", None, 0),
        ("gemini-3.8-flash", LOW, 0),
        ("gemini-4-hydrogen", LOW, 0),
        *(("unlisted", taken, refused) for refused, taken in enumerate([MINIMAL, LOW, NO_BUDGET, None])),
    ],
)
def test_the_default_thinking_suits_the_model_and_keeps_the_caches_identity(server, model, taken, refused):
    take_only(server, taken)
    scorer = scorer_for(server, "gemini", judge_model=model)
    assert [scorer.score([group])[0].dropped for group in numbered(2)] == [None, None]
    assert thinking_sent(server)[refused:] == [taken, taken]
    assert scorer.judge.backend.identity == json.dumps(["gemini", model or DEFAULT_MODEL, "minimal"])


@pytest.mark.parametrize(("thinking", "calls"), [("high", 1), ("minimal", 4)])
def test_a_refusal_stops_the_run_once_nothing_is_left_to_try(server, thinking, calls):
    take_only(server, "nothing")
    with pytest.raises(StopRun, match="judge_thinking") as raised:
        scorer_for(server, "gemini", judge_model="unlisted", judge_thinking=thinking).score(numbered(1))
    assert (raised.type, len(server.requests)) == (StopRun, calls)


@pytest.mark.parametrize("profile", ["colab", "gpu"])
@pytest.mark.parametrize("name", ["judge", "eval_judge"])
def test_beside_gemma_on_one_device_a_local_judge_must_be_named(profile, name):
    with pytest.raises(UserError, match=f" {name} is local.*set local_judge_model"):
        load_settings(profile, {name: "local"})
    assert load_settings(profile, {name: "local", f"{name}_model": "mine"})
    stored = load_settings(profile, {name: "local", "local_judge_model": SMOLLM2}).model_dump(mode="json")
    assert Settings.model_validate(stored).local_judge_model == SMOLLM2


@pytest.mark.parametrize("profile", ["kaggle", "colab", "gpu", "laptop"])
def test_only_kaggle_is_told_that_the_local_judge_is_enough(profile):
    with pytest.raises(StopRun, match="needs a key") as raised:
        make_judge(load_settings(profile, {"judge": "gemini"}))
    assert str(raised.value).endswith("judge=local." if profile == "kaggle" else "model in local_judge_model.")
