"""Store a run's prompts, or build them if a later notebook is run first."""

import hashlib
from collections import Counter
from dataclasses import asdict

from support.data import generated
from support.data.mix import LeftOut, Mix, build_mix
from support.judge.client import make_judge
from support.judge.questions import with_criteria
from support.model.chat import Chat
from support.records import Prompt
from support.run.folder import RunFolder
from support.run.storage import write_whole
from support.sections import DataSettings


def _recipe(run: RunFolder) -> dict:
    return run.settings.model_dump(mode="json", include=set(DataSettings.model_fields))


def write_split(run: RunFolder, split: str, prompts: list[Prompt]) -> None:
    """Store these as the run's `train`, `validation` or `heldout` prompts."""
    lines = (prompt.model_dump_json(exclude_none=True) + "\n" for prompt in prompts)
    write_whole(run.path / "prompts" / f"{split}.jsonl", "".join(lines))


def save_mix(run: RunFolder, mix: Mix) -> None:
    """Store the mix as the prompts of a run that has not started."""
    run.require_current()
    content = "\n".join(prompt.model_dump_json(exclude_none=True) for prompt in mix.train + mix.heldout)
    run.note(data_fingerprint=hashlib.sha256(content.encode()).hexdigest()[:16])
    for split, prompts in mix.splits.items():
        write_split(run, split, prompts)
    left_out = [asdict(item) | {"count": count} for item, count in Counter(mix.left_out).items()]
    data = {"recipe": _recipe(run), "licences": mix.licences, "notes": mix.notes}
    run.note(data=data | {"left_out": left_out, "has_criteria": False})


def choose_prompts(run: RunFolder, chat: Chat) -> Mix:
    """Build and store the run's mix. A run that has started keeps its own, whatever has become of its sources."""
    if not run.has_started:
        mix = build_mix(run.settings, lambda prompt: len(chat.ask(prompt)))
        save_mix(run, mix)
        return mix
    data, splits = run.manifest["data"], {split: run.prompts(split) for split in Mix().splits}
    left_out = [LeftOut(e["source"], e["reason"], e["where"]) for e in data["left_out"] for _ in range(e["count"])]
    return Mix(**splits, left_out=left_out, licences=data["licences"], notes=data.get("notes", []))


def ensure_prompts(run: RunFolder) -> tuple[list[Prompt], list[Prompt]]:
    """The run's training and held-out prompts, built first if they are missing or may be out of date."""
    may_be_edited = run.settings.prompts_file and not run.settings.prompts_file.startswith(generated.PREFIX)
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
    write_split(run, "train", with_criteria(train, judge))
    run.note(data=run.manifest["data"] | {"has_criteria": True})
    return judge.usage.dollars
