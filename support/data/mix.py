"""Choose a run's training, validation and held-out prompts.

The prompts are the user's, generated ones, or a mix of the public SOURCES at the end of this file.
"""

import functools
import random
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support.data import generated
from support.data.labels import answer_counts, with_answer_set
from support.data.reader import OwnPrompts, read_prompts
from support.data.tables import hub_rows, read_json_rows
from support.errors import UserError
from support.facts.claims import boxed
from support.records import Prompt
from support.sections import DataSettings

# For each domain, its source and its share of the open-ended or of the verifiable prompts.
OPEN_ENDED = {
    "creative writing": ("Dolly", 17),
    "ideation": ("Dolly", 30),
    "summaries": ("Dolly", 10),
    "questions": ("Dolly", 30),
    "paper summaries": ("SciTLDR", 13),
}
VERIFIABLE = {"maths": ("GSM8K", 60), "science": ("ARC", 40)}
WITH_MATH = {"maths": ("GSM8K", 45), "science": ("ARC", 35), "competition maths": ("MATH", 20)}
_MATH_SUBJECTS = "algebra counting_and_probability geometry intermediate_algebra number_theory prealgebra precalculus"
_DOLLY_DOMAINS = {
    "creative_writing": "creative writing",
    "brainstorming": "ideation",
    "summarization": "summaries",
    "general_qa": "questions",
    "open_qa": "questions",
}

OWN_HELDOUT_SHARE = 0.2
OWN_VALIDATION_SHARE = 0.1
FEWEST_HELDOUT = 30
FEWEST_VALIDATION = 16
"""On fewer, luck would choose the checkpoint, and the last one is the better guess."""


@dataclass(frozen=True)
class Source:
    """A public data set, read by hub id or from a folder of files with the same columns."""

    hub_id: str
    configs: tuple[str | None, ...]
    file_stem: str
    licence: str
    heldout_split: str | None
    """None when the source has one split, which is then divided."""
    convert: Callable[[dict[str, Any]], Prompt | None]


@dataclass(frozen=True)
class LeftOut:
    source: str
    reason: str
    where: str = ""


@dataclass
class Mix:
    train: list[Prompt] = field(default_factory=list)
    heldout: list[Prompt] = field(default_factory=list)
    validation: list[Prompt] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    licences: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how their prompts were read and split."""

    @property
    def splits(self) -> dict[str, list[Prompt]]:
        return {"train": self.train, "heldout": self.heldout, "validation": self.validation}


def build_mix(settings: DataSettings, count_tokens: Callable[[Prompt], int]) -> Mix:
    """The prompts that the settings ask for. Raises UserError if there are too few."""
    mix = Mix()
    chooser = _Chooser(mix, count_tokens, settings.max_prompt_tokens)
    # Validation comes last, so that its size changes neither of the others.
    counts = {
        "heldout": settings.heldout_count,
        "train": settings.prompt_count,
        "validation": settings.validation_count,
    }
    if settings.prompts_file:
        _add_own(mix, chooser, settings)
        # What is mixed in is split in the same proportions as the user's own.
        for split in ("heldout", "validation"):
            counts[split] = min(counts[split], round(len(mix.splits[split]) * settings.mix_in / len(mix.train)))
        counts["train"] = settings.mix_in
    if counts["train"]:
        add = _add_public if settings.data == "mix" else _add_generated
        add(mix, chooser, settings, counts)
    if len(mix.heldout) < FEWEST_HELDOUT:
        is_capped = len(mix.heldout) >= settings.heldout_count
        remedy = "Raise heldout_count" if is_capped else "Add rows: a fifth are held out"
        mix.notes.append(f"Warning: {len(mix.heldout)} held-out prompts are too few to measure a gain. {remedy}.")
    for prompts in mix.splits.values():
        random.Random(settings.seed).shuffle(prompts)
    return mix


def own_prompts(name: str, columns: Mapping[str, str], count: int) -> OwnPrompts:
    """All the rows of a file or a hub data set, or `count` prompts of Reasoning Gym's tasks."""
    if name.startswith(generated.PREFIX):
        prompts = generated.gym_prompts(name, count)
        return OwnPrompts([(f"row {number}", prompt) for number, prompt in enumerate(prompts, 1)])
    return read_prompts(name, columns)


def same_question_key(prompt: Prompt) -> str:
    """A key that duplicates share. It ignores case, spacing and sentence punctuation, but not signs or decimals."""
    text = unicodedata.normalize("NFKC", prompt.prompt).casefold()
    return " ".join(re.sub(r"""[?"'“”‘’]|(?<!\d)!|[.,;:](?!\d)""", " ", text).split())


class _Chooser:
    """Takes prompts in turn, passing over those that are too long or were taken before."""

    def __init__(self, mix: Mix, count_tokens: Callable[[Prompt], int], limit: int) -> None:
        self._mix, self._count_tokens, self._limit = mix, count_tokens, limit
        self._taken: set[str] = set()
        self.longest = 0
        """The tokens of the longest prompt that was passed over."""

    def take(self, source: str, rows: Iterable[tuple[str, Prompt]], count: int | None = None) -> list[Prompt]:
        """The first `count` usable prompts of (location, prompt) rows, or all of them. Raises UserError if too few."""
        chosen: list[Prompt] = []
        candidates = iter(rows)
        while len(chosen) != count and (row := next(candidates, None)):
            where, prompt = row
            # A public stem with other options is the same question. In a user's file it is meant to differ.
            key = same_question_key(prompt) + (str(prompt.choices) if where and prompt.choices else "")
            if key in self._taken:
                self._mix.left_out.append(LeftOut(source, "duplicate", where))
            elif (tokens := self._count_tokens(prompt)) > self._limit:
                self.longest = max(self.longest, tokens)
                self._mix.left_out.append(LeftOut(source, f"over max_prompt_tokens ({self._limit})", where))
            else:
                self._taken.add(key)
                chosen.append(prompt)
        if count is not None and len(chosen) < count:
            raise UserError(
                f"{source} has only {len(chosen)} usable prompts, and {count} are needed. Prompts are never "
                "repeated: lower prompt_count, heldout_count or validation_count, or raise max_prompt_tokens."
            )
        return chosen


def _add_own(mix: Mix, chooser: _Chooser, settings: DataSettings) -> None:
    name = settings.prompts_file
    to_generate = settings.prompt_count + settings.heldout_count + settings.validation_count
    found = own_prompts(name, settings.prompt_columns, to_generate)
    mix.notes += found.notes
    if found.unused_columns:
        unused = ", ".join(found.unused_columns)
        mix.notes.append(f"Columns that only your own rules can read, in prompt.extra: {unused}.")
    prompts = chooser.take(name, found.rows)
    too_long = sum(each.reason != "duplicate" for each in mix.left_out)
    if too_long > len(prompts):
        raise UserError(
            f"{too_long} of the {len(found.rows)} rows of {name} are over max_prompt_tokens "
            f"({settings.max_prompt_tokens}), and would be left out. Raise it to {chooser.longest} to keep them all."
        )
    if len(prompts) < 2:
        raise UserError(
            f"{name} has {len(prompts)} distinct prompts within max_prompt_tokens ({settings.max_prompt_tokens}). "
            "At least two are needed: one to train on and one to hold out."
        )
    prompts = with_answer_set(prompts)
    if prompts[0].answer_set and (rare := [label for label, count in answer_counts(prompts).items() if count == 1]):
        mix.notes.append(f"Warning: these labels are given only once, and may be typos: {', '.join(map(repr, rare))}.")
    random.Random(settings.seed).shuffle(prompts)
    # The worked example gives its own answer away, so it goes last, among the training prompts.
    prompts.sort(key=lambda prompt: prompt.question == settings.example_question)
    heldout = min(settings.heldout_count, max(1, int(OWN_HELDOUT_SHARE * len(prompts))))
    validation = min(settings.validation_count, int(OWN_VALIDATION_SHARE * len(prompts)))
    fewest = min(settings.validation_count, FEWEST_VALIDATION)
    if validation < fewest:
        validation = 0
        needed = round(fewest / OWN_VALIDATION_SHARE)
        mix.notes.append(f"A validation split needs {needed} rows, so there is none, and the last step is exported.")
    mix.heldout = prompts[:heldout]
    mix.validation = prompts[heldout : heldout + validation]
    mix.train = prompts[heldout + validation :]
    mix.licences[name] = generated.LICENCE if name.startswith(generated.PREFIX) else "your own terms"


def _add_generated(mix: Mix, chooser: _Chooser, settings: DataSettings, counts: dict[str, int]) -> None:
    def generate(count: int, seed: int, held_out: bool) -> Iterator[tuple[str, Prompt]]:
        problems = generated.generate(count, settings.difficulties, seed, held_out) if count else []
        return (("", problem) for problem in problems)

    # The held-out problems ignore the seed, so that runs can be compared on them.
    held_out = generate(counts["heldout"], seed=0, held_out=True)
    rest = generate(counts["train"] + counts["validation"], settings.seed, held_out=False)
    for split, count in counts.items():
        mix.splits[split] += chooser.take("The generator", held_out if split == "heldout" else rest, count)
    mix.licences["generated"] = "made here"


def _add_public(mix: Mix, chooser: _Chooser, settings: DataSettings, counts: dict[str, int]) -> None:
    @functools.cache
    def pools(name: str, split: str) -> dict[str | None, list[Prompt]]:
        rows = _read_source(SOURCES[name], split, settings.sources_dir)
        mix.left_out += [LeftOut(name, "category not in the mix, or no single gold answer")] * rows.count(None)
        mix.licences[f"{name} ({SOURCES[name].hub_id})"] = SOURCES[name].licence
        by_domain: dict[str | None, list[Prompt]] = {}
        # Sorted first, so that the order of a source's rows does not change the mix.
        for prompt in sorted(filter(None, rows), key=Prompt.model_dump_json):
            by_domain.setdefault(prompt.domain, []).append(prompt)
        for domain, pool in by_domain.items():
            random.Random(f"{settings.seed} {domain}").shuffle(pool)
        return by_domain

    def take(domain: str, name: str, count: int, held_out: bool) -> list[Prompt]:
        source_split = SOURCES[name].heldout_split if held_out else None
        pool = pools(name, source_split or "train").get(domain, [])
        return chooser.take(f"{name} ({domain})", (("", pool.pop()) for _ in range(len(pool))), count)

    verifiable = WITH_MATH if settings.include_math else VERIFIABLE
    for split, total in counts.items():
        held_out = split == "heldout"
        most = settings.heldout_open_ended_share if held_out else 1
        open_ended = round(total * min(settings.open_ended_share, most))
        for domains, count in ((OPEN_ENDED, open_ended), (verifiable, total - open_ended)):
            shares = {domain: share for domain, (_, share) in domains.items()}
            for domain, wanted in _apportion(count, shares).items():
                if wanted:
                    mix.splits[split] += take(domain, domains[domain][0], wanted, held_out)


def _apportion(total: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Split `total` into whole numbers in proportion to `weights`, by largest remainder."""
    exact = {name: total * weight / sum(weights.values()) for name, weight in weights.items()}
    left_over = total - sum(map(int, exact.values()))
    rounded_up = sorted(exact, key=lambda name: -(exact[name] % 1))[:left_over]
    return {name: int(value) + (name in rounded_up) for name, value in exact.items()}


def _read_source(source: Source, split: str, folder: str) -> list[Prompt | None]:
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
