"""A run's manifest.json: reading it, converting earlier formats, and writing it without secrets."""

import json
import uuid
from pathlib import Path
from typing import Any

from support.errors import UserError
from support.redaction import redacted
from support.run.storage import refuse_newer, write_whole
from support.settings import RETIRED

FORMAT_VERSION = 3
COMMAND_LINE = "the command line"
Manifest = dict[str, Any]
SetBy = dict[str, dict[str, Any]]
"""For the command line and each notebook, the settings that it set. The latest comes last."""


def new_manifest() -> Manifest:
    identity = {"program": "show-your-work", "format_version": FORMAT_VERSION, "id": uuid.uuid4().hex}
    return identity | {"settings": {}, "set_by": {}}


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest in this folder, in the current format, or None if there is none."""
    file = folder / "manifest.json"
    if not file.exists():
        return None
    try:
        manifest = json.loads(file.read_bytes())
        version = manifest["format_version"] if manifest["program"] == "show-your-work" else None
    except (ValueError, KeyError, TypeError):
        version = None
    if version is None:
        raise UserError(f"{file} is not the manifest of a Show Your Work run. Choose another run folder.")
    refuse_newer(folder, version, FORMAT_VERSION)
    return manifest if version == FORMAT_VERSION else _migrate(manifest)


def _migrate(manifest: Manifest) -> Manifest:
    """From version 1 or 2, which had retired settings and no validation split, and did not say who had set what."""
    settings, overrides = manifest["settings"], manifest.pop("overrides", {})
    retired = manifest.get("retired_settings", {}) | {name: settings.pop(name) for name in RETIRED if name in settings}
    settings["validation_count"] = 0
    given = {name: value for name, value in overrides.items() if name not in (*RETIRED, "run_dir")}
    return manifest | {"format_version": FORMAT_VERSION, "retired_settings": retired, "set_by": {COMMAND_LINE: given}}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    # Settings hide their own secrets. These were read from an earlier release's manifest, which did not.
    set_by = {source: redacted(values) for source, values in manifest["set_by"].items()}
    safe = manifest | {"settings": redacted(manifest["settings"]), "set_by": set_by}
    write_whole(folder / "manifest.json", json.dumps(safe, indent=1, ensure_ascii=False))
