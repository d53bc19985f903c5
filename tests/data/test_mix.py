import json
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.data import generated
from support.data.mix import SOURCES, build_mix, same_question_key
from support.errors import UserError
from support.records import Prompt
from support.sections import DataSettings

CATEGORIES = ["creative_writing", "brainstorming", "summarization", "open_qa", "classification"]


def words(prompt):
    return len(prompt.question.split())


@pytest.fixture
def folder(tmp_path):
    def arc(n):
        return {"question": f"Why {n}?", "choices": {"text": ["hot", "cold"], "label": ["1", "2"]}, "answerKey": "2"}

    dolly = [
        {"instruction": f"Write {n % 290}", "context": "", "response": "r", "category": CATEGORIES[n % 5]}
        for n in range(300)
    ]
    files = {"dolly_train": dolly + [dolly[0] | {"context": f"long {n} " * 99} for n in range(30)]}
    for split, other, numbers in (("train", "train", range(60)), ("test", "validation", range(55, 70))):
        files[f"gsm8k_{split}"] = [
            {"question": f"Sum {n}?", "answer": f"1+1=<<1+1=2>>2\n#### 1,00{n % 10}"} for n in numbers
        ]
        files[f"arc_challenge_{split}"] = list(map(arc, numbers))
        files[f"scitldr_{other}"] = [{"source": [f"We study {n}.", "It works."], "target": ["t"]} for n in numbers]
    for name, rows in files.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


def mix_of(folder, **change):
    values = {
        "data": "mix",
        "sources_dir": str(folder),
        "prompt_count": 100,
        "heldout_count": 40,
        "max_prompt_tokens": 50,
    }
    return build_mix(DataSettings(**values | change), words)


def test_the_mix_is_seeded_distinct_and_in_proportion(folder):
    mix = mix_of(folder)
    assert mix == mix_of(folder) != mix_of(folder, seed=1)
    assert Counter(prompt.answer is None for prompt in mix.train) == {True: 70, False: 30}
    assert len({same_question_key(prompt) for prompt in mix.train + mix.heldout}) == 140
    assert max(map(words, mix.train)) <= 50
    assert "over max_prompt_tokens (50)" in {item.reason for item in mix.left_out}
    by_domain = {prompt.domain: prompt for prompt in mix.train}
    assert (by_domain["maths"].answer[:3], by_domain["maths"].reference) == ("100", "1+1=2")
    assert by_domain["science"].question.endswith("?\n(1) hot\n(2) cold")


def test_the_hub_gives_the_same_mix_as_a_folder(folder, monkeypatch):
    stems = {source.hub_id: source.file_stem for source in SOURCES.values()}

    def load_dataset(hub_id, config, split):
        return [json.loads(line) for line in (folder / f"{stems[hub_id]}_{split}.jsonl").open()][::-1]

    wanted = mix_of(folder)
    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    assert mix_of("") == wanted


def test_a_short_or_missing_source_is_an_error(folder):
    with pytest.raises(UserError, match="never repeated"):
        mix_of(folder, prompt_count=1000)
    with pytest.raises(UserError, match=r"math_train\.jsonl is missing"):
        mix_of(folder, include_math=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"question": ', r"gsm8k_test\.jsonl, line 1: this is not valid JSON"), ('{"q": 1}', "lacks the columns")],
)
def test_a_damaged_source_is_an_error(folder, line, message):
    (folder / "gsm8k_test.jsonl").write_text(line)
    with pytest.raises(UserError, match=message):
        mix_of(folder)


@pytest.mark.parametrize("include_math", [False, True])
def test_the_full_mix_from_the_real_sources(reference_data, include_math):
    mix = mix_of(
        reference_data / "sources",
        prompt_count=5000,
        heldout_count=300,
        max_prompt_tokens=330,
        include_math=include_math,
    )
    assert Counter(prompt.answer is None for prompt in mix.train) == {True: 3500, False: 1500}
    assert len({same_question_key(prompt) for prompt in mix.train + mix.heldout}) == 5300


def test_what_makes_a_question_the_same():
    keys = [
        same_question_key(Prompt(prompt=text))
        for text in ("What is 1.5 + 2?", " what  is 1.5 + 2", "What is 15 + 2?", "What is 1.5 - 2?")
    ]
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3


@given(st.integers(), st.integers(1, 8))
def test_a_generated_solution_is_true_and_uses_the_prompts_numbers(seed, difficulty):
    problem = generated.make_problem(random.Random(seed), difficulty)
    lines = [line.rpartition(". ")[2].split(" = ") for line in problem.reference.splitlines()]
    assert [eval(left) for left, _ in lines] == [int(right) for _, right in lines]
    assert (len(lines), lines[-1][1]) == (difficulty, problem.answer)
    assert generated.operands(problem) == tuple(
        sorted(map(int, [lines[0][0].split()[0], *(left.split()[2] for left, _ in lines)]))
    )


def test_no_held_out_problem_has_a_training_problems_numbers():
    mix = build_mix(DataSettings(prompt_count=2000, difficulties=[1, 2]), words)
    assert not set(map(generated.operands, mix.train)) & set(map(generated.operands, mix.heldout))
    assert Counter(prompt.difficulty for prompt in mix.heldout) == {1: 150, 2: 150}


def test_own_prompts_alone_or_mixed_and_nothing_left_out_silently(tmp_path):
    file = tmp_path / "mine.csv"
    file.write_text(
        "question,answer,notes\n" + "".join(f"Q{n}?,{n},x\n" for n in [*range(10), 3]) + "long " * 99 + ",1,"
    )
    alone, mixed = (
        build_mix(DataSettings(prompts_file=str(file), mix_in=n, max_prompt_tokens=60), words) for n in (0, 8)
    )
    assert [(len(mix.train), len(mix.heldout)) for mix in (alone, mixed)] == [(8, 2), (16, 4)]
    assert [item.where for item in alone.left_out] == ["row 12", "row 13"]
    assert "in prompt.extra: notes." in " ".join(alone.notes)


@pytest.mark.parametrize("held_out", [True, False])
def test_the_four_operations_are_equally_common(held_out):
    kinds = [generated.last_operation(each) for each in generated.generate(200, [1], 0, held_out)]
    assert [kinds.count(kind) for kind in ("addition", "subtraction", "multiplication", "division")] == [50] * 4
