"""The public data sets in the mix, read by hub id or from a folder of files with the same columns."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.data.tables import hub_rows, read_json_rows
from support.errors import UserError
from support.facts.claims import boxed
from support.records import Prompt

_MATH_SUBJECTS = "algebra counting_and_probability geometry intermediate_algebra number_theory prealgebra precalculus"
_DOLLY_DOMAINS = {
    "creative_writing": "creative writing",
    "brainstorming": "ideation",
    "summarization": "summaries",
    "general_qa": "questions",
    "open_qa": "questions",
}


@dataclass(frozen=True)
class Source:
    hub_id: str
    configs: tuple[str | None, ...]
    file_stem: str
    licence: str
    heldout_split: str | None
    """None when the source has one split, which is then divided."""
    convert: Callable[[dict[str, Any]], Prompt | None]


def _gsm8k(row: dict[str, Any]) -> Prompt:
    solution, _, gold = row["answer"].rpartition("####")
    return Prompt(
        prompt=row["question"].strip(),
        answer=gold.strip().replace(",", ""),
        reference=re.sub("<<.*?>>", "", solution.strip()),
        domain="maths",
        difficulty=len(solution.strip().splitlines()),
    )


def _math(row: dict[str, Any]) -> Prompt | None:
    boxes = boxed(row["solution"])
    level = row["level"][-1]
    if len(boxes) != 1 or not boxes[0].content.strip():
        return None
    difficulty = int(level) if level.isdecimal() else None
    return Prompt(
        prompt=row["problem"],
        answer=boxes[0].content,
        reference=row["solution"],
        domain="competition maths",
        difficulty=difficulty,
    )


def _arc(row: dict[str, Any]) -> Prompt:
    return Prompt(prompt=row["question"], answer=row["answerKey"], choices=row["choices"], domain="science")


def _dolly(row: dict[str, Any]) -> Prompt | None:
    domain = _DOLLY_DOMAINS.get(row["category"])
    text = f"{row['instruction'].strip()}\n\n{row['context']}".strip()
    return Prompt(prompt=text, reference=row["response"], domain=domain) if domain and text else None


def _scitldr(row: dict[str, Any]) -> Prompt:
    abstract = " ".join(sentence.strip() for sentence in row["source"])
    text = f"Summarise this abstract in one sentence.\n\n{abstract}"
    return Prompt(prompt=text, reference=row["target"][0], domain="paper summaries")


SOURCES = {
    "GSM8K": Source("openai/gsm8k", ("main",), "gsm8k", "MIT", "test", _gsm8k),
    "ARC": Source("allenai/ai2_arc", ("ARC-Challenge",), "arc_challenge", "CC BY-SA 4.0", "test", _arc),
    "MATH": Source("EleutherAI/hendrycks_math", tuple(_MATH_SUBJECTS.split()), "math", "MIT (disputed)", None, _math),
    "Dolly": Source("databricks/databricks-dolly-15k", (None,), "dolly", "CC BY-SA 3.0", None, _dolly),
    "SciTLDR": Source("allenai/scitldr", ("Abstract",), "scitldr", "Apache-2.0", "validation", _scitldr),
}


def read_source(source: Source, split: str, folder: str) -> list[Prompt | None]:
    """A prompt for each row, or None where the mix has no use for it. Read from `folder` if given, else the hub."""
    if folder:
        path = Path(folder).expanduser() / f"{source.file_stem}_{split}.jsonl"
        if not path.is_file():
            raise UserError(f"{path} is missing. sources_dir needs one JSON Lines file for each source and split.")
        rows = (row for _, row in read_json_rows(path))
    else:
        rows = (row for config in source.configs for row in hub_rows(source.hub_id, config, split))
    prompts: list[Prompt | None] = []
    try:
        for row in rows:
            prompts.append(source.convert(row))
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise UserError(
            f"Row {len(prompts) + 1} of {source.file_stem} ({split}) lacks the columns of {source.hub_id}: {error!r}"
        ) from None
    return prompts
