"""Keep secrets that were typed into a setting out of all that is stored or shown.

A stored setting has `***` where its secret was. The whole value travels in the environment instead.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from support.errors import UserError

HIDDEN = "***"
VARIABLES = {name: name.upper() for name in ("judge_url", "eval_judge_url", "judge_extra_body")} | {"reward_url": ""}
"""The settings that may hold a secret, and the variable that can supply each whole. A reward_url may have none."""

_SECRET_NAME = re.compile(r"key|token|secret|pass|auth|credential|signature|^(?:sig|code|pwd)$", re.IGNORECASE)
_LOOKS_SECRET = re.compile(r"(?i:bearer|basic) \S+|(?:sk-|hf_|AIza|AQ\.)\S{6,}|(?=.*\d)(?=.*[a-z])\w{24,}")
# All up to the last @, since people do not escape a password's own @ and /. `name` is a user with a password.
_USERINFO = re.compile(r"^(?P<before>(?:\w+://)?+(?P<name>[^:/@]*:)?)(?P<secret>(?(name).*|[^/]*))(?=@)", re.DOTALL)
_QUERY_FIELD = re.compile(r"(?P<before>[?&](?P<name>[^=&?]+)=)(?P<secret>[^&#]+)")


def _is_secret(name: str, text: str) -> bool:
    return text == HIDDEN or bool(text and (_SECRET_NAME.search(name) or _LOOKS_SECRET.fullmatch(text)))


def _hide(value: Any, name: str, found: list[str]) -> Any:
    def cut(match: re.Match[str]) -> str:
        if match.re is _QUERY_FIELD and not _is_secret(match["name"], match["secret"]):
            return match[0]
        found.append(match["secret"])
        return match["before"] + HIDDEN

    if isinstance(value, Mapping):
        # Whatever lies under a secret's name is secret too.
        return {key: _hide(each, name if _SECRET_NAME.search(name) else str(key), found) for key, each in value.items()}
    if isinstance(value, list):
        return [_hide(each, name, found) for each in value]
    if not isinstance(value, str):
        return value
    if _is_secret(name, value):
        found.append(value)
        return HIDDEN
    return _QUERY_FIELD.sub(cut, _USERINFO.sub(cut, value)) if name.endswith("url") or "://" in value else value


def redacted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """These settings, with `***` for each password and key."""
    return {name: _hide(value, name, []) if name in VARIABLES else value for name, value in settings.items()}


def secrets_in(settings: Mapping[str, Any]) -> Iterator[str]:
    """Each text that `redacted` would hide."""
    found: list[str] = []
    for name in VARIABLES.keys() & settings.keys():
        _hide(settings[name], name, found)
    return (each for each in found if each not in ("", HIDDEN))


def move_to_environment(settings: Mapping[str, Any]) -> None:
    """Let this process and its children find the secrets of these settings once they are redacted."""
    for name, variable in VARIABLES.items():
        if variable and name in settings and any(secrets_in({name: settings[name]})):
            os.environ[variable] = settings[name] if isinstance(settings[name], str) else json.dumps(settings[name])


def revealed(name: str, value: Any) -> Any:
    """A setting's value with its secrets, from the environment if they are hidden. Raises UserError without them."""
    if _hide(value, name, found := list[str]()) != value or HIDDEN not in found:
        return value
    whole: Any = os.environ.get(VARIABLES[name], "").strip()
    try:
        whole = whole if isinstance(value, str) else yaml.safe_load(whole)
    except yaml.YAMLError:
        whole = None
    # The rest must match, so that a stored run cannot send the secret to another address.
    if _hide(whole, name, []) != value:
        raise UserError(
            f"The secret in {name} ({value}) is never stored. "
            f"Set {name} again, or put its whole value in the environment variable {VARIABLES[name]}."
        )
    return whole
