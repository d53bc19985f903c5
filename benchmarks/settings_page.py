"""`make docs`: write the tables of docs/settings.md from the settings' own declarations."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from support.sections import SECTIONS

MARK = "<!-- `make docs` writes all that follows, from support/sections.py. -->\n"


def _row(name: str, field: FieldInfo) -> str:
    default = field.default if isinstance(field.default, str) else json.dumps(field.default)
    shown = "" if field.default in ("", None) else "`" + default.replace("\n", "\\n") + "`"
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    options = f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else ""
    return f"| `{name}` | {shown} | {' '.join((field.description or '').split())}{options} |\n"


def refreshed(page: str) -> str:
    """The page, with all that follows its mark written anew."""
    parts = [page.partition(MARK)[0], MARK]
    for section in SECTIONS:
        when = "Fixed once a run has started training.\n\n" if section.fixed else ""
        parts += [f"\n## {section.__doc__}\n\n{when}| Setting | Default | Meaning |\n|---|---|---|\n"]
        parts += [_row(name, field) for name, field in section.model_fields.items()]
    return "".join(parts)


if __name__ == "__main__":
    path = Path("docs/settings.md")
    path.write_text(refreshed(path.read_text()))
