"""Gemini, through google-genai's `generate_content`, which unlike `interactions` stores nothing at Google."""

import json
import os
import re
import warnings
from typing import Any

import httpx2
from google import genai
from google.genai import errors, types

from support.errors import StopRun
from support.judge.apis import bounded_client, prices_for, redact, secret_forms
from support.judge.request import (
    BadVerdict,
    NeedsRoom,
    RateLimited,
    Reply,
    Request,
    TimedOut,
    TransientError,
    Unreadable,
)
from support.run.clock import Clock
from support.sections import SMOLLM2, JudgeSettings

MOST_OUTPUT_TOKENS = 65_536
LEAST = "minimal"
# What the least thinking is sent as: a level, a budget, or nothing.
LEAST_THINKING = {
    "gemini-2.5-flash-lite": "",
    "gemini-3.1-flash-lite": "minimal",
    "gemini-3.5-flash-lite": "minimal",
    "gemini-3.5-flash": "minimal",
    "gemini-3.6-flash": "minimal",
    "gemini-3.7-flash": "low",
    "gemini-3.8-flash": "low",
    "gemini-4-hydrogen": "low",
    "gemini-helium": "minimal",
}
# For any other model, in turn. Sending nothing comes last: a model's own default may spend the whole output cap.
_LEAST_TO_TRY = ("minimal", "low", "0", "")
_REFUSALS = {"SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"}

# An unknown finish reason is handled below. The SDK would also print a warning for it.
warnings.filterwarnings("ignore", message=".* is not a valid (FinishReason|BlockedReason)")


class _BadRequest(Exception):
    """Gemini refused a field of the request, and may not have said which."""


class Gemini:
    def __init__(self, settings: JudgeSettings, clock: Clock) -> None:
        key = (os.environ.get("GEMINI_API_KEY") or os.environ.get("GOOGLE_API_KEY") or "").strip()
        if not key:
            raise StopRun(f"The Gemini judge needs a key: set GEMINI_API_KEY, or {_another_judge(settings)}.")
        self._model = settings.judge_name
        self._settings = settings
        self._has_answered = False
        self.secrets = secret_forms(settings, key)
        self.prices = prices_for(self._model, settings)
        self._thinking_to_try = _thinking_to_try(self._model, settings.judge_thinking)
        self.identity = json.dumps(["gemini", self._model, settings.judge_thinking])
        options = types.HttpOptions(
            base_url=settings.judge_url or None,
            timeout=round(1000 * settings.judge_timeout_seconds),
            httpx_client=bounded_client(clock, follow_redirects=True),
        )
        self._client = genai.Client(vertexai=False, api_key=key, http_options=options)

    def send(self, request: Request) -> Reply:
        for thinking in self._thinking_to_try:
            try:
                return self._send(request, thinking)
            except _BadRequest as error:
                said = str(error)
        raise StopRun(f"Gemini refused the request ({said}): check judge_model and judge_thinking.")

    def _send(self, request: Request, thinking: str) -> Reply:
        amount: dict[str, Any] = {"thinking_level": thinking}
        if thinking.isdecimal():
            amount = {"thinking_budget": int(thinking)}
        # No temperature: current models ignore it, and later ones may refuse it.
        config = types.GenerateContentConfig(
            system_instruction=request.instructions,
            response_mime_type="application/json",
            response_json_schema=request.schema,
            max_output_tokens=min(request.room * self._settings.judge_max_output_tokens, MOST_OUTPUT_TOKENS),
            thinking_config=types.ThinkingConfig(**amount) if thinking else None,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            automatic_continuation=False,
        )
        try:
            response = self._client.models.generate_content(model=self._model, contents=request.document, config=config)
        except errors.APIError as error:
            raise self._diagnose(error) from None
        except httpx2.ReadTimeout:
            raise TimedOut("Gemini did not answer within judge_timeout_seconds") from None
        except (httpx2.HTTPError, ValueError, TypeError, AttributeError) as error:
            # The last three are how the SDK meets a 200 whose body is not the JSON that it expects.
            raise TransientError(f"no usable reply from Gemini ({type(error).__name__})") from None
        self._has_answered, self._thinking_to_try = True, (thinking,)
        usage = response.usage_metadata or types.GenerateContentResponseUsageMetadata()
        billed_output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
        version = response.model_version or self._model
        fault = _unusable(response, self._settings)
        return Reply(response.text or "", usage.prompt_token_count, billed_output, version, fault)

    def _diagnose(self, error: errors.APIError) -> Exception:
        """The exception to raise for an HTTP error: one that is retried, skips this group, or stops the run."""
        code, message, body = error.code, str(error.message or ""), json.dumps(error.details)
        if code == 401 or "API_KEY_INVALID" in body:
            return StopRun("Gemini refused the key: make a new one in Google AI Studio and set GEMINI_API_KEY to it.")
        if code == 402 or (code == 429 and "QuotaFailure" not in body and "prepay" in message.lower()):
            return StopRun("Gemini's prepaid credit is used up: add credit in Google AI Studio and run again.")
        if code == 403:
            return StopRun(
                f"This key may not use {self._model}: check its project and restrictions in Google AI Studio."
            )
        if code == 404 and self._has_answered and '"error": {' not in body:
            return TransientError("a proxy before Gemini answered 404")
        if code == 404:
            return StopRun(f"Gemini does not serve {self._model} to this key: set judge_model to a current model.")
        if code == 429 and re.search(r"limit: 0\b(?!\.\d)", message):
            return StopRun(f"This project has no quota for {self._model}: enable billing or change judge_model.")
        # A spent daily quota still suggests a short wait, so it is looked for first.
        if code == 429 and re.search(r'"quotaId": "[^"]*PerDay', body):
            return StopRun("Gemini's daily quota is spent: run again after midnight Pacific time, or enable billing.")
        if code in (408, 429, 499) or code >= 500:
            asked = re.findall(r'(?:"retryDelay": "|retry in )(\d+(?:\.\d+)?)s', body)
            asked += re.findall(r"^\d+$", getattr(error.response, "headers", {}).get("retry-after", ""))
            kind = RateLimited if code == 429 else TransientError
            return kind(f"Gemini answered {code}", max(map(float, asked), default=0))
        if code == 413 or re.search(r"input token count|payload size", message, re.IGNORECASE):
            return Unreadable("the group is too long for Gemini")
        if error.status == "FAILED_PRECONDITION":
            return StopRun(
                "Gemini is not available to this region or billing account: "
                f"enable billing, on Colab try a new runtime, or {_another_judge(self._settings)}."
            )
        return _BadRequest(redact(message, self.secrets)[:200])


def _thinking_to_try(model: str, asked: str) -> tuple[str, ...]:
    if asked != LEAST:
        return (asked,)
    return (LEAST_THINKING[model],) if model in LEAST_THINKING else _LEAST_TO_TRY


def _another_judge(settings: JudgeSettings) -> str:
    """Advice that holds under these settings."""
    if settings.local_judge_model in ("", SMOLLM2):
        return "choose judge=openai, or judge=local with a capable model in local_judge_model"
    return "choose judge=local and clear judge_model" if settings.judge_model else "choose judge=local"


def _unusable(response: types.GenerateContentResponse, settings: JudgeSettings) -> Exception | None:
    if response.prompt_feedback and response.prompt_feedback.block_reason:
        return Unreadable(f"Gemini blocked the request ({response.prompt_feedback.block_reason.value})")
    finish = response.candidates[0].finish_reason if response.candidates else None
    reason = finish.value if finish else "no candidate"
    if reason == "PUP_LIMITED_DISABLED":
        return StopRun(f"Google has restricted this account: see Google AI Studio, or {_another_judge(settings)}.")
    if reason in _REFUSALS:
        return Unreadable(f"Gemini blocked its answer ({reason})")
    if reason == "MAX_TOKENS":
        return NeedsRoom("Gemini's verdict was cut off; raise judge_max_output_tokens, or lower judge_thinking")
    return None if reason == "STOP" else BadVerdict(f"Gemini ended with {reason}")
