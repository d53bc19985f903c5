"""A wheel holds this as support/hosts.py. The launcher, which people keep in their accounts, runs it by that path."""

import runpy
from pathlib import Path

load_secrets = runpy.run_path(str(Path(__file__).parent / "run" / "hosts.py"))["load_secrets"]
