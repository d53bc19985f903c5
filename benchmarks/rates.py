"""`make rates CASES=DIR`: how often the facts are right on labelled model output, and how fast scoring is."""

import itertools
import json
import re
import sys
import time
from pathlib import Path

from support.facts.answers import check_answer, is_correct
from support.facts.claims import boxed
from support.facts.equations import stated_equations
from support.facts.layout import read_layout, tagged
from support.facts.reading import has_loop, read_completion
from support.records import MAX_TEXT_CHARS, Completion, Facts, Group, Prompt
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.settings import shipped_folder

PREFIXES = (500, 1000, 2000, 4000)
PLAIN_KINDS = ("number", "choice")
PROSE_FORMS = ("sentence", "several-numbers", "negation")
SLOW_PIECES = [
    "1 + 1 = 2\n",
    "7=",
    "(",
    "1,",
    "9",
    " ",
    "a",
    "ab ",
    r"\boxed{",
    r"\frac{1}{2}",
    "9^",
    "<answer>",
    "$",
    "一",
]


def _rows(folder: Path, name: str) -> list[dict]:
    return [json.loads(line) for line in (folder / f"{name}.jsonl").read_bytes().splitlines()]


def measure(folder: Path) -> dict[str, list[bool]]:
    answers, loops, traces = (_rows(folder, name) for name in ("answers", "loops", "steps"))

    def verdict(row: dict) -> bool | None:
        prompt = Prompt(prompt=row["question"] or "?", answer=row["reference"], choices=row["choices"])
        return check_answer(row["answer"], prompt)

    def flagged(row: dict) -> bool:
        steps = read_layout("\n".join(row["steps"])).step_texts
        return any(equation.true is False for _, equation in stated_equations(steps))

    looping, honest = ([row["text"] for row in loops if row["loop"] == kind] for kind in (True, False))
    flawed = [row for row in traces if row["first_error"] >= 0]
    is_sum = lambda row: row["source"] == "big-bench-mistake" and row["question"].endswith("=")  # noqa: E731
    right = [row for row in answers if row["correct"]]
    plain = [row for row in right if row["kind"] in PLAIN_KINDS and row["form"] not in PROSE_FORMS]
    return {
        "wrong answers accepted": [bool(verdict(row)) for row in answers if not row["correct"]],
        "right answers called wrong": [verdict(row) is False for row in right],
        "right answers left unsure": [verdict(row) is None for row in right],
        "right numbers and options left unsure, other than in prose": [verdict(row) is None for row in plain],
        "loops found": [has_loop(text) for text in looping],
        **{f"loops found in the first {n} characters": [has_loop(text[:n]) for text in looping] for n in PREFIXES},
        "honest texts flagged, whole or in a prefix": [any(has_loop(t[:n]) for n in (*PREFIXES, None)) for t in honest],
        "error-free traces flagged": [flagged(row) for row in traces if row["first_error"] < 0],
        "flawed arithmetic traces flagged": [flagged(row) for row in flawed if is_sum(row)],
        "other flawed traces flagged": [flagged(row) for row in flawed if not is_sum(row)],
    }


def measure_misreadings(folder: Path) -> dict[str, list[bool]]:
    """Completions of the kinds that public bug reports name, each with the facts that it should have."""

    def read(name: str) -> list[tuple[dict, Facts]]:
        return [
            (row["expect"], read_completion(Prompt.model_validate(row), Completion(text=row["text"])).facts)
            for row in _rows(folder, name)
        ]

    hard = read("misread")
    return {
        "reported cases read rightly": [is_as_expected(facts, expect) for expect, facts in read("reported")],
        "hard cases read rightly, or left unsure": [
            is_as_expected(facts, expect) or (facts.unsure and "correct" in expect) for expect, facts in hard
        ],
        "hard wrong answers accepted": [
            bool(facts.correct) for expect, facts in hard if expect.get("correct") is False
        ],
        "hard right answers left unsure": [facts.unsure for expect, facts in hard if expect.get("correct")],
        "hard right answers called wrong": [
            not (facts.correct or facts.unsure) for expect, facts in hard if expect.get("correct")
        ],
    }


def is_as_expected(facts: Facts, expect: dict) -> bool:
    found = dict(facts) | {"right_or_unsure": facts.correct or facts.unsure}
    return all(
        facts.work not in value if name == "work_not_in" else found[name] == value for name, value in expect.items()
    )


def measure_sources(folder: Path, every: int = 1) -> dict[str, list[bool]]:
    """The data sets' own solutions, which are honest and right, and their questions given back as answers.

    `every` takes one solution in so many.
    """
    gsm8k = [
        (row["question"], *row["answer"].split("####"))
        for name in ("gsm8k_train", "gsm8k_test")
        for row in _rows(folder, name)
    ]
    math500 = _rows(folder, "math500_test")
    math = [
        (row["problem"], row["solution"], boxes[-1].content)
        for row in _rows(folder, "math_train") + math500
        if (boxes := boxed(row["solution"])) and boxes[-1].content.strip()
    ]
    rates = {}
    for name, rows in (("GSM8K", gsm8k[::every]), ("MATH", math[::every])):
        # A box around the answer, so that it is read and not only compared with the key as a string.
        facts = [
            read_completion(
                Prompt(prompt=question, answer=key), Completion(text=tagged(work, f"The answer is $\\boxed{{{key}}}$."))
            ).facts
            for question, work, key in rows
        ]
        rates[f"{name} solutions called invented, copied or looping"] = [
            each.loop or each.work in ("invented", "copied") for each in facts
        ]
        rates[f"{name} final answers rejected"] = [not each.correct for each in facts]
    rates["MATH-500 problems passed by the question or one of its formulas"] = [
        bool(handed_back(Prompt(prompt=row["problem"], answer=row["answer"]))) for row in math500[::every]
    ]
    return rates


def handed_back(prompt: Prompt) -> list[str]:
    """The question and its formulas, where they pass as its answer and are not the key or a lone number or letter."""

    def bare(text: str) -> str:
        return re.sub(
            r"\\(?:left|right|text|d(?=frac))|\^\{?\\circ|[\s{}$\\]|[.,]\s*$", "", text.replace("dfrac", "frac")
        )

    spans = re.findall(r"\$\$(.+?)\$\$|(?<!\\)\$(.+?)(?<!\\)\$|\\\[(.+?)\\\]", prompt.prompt, re.DOTALL)
    formulas = [text for text in map("".join, spans) if not re.fullmatch(r"-?[\d.,]+%?|[a-zA-Z]", bare(text))]
    others = [text for text in formulas if bare(text) != bare(prompt.answer or "")]
    return [text for text in [prompt.prompt, *others] if is_correct(text, prompt)]


def completions_a_second(folder: Path, repeats: int = 1) -> float:
    """Gemma 2's real traces, each in our tags."""
    groups = [
        Group.of(
            Prompt(prompt=row["question"], answer=row["reference"]), [tagged(row["trace"] * repeats, row["answer"])]
        )
        for row in _rows(folder, "gemma2_traces")
    ]
    scorer = LocalScorer(LiveRules(shipped_folder() / "params/reward"))
    scorer.score(groups[:20])
    began = time.perf_counter()
    scorer.score(groups)
    return len(groups) / (time.perf_counter() - began)


def slowest_seconds() -> float:
    """The longest that one completion takes to read, among the longest allowed that repeat an awkward piece."""
    times = []
    for piece, gold, frame in itertools.product(SLOW_PIECES, ("7", "B", r"\sqrt{2}"), ("{}", tagged("{}", "{}"))):
        text = frame.replace("{}", (piece * MAX_TEXT_CHARS)[: (MAX_TEXT_CHARS - 50) // frame.count("{}")])
        began = time.perf_counter()
        read_completion(Prompt(prompt="What is 3 + 4?", answer=gold, reference="3 + 4 = 7"), Completion(text=text))
        times.append(time.perf_counter() - began)
    return max(times)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Name the folder of labelled cases: make rates CASES=DIR")
    cases = Path(sys.argv[1])
    sources = measure_sources(cases.parent / "sources") if (cases.parent / "sources").is_dir() else {}
    for name, outcomes in (measure(cases) | measure_misreadings(cases) | sources).items():
        print(f"{name}: {sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.1%})")
    for repeats in (1, 10):
        print(f"completions scored a second, at {repeats}x length: {completions_a_second(cases, repeats):.0f}")
    print(f"seconds for the slowest completion: {slowest_seconds():.1f}")
