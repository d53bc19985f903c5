import base64
import json
from urllib.parse import unquote

import pytest

from support.errors import StopRun, UserError
from support.judge.questions import with_criteria
from support.redaction import redacted
from support.reward import examples
from tests.judge.judges import GROUP, both_sdks, scorer_for
from tests.stand_ins import gemini_reply, openai_reply

QUERY_KEY, BODY_KEY = "query-secret-42", "body-secret-42"


def typed(server, password="pa%24%24-word"):
    url = f"{server.url.replace('://', f'://ann:{password}@')}/v1?api-key={QUERY_KEY}&region=eu"
    return {"judge_url": url, "judge_extra_body": {"api_key": BODY_KEY, "top_k": 1}}


def stored(monkeypatch, whole):
    monkeypatch.setenv("JUDGE_URL", whole["judge_url"])
    monkeypatch.setenv("JUDGE_EXTRA_BODY", json.dumps(whole["judge_extra_body"]))
    return redacted(whole)


def basic(password):
    return base64.b64encode(f"ann:{unquote(password)}".encode()).decode()


@both_sdks
@pytest.mark.parametrize("password", ["pa%24%24-word", "un/esc@ped#1"])
def test_hidden_secrets_reach_the_server(server, monkeypatch, sdk, password):
    assert scorer_for(server, sdk, **stored(monkeypatch, typed(server, password))).score([GROUP])[0].scores
    (request,) = server.requests
    assert request["headers"]["authorization"] == f"Basic {basic(password)}"
    path, query = request["path"].split("?")
    assert path.endswith(("/v1/chat/completions", ":generateContent"))
    assert query == f"api-key={QUERY_KEY}&region=eu"
    assert request["body"].get("api_key") == (BODY_KEY if sdk == "openai" else None)


@both_sdks
def test_secrets_that_the_server_repeats_are_neither_shown_nor_cached(server, monkeypatch, tmp_path, sdk):
    secrets = ["pa%24%24-word", "pa$$-word", basic("pa$$-word"), QUERY_KEY, BODY_KEY][: 5 if sdk == "openai" else 4]
    echo, wrap = " ".join(secrets), gemini_reply if sdk == "gemini" else openai_reply
    scorer = scorer_for(server, sdk, cache=tmp_path / "cache", judge_attempts=1, **stored(monkeypatch, typed(server)))
    server.fault = lambda: (400, {"error": {"code": 400, "message": echo}})
    with pytest.raises(StopRun) as stop:
        scorer.score([GROUP])
    server.fault = lambda: wrap(json.dumps({echo: 1}))
    reason = scorer.score([GROUP])[0].dropped
    server.fault = lambda: wrap(json.dumps({"criteria": [echo]}))
    with_criteria([examples.BAKERY], scorer.judge)
    for text in (str(stop.value), reason, (tmp_path / "cache").read_text("latin-1")):
        assert " ".join(["[key]"] * len(secrets)) in text


def test_the_cache_key_is_that_of_the_whole_values(server, monkeypatch):
    whole = typed(server) | {"judge_url": server.url.replace("://", "://ann:hunter22@") + "/v1"}
    identity = scorer_for(server, "openai", **stored(monkeypatch, whole)).judge.backend.identity
    assert json.loads(identity) == ["openai", whole["judge_url"] + "/", "default", "schema", whole["judge_extra_body"]]


def test_a_missing_secret_is_asked_for(server, monkeypatch):
    monkeypatch.delenv("JUDGE_URL", raising=False)
    with pytest.raises(UserError, match="JUDGE_URL"):
        scorer_for(server, "openai", **redacted(typed(server)))
