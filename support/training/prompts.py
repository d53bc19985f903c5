"""Store a run's prompts, or build them if a later notebook is run first."""

import hashlib
from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from support.data import gym
from support.data.mix import LeftOut, Mix, build_mix
from support.data.problems import last_operation
from support.errors import UserError
from support.judge.client import make_judge
from support.judge.criteria import with_criteria
from support.model.chat import Chat
from support.records import Prompt
from support.run.folder import RunFolder
from support.run.storage import write_whole
from support.settings import DataSettings

READER_VERSION = 2
"""Raised whenever the same file may give other prompts than it did."""


def _recipe(run: RunFolder) -> dict:
    return run.settings.model_dump(mode="json", include=set(DataSettings.model_fields))


def _write(run: RunFolder, split: str, prompts: list[Prompt]) -> None:
    lines = (prompt.model_dump_json(exclude_none=True) + "\n" for prompt in prompts)
    write_whole(run.path / "prompts" / f"{split}.jsonl", "".join(lines))


def _stored(run: RunFolder) -> dict[str, Any]:
    return {split: run.prompts(split) for split in Mix().splits}


def _from_outside(mix: Mix) -> list[list[str]]:
    """The prompts of each split that were not generated, without criteria, which the judge may have added since."""
    return [
        sorted(each.model_dump_json(exclude={"criteria"}) for each in prompts if not last_operation(each))
        for prompts in mix.splits.values()
    ]


def save_mix(run: RunFolder, mix: Mix) -> Mix:
    """Store the mix, and return the one in force: a run that has started keeps its stored prompts.

    Its files and data sets must still give those. The generator need not, as a release may change it.
    """
    if run.has_started:
        stored = replace(mix, **_stored(run))
        if _from_outside(stored) != _from_outside(mix):
            raise UserError(
                f"The data is not what the run in {run.path} was started with, though the settings are. "
                "Restore its files, or choose a new run folder."
            )
        return stored
    content = "\n".join(prompt.model_dump_json(exclude_none=True) for prompt in mix.train + mix.heldout)
    run.note(data_fingerprint=hashlib.sha256(content.encode()).hexdigest()[:16])
    for split, prompts in mix.splits.items():
        _write(run, split, prompts)
    left_out = [asdict(item) | {"count": count} for item, count in Counter(mix.left_out).items()]
    data = {"recipe": _recipe(run), "reader": READER_VERSION, "licences": mix.licences, "notes": mix.notes}
    run.note(data=data | {"left_out": left_out, "has_criteria": False})
    return mix


def choose_prompts(run: RunFolder, chat: Chat) -> Mix:
    """Build and store the run's mix. A run that began with another reader of files just has its stored one."""
    data = run.manifest.get("data", {})
    if run.has_started and data.get("reader") != READER_VERSION:
        left_out = [LeftOut(e["source"], e["reason"], e["where"]) for e in data["left_out"] for _ in range(e["count"])]
        return Mix(**_stored(run), left_out=left_out, licences=data["licences"])
    return save_mix(run, build_mix(run.settings, lambda prompt: len(chat.ask(prompt))))


def ensure_prompts(run: RunFolder) -> tuple[list[Prompt], list[Prompt]]:
    """The run's training and held-out prompts, built first if they are missing or may be out of date."""
    may_be_edited = run.settings.prompts_file and not run.settings.prompts_file.startswith(gym.PREFIX)
    stale = may_be_edited or run.manifest.get("data", {}).get("recipe") != _recipe(run)
    if stale and not run.has_started and not _criteria_written(run):
        choose_prompts(run, Chat.for_policy(run.settings))
    return run.prompts("train"), run.prompts("heldout")


def _criteria_written(run: RunFolder) -> bool:
    data = run.manifest.get("data", {})
    return data.get("recipe") == _recipe(run) and data["has_criteria"]


def ensure_criteria(run: RunFolder) -> float:
    """With `write_criteria`, add the judge's criteria to the training prompts. Returns what that cost."""
    train, _ = ensure_prompts(run)
    if not run.settings.write_criteria or _criteria_written(run):
        return 0
    judge = make_judge(run.settings, run.judge_cache)
    assert judge
    _write(run, "train", with_criteria(train, judge))
    run.note(data=run.manifest["data"] | {"has_criteria": True})
    return judge.usage.dollars
