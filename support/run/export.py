"""Write a run's `export/` folder, all of it from one step."""

import json

from support.model.export import export_adapter, export_model
from support.model.loading import Policy
from support.model.network import Arrays
from support.run.folder import RunFolder, exclusively
from support.run.selection import standing
from support.run.start import PROVENANCE
from support.run.storage import write_whole, writing_to


def export(run: RunFolder, policy: Policy, step: int, adapters: Arrays, merged: bool = False) -> str:
    """Write this step's adapter, and the merged model if it is asked for or is there already. Returns a sentence."""
    root, manifest = run.path / "export", run.manifest
    folders = [root / "adapter", root / "merged"][: 1 + (merged or (root / "merged").exists())]
    provenance = {"run": manifest["id"], "step": step, "model_fingerprint": manifest.get("model_fingerprint")}
    with writing_to(run.path), exclusively(run.path, "export"):
        # If this is cut short, nothing that is left may pass for the new step.
        for stale in (root / "adapter.zip", *(folder / PROVENANCE for folder in folders)):
            stale.unlink(missing_ok=True)
        for folder in folders:
            if folder.name == "adapter":
                export_adapter(policy, adapters, run.settings, folder)
            else:
                export_model(policy, adapters, folder)
            write_whole(folder / PROVENANCE, json.dumps(provenance, indent=1))
    return f"Exported step {step}, {standing(run, step)}, to {' and '.join(map(str, folders))}."
