"""One version of the reward's three files, loaded from the very bytes that name it."""

import copy
import hashlib
import json
import re
import sys
import types
from pathlib import Path
from typing import Any

import yaml

from support.errors import UserError, nearest
from support.judge.request import ANSWER_CRITERIA, REASONING_CRITERIA, Rating
from support.records import Facts, Prompt, Score

FILES = ("reward.py", "rubric.md", "config.yaml")
Sources = dict[str, str]


def read_sources(folder: Path) -> Sources:
    return {name: (folder / name).read_text(encoding="utf-8-sig") for name in FILES}


def version_of(sources: Sources) -> str:
    return hashlib.sha256(json.dumps([sources[name] for name in FILES]).encode()).hexdigest()[:12]


class Rules:
    def __init__(self, sources: Sources) -> None:
        self.sources, self.version, self.rubric = sources, version_of(sources), sources["rubric.md"]
        for name in (*REASONING_CRITERIA, *ANSWER_CRITERIA):
            if not re.search(name.replace("_", ".?"), self.rubric, re.IGNORECASE):
                raise ValueError(f"rubric.md does not describe {name}, which the judge must mark")
        self._config = yaml.safe_load(sources["config.yaml"])
        if not isinstance(self._config, dict):
            raise ValueError("config.yaml does not hold `name: value` lines")
        self.profiles = dict(self._config.get("profiles") or {})
        module = types.ModuleType(f"reward_rules_{self.version}")
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        exec(compile(sources["reward.py"], "reward.py", "exec"), module.__dict__)
        self._score = module.score

    def config(self, profile: str = "") -> dict[str, Any]:
        if profile and profile not in self.profiles:
            hint = f" Did you mean {nearest(profile, self.profiles)!r}?" if self.profiles else ""
            raise UserError(f"config.yaml has no entry {profile!r} under `profiles`.{hint}")
        return copy.deepcopy(self._config | self.profiles.get(profile, {}))

    def score(self, prompt: Prompt, text: str, facts: Facts, rating: Rating | None, config: dict[str, Any]) -> Score:
        reward, tiers = self._score(prompt, text, facts, rating, config)
        return Score.model_validate({"reward": reward, "tiers": tiers, "facts": facts}, strict=True)
