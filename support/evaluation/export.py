"""Write a run's `export/` folder, all of it from one step."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from orbax.checkpoint import v1 as ocp

from support.errors import UserError
from support.evaluation.card import model_card
from support.evaluation.heldout import read_evaluation
from support.evaluation.wording import Evaluation
from support.model.base_model import describe_base
from support.model.export import export_adapter, export_chat, export_model
from support.model.loading import Policy
from support.model.network import Arrays
from support.run.checkpoints import to_tunix
from support.run.folder import RunFolder, exclusively
from support.run.selection import standing
from support.run.start import PROVENANCE
from support.run.storage import write_whole, writing_to

# All that an export of any release writes. A user's LICENSE or .git stays.
_WRITTEN = (PROVENANCE, "README.md", "*.json", "*.jinja", "*.safetensors", ".*.draft", "tokenizer.model", "merges.txt")


def export(run: RunFolder, policy: Policy, step: int, adapters: Arrays, merged: bool = False) -> str:
    """Write this step's adapter, and the merged model if it is asked for or was written before. Returns a sentence.

    Each folder works by itself: it has the tokenizer, a chat template that gives the training prompt, and a card.
    """
    root, manifest = run.path / "export", run.manifest
    folders = [root / "adapter", root / "merged"][: 1 + (merged or (root / "merged/config.json").exists())]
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
    return f"Exported step {step}, {standing(run, step)}, to {' and '.join(map(str, folders))}."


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
