"""Any server that speaks OpenAI's chat completions: llama.cpp, vLLM, Ollama, DeepSeek, OpenAI."""

import json
import os
from typing import Any

import openai

from support.errors import StopRun
from support.judge.addresses import is_loopback
from support.judge.prices import prices_for
from support.judge.request import BadVerdict, Reply, Request, TransientError, Unreadable
from support.settings import JudgeSettings

_ABOUT_CONTENT = ("context", "too long", "content_filter", "content_policy", "invalid_prompt", "content exists risk")


class OpenAICompatible:
    def __init__(self, settings: JudgeSettings) -> None:
        # OpenAI's own key is never sent to a server named in the settings.
        fallback = "" if settings.judge_url else os.environ.get("OPENAI_API_KEY", "")
        self.secret = (os.environ.get("JUDGE_API_KEY") or fallback).strip()
        self._settings, self._model = settings, settings.judge_model or "default"
        self._client = openai.OpenAI(
            api_key=self.secret or "none",
            base_url=settings.judge_url or None,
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
            # The SDK passes on whatever a 200 holds, unchecked.
            raise TransientError(f"no usable reply from the judge's server ({type(error).__name__})") from None
        kind = Unreadable if reason == "content_filter" else BadVerdict
        fault = None if reason == "stop" else kind(f"the judge ended with {reason}")
        read, written = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        return Reply(text, read, written, response.model or self._model, fault)

    def _diagnose(self, error: openai.APIStatusError) -> Exception:
        """The exception to raise for an HTTP error: one that is retried, skips this group, or stops the run."""
        code = error.status_code
        message = (error.message.replace(self.secret, "[key]") if self.secret else error.message)[:300]
        if code in (401, 403):
            return StopRun("The judge's server refused the key: set JUDGE_API_KEY to one that it accepts.")
        if code == 402 or "insufficient_quota" in message or error.code == "insufficient_quota":
            return StopRun("The judge's account has no credit left: add some and run again.")
        if code == 404:
            return StopRun(f"The judge's server does not have {self._model!r}: check judge_model and judge_url.")
        if code in (408, 409, 429) or code >= 500:
            asked = error.response.headers.get("retry-after", "")
            return TransientError(f"the judge's server answered {code}", float(asked) if asked.isdecimal() else 0)
        if code == 413 or any(word in message.lower() for word in _ABOUT_CONTENT):
            return Unreadable("the group is too long for the judge, or was filtered")
        return StopRun(f"The judge's server refused the request ({message}): try judge_json_mode=object.")
