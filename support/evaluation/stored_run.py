"""Use stored runs: load, ask, evaluate or export any kept checkpoint, and set runs side by side."""

import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from orbax.checkpoint import v1 as ocp

from support.data import generated
from support.data.labels import with_answer_set
from support.data.mix import own_prompts, same_question_key
from support.errors import UserError
from support.evaluation.card import model_card
from support.evaluation.grading import Grader
from support.evaluation.heldout import Item, read_evaluation, summarise
from support.evaluation.wording import Evaluation
from support.model.chat import Chat
from support.model.export import export_adapter, export_chat, export_model
from support.model.files import describe_base, fingerprint
from support.model.loading import Policy, fresh_adapters, load_policy
from support.model.network import Arrays
from support.records import Group, Prompt
from support.run.checkpoints import load_chosen, load_reference, to_tunix
from support.run.choices import PROVENANCE
from support.run.clock import Clock
from support.run.folder import RunFolder, exclusively, standing, steps_for
from support.run.manifest import SIZED
from support.run.storage import write_whole, writing_to
from support.sections import CellSettings
from support.settings import Settings
from support.training.preflight import recorded_functions
from support.training.validation import answer, draw

# All that an export of any release writes. A user's LICENSE or .git stays.
_WRITTEN = (PROVENANCE, "README.md", "*.json", "*.jinja", "*.safetensors", ".*.draft", "tokenizer.model", "merges.txt")

_NO_BEARING = {"run_dir", "continue_from", "backup_dir", "wandb_project", *CellSettings.model_fields}


def load_step(run: RunFolder, wanted: int | str, say: Callable[[str], None] = print) -> tuple[Policy, int, Arrays]:
    """The run's base model, the step that a number, "best" or "last" means, and that step's adapters.

    "" means the run's `eval_step`.
    """
    wanted = run.settings.eval_step if wanted == "" else wanted
    steps_for(run, wanted)  # Before the wait for the model.
    policy = load_policy(run.settings)
    run.require_same("model", fingerprint(policy.folder))
    return policy, *load_chosen(run, policy.network, wanted, say)


def answer_with_both(
    policy: Policy, trained: Arrays, prompts: Sequence[Prompt], settings: Settings, clock: Clock | None = None
) -> list[Item]:
    """Both models' greedy answers. They take turns by batch, so running out of time still leaves pairs."""
    before = answer(policy, fresh_adapters(policy.network, 0), prompts, settings, clock)
    return list(map(Item, prompts, before, answer(policy, trained, prompts, settings)))


def with_warm_start(policy: Policy, warmed: Arrays, items: list[Item], settings: Settings, clock: Clock) -> list[Item]:
    """The items with the answers of the model that GRPO started from too, for as many as time allows."""
    answers = answer(policy, warmed, [item.prompt for item in items], settings, clock)
    return [replace(item, warmed=each) for item, each in itertools.zip_longest(items, answers)]


def on_longer_stories(run: RunFolder, policy: Policy, step: int, trained: Arrays, clock: Clock) -> dict[str, Any]:
    """Both models' metrics by length, on stories of one and two steps more than the run's. Empty if it had none."""
    settings, most = run.settings, max(run.settings.difficulties)
    if not settings.has_stories:
        return {}
    stories = generated.generate(settings.heldout_count // 2, [most + 1, most + 2], seed=0, held_out=True)
    items = answer_with_both(policy, trained, stories, _with_room_for(stories, settings), clock)
    return summarise(run, step, items, len(stories))["by_difficulty"]


def evaluate_step(
    run: RunFolder, wanted: int | str, file: str, columns: Mapping[str, str], samples: int, say: Callable[[str], None]
) -> Evaluation:
    """An evaluation on all of a file's prompts, or else on the run's held-out ones. The run's own is left alone.

    With `samples`, each model also draws that many answers to each prompt that can be checked, for pass@k.
    """
    run.require_checkpoint()
    prompts = _all_of(run, file, columns, say) if file else run.prompts("heldout")
    settings = _with_room_for(prompts, run.settings)
    run, clock = RunFolder(run.path, settings), Clock()
    grader = Grader(run, prompts, clock, say)
    policy, step, adapters = load_step(run, wanted, say)
    say(f"Answering {len(prompts)} prompts with the base model and with step {step}.")
    items = answer_with_both(policy, adapters, prompts, settings)
    if reference := load_reference(run, policy.network, step):
        items = with_warm_start(policy, reference, items, settings, clock)
    items = grader.grade(items)
    checkable = {index: prompts[index] for index, item in enumerate(items) if item.facts["base"].correct is not None}
    if samples and not checkable:
        say("No prompt has a gold answer or a `check`, so there is no pass@k.")
    elif samples:
        asked = list(checkable.values())
        for model, own in (("base", fresh_adapters(policy.network, 0)), ("trained", adapters)):
            groups = list(map(Group.of, asked, draw(policy, own, asked, settings, samples)))
            for index, facts in zip(checkable, grader.facts(groups), strict=True):
                passes = items[index].passes | {model: [bool(each.correct) for each in facts]}
                items[index] = replace(items[index], passes=passes)
    return summarise(run, step, items, len(prompts)) | ({"prompts": file} if file else {})


def export(run: RunFolder, policy: Policy, step: int, adapters: Arrays, merged: bool = False) -> str:
    """Write this step's adapter, and the merged model if it is asked for or was written before. Returns a sentence.

    Each folder works by itself: it has the tokenizer, a chat template that gives the training prompt, and a card.
    """
    root, manifest = run.path / "export", run.manifest
    folders = [root / "adapter"]
    if merged or (root / "merged/config.json").exists():
        folders.append(root / "merged")
    provenance = {
        "run": manifest["id"],
        "step": step,
        "model_fingerprint": manifest.get("model_fingerprint"),
        "base": asdict(describe_base(run.settings.model, policy.folder)),
        "opening": policy.chat.opening,
    }
    with writing_to(run.path), exclusively(run.path, "export"):
        # If this is cut short, nothing that is left may pass for the new step.
        (root / "adapter.zip").unlink(missing_ok=True)
        for folder in folders:
            _clear(folder)
        for folder in folders:
            if folder.name == "adapter":
                export_adapter(policy, adapters, run.settings, folder)
                for_tunix = (folder / "checkpoints/actor" / str(step)).absolute()
                ocp.save_checkpointables(for_tunix, {"model_params": to_tunix(adapters, policy.network)})
            else:
                export_model(policy, adapters, folder)
            export_chat(policy, run.settings, folder)
            write_whole(folder / "README.md", model_card(run, provenance, _evaluation(run), folder.name == "merged"))
            write_whole(folder / PROVENANCE, json.dumps(provenance, indent=1))
    said = f"Exported step {step}, {standing(run, step)}, to {' and '.join(map(str, folders))}."
    if "example_question" in manifest["set_by"].get(SIZED, {}):
        said += " Before you publish it: its chat template and card hold the worked example, a row of your file."
    return said


def compare_runs(folders: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    """A column for each evaluated run: its result, then whatever differs between them. Also, what to beware of."""
    runs = {str(folder): RunFolder.read(folder.expanduser()) for folder in folders}
    evaluations = {name: read_evaluation(run.path) for name, run in runs.items()}
    results = pd.DataFrame({name: _result(each) for name, each in evaluations.items()}, dtype=object)
    recipes = pd.DataFrame({name: _recipe(run) for name, run in runs.items()})
    differing = recipes[recipes.nunique(axis=1) > 1]

    (first, own), *others = ((name, _heldout(run)) for name, run in runs.items())
    notes = [
        f"{name} was evaluated on other held-out prompts than {first}: of its {len(theirs)}, "
        f"{len(theirs & own)} are among the {len(own)}. Their scores cannot be compared."
        for name, theirs in others
        if theirs != own
    ]
    notes += [f"{name}: {each['unfinished']}" for name, each in evaluations.items() if each.get("unfinished")]
    if others and differing.empty:
        notes.append("These runs have the same settings, functions and reward rules.")
    return pd.concat([results, differing]).map(lambda value: "" if pd.isna(value) else value), notes


def _with_room_for(prompts: Sequence[Prompt], settings: Settings) -> Settings:
    chat = Chat.for_policy(settings)
    longest = max([settings.max_prompt_tokens, *(len(chat.ask(prompt)) for prompt in prompts)])
    return settings.model_copy(update={"max_prompt_tokens": longest})


def _all_of(run: RunFolder, file: str, columns: Mapping[str, str], say: Callable[[str], None]) -> list[Prompt]:
    found = own_prompts(file, columns, run.settings.heldout_count)
    prompts = with_answer_set([prompt for _, prompt in found.rows])
    seen = {same_question_key(prompt) for split in ("train", "validation") for prompt in run.prompts(split)}
    leaked = sum(same_question_key(prompt) in seen for prompt in prompts)
    for note in found.notes:
        say(note)
    if leaked:
        say(f"Warning: the run trained or validated on {leaked} of these prompts, which flatters it.")
    return prompts


def _clear(folder: Path) -> None:
    for pattern in _WRITTEN:
        for stale in folder.glob(pattern):
            stale.unlink()
    if (folder / "checkpoints").exists():
        shutil.rmtree(folder / "checkpoints")


def _evaluation(run: RunFolder) -> Evaluation | None:
    """None if the run has none that can be read, which is no reason to withhold the model."""
    try:
        return read_evaluation(run.path)
    except (UserError, ValueError, KeyError):
        return None


def _result(evaluation: Evaluation) -> dict[str, Any]:
    result: dict[str, Any] = {}
    labels = {
        "correct": "correct",
        "win_rate": "preferred by the judge",
        "length_controlled_win_rate": "at equal length",
    }
    for metric, label in labels.items():
        if found := evaluation["metrics"].get(metric):
            result[label] = f"{found['base']:.1%} -> {found['trained']:.1%} of {found['n']}"
            result[f"{label}, 95% interval of the change"] = f"{100 * found['low']:+.1f} to {100 * found['high']:+.1f}"
    efficiency = evaluation["efficiency"]
    return result | {
        "step evaluated": evaluation["step"],
        "training solutions": evaluation["training_solutions"],
        "efficiency": None if efficiency is None else f"{efficiency:,.1f}",
    }


def _recipe(run: RunFolder) -> dict[str, str]:
    recipe = {name: str(value) for name, value in run.settings.model_dump().items() if name not in _NO_BEARING}
    for role, function in recorded_functions(run).items():
        source = function.get("source", "").encode()
        recipe[role] = function["name"] + (f" ({hashlib.sha256(source).hexdigest()[:12]})" if source else "")
    versions = dict.fromkeys(row["reward_version"] for row in run.metrics() if row["reward_version"])
    return recipe | {"versions of the reward": ", ".join(versions)}


def _heldout(run: RunFolder) -> set[tuple[str, str | None]]:
    return {(prompt.question, prompt.answer) for prompt in run.prompts("heldout")}
