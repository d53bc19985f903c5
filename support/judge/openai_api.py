"""Any server that speaks OpenAI's chat completions: llama.cpp, vLLM, Ollama, DeepSeek, OpenAI."""

import json
import os
from typing import Any

import httpx2
import openai

from support.errors import StopRun
from support.judge.apis import bounded_client, is_loopback, prices_for, redact, secret_forms
from support.judge.request import BadVerdict, CutOff, RateLimited, Reply, Request, TimedOut, TransientError, Unreadable
from support.run.clock import Clock
from support.sections import JudgeSettings

_ABOUT_CONTENT = ("context", "too long", "content_filter", "content_policy", "invalid_prompt", "content exists risk")
CONTEXT_UNIT, CONTEXT_SLACK = 2048, 4
"""Servers' context lengths are multiples of the first, and a request that was cut ends within the second of one."""


class OpenAICompatible:
    def __init__(self, settings: JudgeSettings, clock: Clock) -> None:
        # OpenAI's own key is never sent to a server named in the settings.
        fallback = "" if settings.judge_url else os.environ.get("OPENAI_API_KEY", "")
        key = (os.environ.get("JUDGE_API_KEY") or fallback).strip()
        self.secrets = secret_forms(settings, key)
        self._model = settings.judge_model or "default"
        self._settings = settings
        self._has_answered = False
        # The SDK would append its path to the query.
        base_url, _, query = settings.judge_url.partition("?")
        self._client = openai.OpenAI(
            api_key=key or "none",
            base_url=base_url or None,
            default_query=dict(httpx2.QueryParams(query)),
            http_client=bounded_client(clock, follow_redirects=True),
            timeout=settings.judge_timeout_seconds,
            max_retries=0,
        )
        address = self._client.base_url
        self._is_openai = address.host == "api.openai.com"
        self.prices = prices_for(self._model, settings, self_hosted=is_loopback(address.host))
        self.identity = json.dumps(
            ["openai", str(address), self._model, settings.judge_json_mode, settings.judge_extra_body]
        )

    def send(self, request: Request) -> Reply:
        formats: dict[str, Any] = {
            "schema": {
                "type": "json_schema",
                "json_schema": {"name": "verdict", "strict": True, "schema": request.schema},
            },
            "object": {"type": "json_object"},
            "none": openai.omit,
        }
        # OpenAI has renamed the cap, and other servers ignore the new name.
        cap = {"max_completion_tokens" if self._is_openai else "max_tokens": self._settings.judge_max_output_tokens}
        try:
            response = self._client.chat.completions.create(
                model=self._model,
                messages=[
                    {"role": "system", "content": request.instructions},
                    {"role": "user", "content": request.document},
                ],
                response_format=formats[self._settings.judge_json_mode],
                extra_body=cap | self._settings.judge_extra_body,
            )
            choice, usage = response.choices[0], response.usage
            text, reason = choice.message.content or "", choice.finish_reason
        except openai.APIStatusError as error:
            raise self._diagnose(error) from None
        except (openai.APIError, ValueError, TypeError, AttributeError, IndexError) as error:
            if isinstance(error.__cause__, httpx2.ReadTimeout):
                raise TimedOut("the judge's server did not answer within judge_timeout_seconds") from None
            # The SDK passes on whatever a 200 holds, unchecked.
            raise TransientError(f"no usable reply from the judge's server ({type(error).__name__})") from None
        self._has_answered = True
        read, written = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        fault = _unusable(reason) if self._is_openai else _partly_read(request, read) or _unusable(reason)
        return Reply(text, read, written, response.model or self._model, fault)

    def _diagnose(self, error: openai.APIStatusError) -> Exception:
        """The exception to raise for an HTTP error: one that is retried, skips this group, or stops the run."""
        code, message = error.status_code, error.message
        if code in (401, 403):
            return StopRun("The judge's server refused the key: check JUDGE_API_KEY, and any password in judge_url.")
        if code == 402 or "insufficient_quota" in message or error.code == "insufficient_quota":
            return StopRun("The judge's account has no credit left: add some and run again.")
        if code == 404 and self._has_answered and not isinstance(error.body, dict) and self._model not in message:
            return TransientError("a proxy before the judge's server answered 404")
        if code == 404:
            return StopRun(f"The judge's server does not have {self._model!r}: check judge_model and judge_url.")
        if code == 429 and "request too large" in message.lower():
            return Unreadable("the group is larger than the judge's whole quota of tokens a minute")
        if code in (408, 409, 429) or code >= 500:
            asked = error.response.headers.get("retry-after", "")
            kind = RateLimited if code == 429 else TransientError
            return kind(f"the judge's server answered {code}", float(asked) if asked.isdecimal() else 0)
        if code == 413 or any(word in message[:300].lower() for word in _ABOUT_CONTENT):
            return Unreadable("the group is too long for the judge, or was filtered")
        said = redact(message, self.secrets)[:300]
        return StopRun(f"The judge's server refused the request ({said}): try judge_json_mode=object.")


def _partly_read(request: Request, read: int | None) -> Exception | None:
    """Ollama cuts a long request to its context length, and answers as if it had not. Only its count shows that."""
    if not isinstance(read, int):
        return None
    context = CONTEXT_UNIT * round(read / CONTEXT_UNIT)
    could_be_longer = len(f"{request.instructions}{request.document}".encode()) > 2 * read
    if context and abs(read - context) <= CONTEXT_SLACK and could_be_longer:
        return Unreadable(
            f"the judge's server seems to have read only {context} tokens of the request; "
            "raise its context length, which in Ollama is OLLAMA_CONTEXT_LENGTH"
        )
    return None


def _unusable(finish_reason: str) -> Exception | None:
    if finish_reason == "length":
        return CutOff(
            "the judge's verdict was cut off; raise judge_max_output_tokens, or turn thinking off in judge_extra_body"
        )
    if finish_reason == "content_filter":
        return Unreadable("the judge ended with content_filter")
    return None if finish_reason == "stop" else BadVerdict(f"the judge ended with {finish_reason}")
