"""The public data sets in the mix, read by hub id or from a folder of files with the same columns."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.errors import UserError
from support.facts.claims import boxed
from support.records import Prompt

Row = dict[str, Any]
_MATH_SUBJECTS = "algebra counting_and_probability geometry intermediate_algebra number_theory prealgebra precalculus"


@dataclass(frozen=True)
class Source:
    hub_id: str
    configs: tuple[str | None, ...]
    file_stem: str
    licence: str
    heldout_split: str | None
    """None when the source has one split, which is then divided."""
    convert: Callable[[Row], Prompt | None]


def _gsm8k(row: Row) -> Prompt:
    solution, _, key = row["answer"].rpartition("####")
    return Prompt(
        prompt=row["question"].strip(),
        answer=key.strip().replace(",", ""),
        reference=re.sub("<<.*?>>", "", solution.strip()),
        domain="maths",
        difficulty=len(solution.strip().splitlines()),
    )


def _math(row: Row) -> Prompt | None:
    keys, level = boxed(row["solution"]), row["level"][-1]
    if len(keys) != 1 or not keys[0].content.strip():
        return None
    difficulty = int(level) if level.isdecimal() else None
    return Prompt(
        prompt=row["problem"],
        answer=keys[0].content,
        reference=row["solution"],
        domain="competition maths",
        difficulty=difficulty,
    )


def _arc(row: Row) -> Prompt:
    return Prompt(prompt=row["question"], answer=row["answerKey"], choices=row["choices"], domain="science")


def _dolly(row: Row) -> Prompt | None:
    domains = {"creative_writing": "creative writing", "brainstorming": "ideation", "summarization": "summaries"}
    domain = (domains | {"general_qa": "questions", "open_qa": "questions"}).get(row["category"])
    text = f"{row['instruction'].strip()}\n\n{row['context']}".strip()
    return Prompt(prompt=text, reference=row["response"], domain=domain) if domain and text else None


def _scitldr(row: Row) -> Prompt:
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


def hub_rows(hub_id: str, config: str | None, split: str) -> Iterable[Row]:
    """One split of a data set on the Hugging Face hub. Raises UserError if it cannot be loaded."""
    import datasets

    try:
        try:
            return datasets.load_dataset(hub_id, config, split=split)
        except RuntimeError as error:
            if "scripts are no longer supported" not in str(error):
                raise
            # For a data set that is published as a script, the hub keeps a Parquet copy on this branch.
            files = f"hf://datasets/{hub_id}@refs%2Fconvert%2Fparquet/{config or 'default'}/{split}/*.parquet"
            return datasets.load_dataset("parquet", data_files=files, split="train")
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"The data set {hub_id} ({split}) could not be loaded: {error} "
            "Check its name and the internet connection, or use local files."
        ) from None


def _file_rows(path: Path) -> Iterable[Row]:
    import datasets

    if not path.is_file():
        raise UserError(f"{path} is missing. sources_dir needs one JSON Lines file for each source and split.")
    try:
        return datasets.Dataset.from_json(str(path))
    except (datasets.exceptions.DatasetGenerationError, ValueError, StopIteration) as error:
        raise UserError(f"{path} cannot be read as JSON Lines: {error.__cause__ or error}") from None


def read_source(source: Source, split: str, folder: str) -> list[Prompt | None]:
    """A prompt for each row, or None where the mix has no use for it. Read from `folder` if given, else the hub."""
    if folder:
        rows = _file_rows(Path(folder).expanduser() / f"{source.file_stem}_{split}.jsonl")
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
