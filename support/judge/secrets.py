"""Give a back end its secrets, and keep them out of whatever its server says back."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import httpx2

from support.errors import UserError
from support.redaction import revealed, secrets_in
from support.settings import JudgeSettings, Settings


def with_secrets(settings: Settings) -> Settings:
    """The settings with the hidden values that their judge needs put back. Raises UserError if one is not at hand."""
    # The evaluation's judge finds its own address under `judge_url`.
    name = "eval_judge_url" if settings.judge_url == settings.eval_judge_url != "" else "judge_url"
    whole = {"judge_url": _parsable(revealed(name, settings.judge_url))}
    if settings.judge == "openai":
        whole["judge_extra_body"] = revealed("judge_extra_body", settings.judge_extra_body)
    return settings.model_copy(update=whole)


def _parsable(url: str) -> str:
    """The URL, with its password escaped if it cannot be parsed otherwise."""
    userinfo = re.compile(r"(?<=://).*(?=@)")
    for candidate in (url, userinfo.sub(lambda found: quote(found[0], safe=":%"), url, count=1)):
        try:
            httpx2.URL(candidate)
        except httpx2.InvalidURL:
            continue  # Its message may quote the password.
        return candidate
    raise UserError("judge_url is not a valid address.")


def secret_forms(settings: JudgeSettings, api_key: str) -> list[str]:
    """Each way in which a server might repeat the key or a secret of these settings, longest first."""
    typed = {api_key, *secrets_in(dict(settings))}
    plain = {decode(each) for each in typed for decode in (str, unquote, unquote_plus)}
    plain |= {re.sub(r"(?i)^(?:bearer|basic) ", "", each) for each in plain}
    if (url := httpx2.URL(settings.judge_url)).userinfo:
        plain.add(base64.b64encode(f"{url.username}:{url.password}".encode()).decode())
    forms = {
        form
        for each in plain
        for form in (each, quote(each, safe=""), quote_plus(each), json.dumps(each)[1:-1], repr(each)[1:-1])
    }
    return sorted(forms - {""}, key=len, reverse=True)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, "[key]")
    return text
