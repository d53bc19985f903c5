import pytest

from support.errors import UserError
from support.redaction import move_to_environment, redacted, revealed, secrets_in
from tests.helpers import smoke

SECRET = [
    ("judge_url", "https://me:hunter2@host/v1", "https://me:***@host/v1"),
    ("judge_url", "https://me:hun@ter/2@host/v1", "https://me:***@host/v1"),
    ("judge_url", "https://hunter2@host:8/v1", "https://***@host:8/v1"),
    ("judge_url", "https://host/v1?api-version=3&api_key=hunter2", "https://host/v1?api-version=3&api_key=***"),
    ("judge_extra_body", {"api_key": "hunter2", "max_tokens": 5}, {"api_key": "***", "max_tokens": 5}),
    ("judge_extra_body", {"auth": {"user": ["hunter2"]}}, {"auth": {"user": ["***"]}}),
    ("judge_extra_body", {"headers": [{"X-Id": "sk-hunter2"}]}, {"headers": [{"X-Id": "***"}]}),
    ("judge_extra_body", {"proxy": "http://me:hunter2@host"}, {"proxy": "http://me:***@host"}),
]


@pytest.mark.parametrize(("name", "value", "hidden"), SECRET)
def test_a_secret_is_hidden_wherever_settings_are_shown_and_comes_back_from_the_environment(
    monkeypatch, name, value, hidden
):
    monkeypatch.setenv(name.upper(), "")
    settings = smoke(**{name: value})
    assert (getattr(settings, name), settings.model_dump()[name], redacted({name: hidden})) == (
        value,
        hidden,
        {name: hidden},
    )
    assert not any(secret in settings.model_dump_json() + repr(settings) for secret in secrets_in({name: value}))
    assert revealed(name, value) == value
    with pytest.raises(UserError, match=f"environment variable {name.upper()}"):
        revealed(name, hidden)
    move_to_environment({name: value})
    assert revealed(name, hidden) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("judge_url", "http://127.0.0.1:8000/v1"),
        ("judge_extra_body", {"thinking": {"type": "disabled"}, "model": "Qwen/Qwen2.5-72B-Instruct", "max_tokens": 9}),
    ],
)
def test_a_setting_without_one_is_stored_as_it_is(name, value):
    assert redacted({name: value}) == {name: revealed(name, value)} == {name: value}


def test_a_stored_run_cannot_send_the_secret_elsewhere(monkeypatch):
    monkeypatch.setenv("JUDGE_URL", "https://me:hunter2@mine/v1")
    with pytest.raises(UserError, match="never stored"):
        revealed("judge_url", "https://me:***@theirs/v1")
