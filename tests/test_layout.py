"""Imports point one way. Anything may write a file with `run.storage`."""

import ast
import re

from tests.helpers import ROOT

# A part may import only those before it.
ORDER = ["errors", "hosts", "records", "redaction", "facts", "sections", "settings", "data", "model", "run"]
ORDER += ["judge", "reward", "grpo", "training", "evaluation", "notebook", "cli"]


def test_no_part_imports_a_later_one():
    imports = set()
    for path in (ROOT / "support").rglob("*.py"):
        part = path.relative_to(ROOT / "support").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(r"support\b(?!.run.storage)", node.module):
                imports |= {(part, f"{node.module}.{alias.name}".split(".")[1]) for alias in node.names}
    assert [(part, used) for part, used in imports if ORDER.index(used) > ORDER.index(part)] == []
    assert {used for part, used in imports if part == "data"} <= {"data", "errors", "records", "facts", "sections"}
