"""Data sets in the shapes that people bring. The rows here are made up; only the columns follow the public sets."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from support.data.reader import read_prompts
from support.errors import UserError
from support.facts.answers import is_correct
from support.facts.claims import chosen_label

METALS = ["iron", "tin", "mercury"]
LETTERED = dict(zip("ABC", METALS, strict=True))


def chat(*texts, system=None):
    turns = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns


@pytest.fixture
def read(tmp_path):
    def read(content, **mapping):
        """Text is read as CSV, and a row or a list of rows as JSON Lines."""
        if isinstance(content, str):
            path, text = tmp_path / "a.csv", content
        else:
            rows = content if isinstance(content, list) else [content]
            path, text = tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))
        path.write_text(text, encoding="utf-8")
        return read_prompts(str(path), mapping)

    return read


def keys(found):
    return [prompt.answer for _, prompt in found.rows]


SHAPES = {
    "chat in any column": ({"dialog": chat("Why?", "Because.")}, {"prompt": "Why?", "reference": "Because."}),
    "chat in parts": (
        {"prompt": [{"role": "user", "content": [{"type": "text", "text": "2 + 2?"}]}], "solution": "4"},
        {"prompt": "2 + 2?", "answer": "4"},
    ),
    "labelled text": ({"text": "Dull.", "label": "bad"}, {"prompt": "Dull.", "answer": "bad"}),
    "labelled text, with names": ({"text": "Dull.", "label": 0, "label_text": "bad"}, {"answer": "bad"}),
    "reasoning": ({"question": "Why?", "answer": "x", "reasoning": "So."}, {"reference": "So."}),
    "ShareGPT": (
        {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]},
        {"prompt": "Why?", "reference": "So."},
    ),
    "several turns": (
        {"messages": chat("Pick.", "3", "Twice?"), "answer": 6},
        {"prompt": "User: Pick.\n\nAssistant: 3\n\nUser: Twice?"},
    ),
    "a started reply": ({"prompt": chat("Why?", "Well.\n<think>"), "answer": "x"}, {"reference": None}),
    "prompt and completion": ({"prompt": chat("Why?"), "completion": chat("", "So.")[1:]}, {"reference": "So."}),
    "verl": (
        {"prompt": chat("2 + 2?"), "reward_model": {"ground_truth": '["4"]'}, "extra_info": {"answer": "no"}},
        {"answer": "4"},
    ),
    "CommonsenseQA": (
        {"question": "Liquid?", "choices": {"label": list("ABC"), "text": METALS}, "answerKey": "C"},
        {"choices": LETTERED, "answer": "C"},
    ),
    "nested options": (
        {
            "question": {"stem": "Liquid?", "choices": [{"label": k, "text": v} for k, v in LETTERED.items()]},
            "answerKey": "C",
        },
        {"prompt": "Liquid?", "choices": LETTERED},
    ),
    "digits as labels": (
        {"question": "Liquid?", "choices": {"label": list("123"), "text": METALS}, "answerKey": "2"},
        {"answer": "2"},
    ),
    "HellaSwag": ({"ctx": "He melts", "endings": METALS, "label": "0"}, {"choices": LETTERED, "answer": "A"}),
    "PIQA": ({"goal": "Cut", "sol1": "knife", "sol2": "spoon", "label": 0}, {"answer": "A"}),
    "WinoGrande": ({"sentence": "_ won.", "option1": "Al", "option2": "Bo", "answer": "2"}, {"answer": "B"}),
    "MedQA": (
        {"question": "Liquid?", "options": LETTERED, "answer": "mercury", "answer_idx": "C"},
        {"answer": "mercury"},
    ),
    "a named index": ({"question": "Liquid?", "options": METALS, "answer_index": 2}, {"answer": "C"}),
    "MathQA": (
        {"Problem": "Liquid?", "options": "a ) iron , b ) tin , c ) mercury", "correct": "c"},
        {"choices": LETTERED, "answer": "c"},
    ),
    "TruthfulQA": (
        {"question": "Liquid?", "mc1_targets": {"choices": METALS, "labels": [0, 0, 1]}},
        {"choices": LETTERED, "answer": "C"},
    ),
    "BIG-bench": ({"input": "Liquid?", "target_scores": {"iron": 0, "mercury": 1}}, {"answer": "B"}),
    "initials in options": (
        {"question": "Who?", "choices": ["A. Smith", "J. Mill"]},
        {"choices": {"A": "A. Smith", "B": "J. Mill"}},
    ),
    "BoolQ": (
        {"question": "is it", "passage": "It is not.", "answer": False},
        {"prompt": "is it\n\nIt is not.", "answer": "False"},
    ),
    "SQuAD": (
        {"question": "When?", "context": "In 1066.", "answers": {"text": ["1066", "In 1066"], "answer_start": [3, 0]}},
        {"answer": "1066", "aliases": ["In 1066"]},
    ),
    "TriviaQA": (
        {"question": "Where?", "answer": {"value": "Rome", "aliases": ["Rome", "Roma"]}},
        {"aliases": ["Roma"]},
    ),
    "a column of aliases": (
        {"question": "Where?", "possible_answers": '["Rome", "Roma"]'},
        {"answer": "Rome", "aliases": ["Roma"]},
    ),
    "SVAMP": ({"Body": "I had 3.", "Question": "Now?", "Answer": 3.0}, {"prompt": "I had 3.\n\nNow?", "answer": "3"}),
    "GSM8K": ({"question": "Sum?", "answer": "2+2=<<2+2=4>>4\n#### 4"}, {"answer": "4", "reference": "2+2=4"}),
    "two keys that agree": (
        {"question": "Sum?", "answer": "2+2=4\n#### 4", "ground_truth": 4},
        {"answer": "4", "reference": "2+2=4"},
    ),
    "NuminaMath": (
        {"problem": "Sum?", "solution": r"So it is $\boxed{4}$.", "messages": chat("Sum?", "x")},
        {"answer": "4"},
    ),
    "DeepScaleR": (
        {"problem": "Half?", "answer": r"\frac12", "solution": ""},
        {"answer": r"\frac12", "reference": None},
    ),
    "MetaMathQA": ({"query": "Sum?", "response": "2+2=4\n#### 4\nThe answer is: 4"}, {"answer": "4"}),
    "two roots": ({"problem": "Solve it.", "solution": r"So $x=\boxed{2}$ or $x=\boxed{3}$."}, {"answer": "2, 3"}),
    "two forms": (
        {"problem": "Half?", "solution": r"It is $\boxed{0.5}$ or $\boxed{1/2}$."},
        {"answer": "1/2", "aliases": ["0.5"]},
    ),
    "a box on the way": (
        {"problem": "Twice?", "solution": r"First $\boxed{2}$, so then $\boxed{4}$."},
        {"answer": "4", "aliases": None},
    ),
    "Alpaca": ({"instruction": "Shorten.", "input": "", "output": "#### Title\nText."}, {"answer": None}),
    "Countdown, keyless": ({"question": "Make 8.", "nums": [3, 5]}, {"answer": None, "extra": {"nums": [3, 5]}}),
    "an interval in a cell": ('question,answer\nRange?,"[0, 1]"', {"answer": "[0, 1]", "aliases": None}),
    "half an emoji in another column": ('question,note\nWhy?,"[""\\ud83d""]"', {"extra": {"note": ["?"]}}),
    "Q and A": ("Q,A\nSum?,4", {"answer": "4"}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape(read, name):
    content, wanted = SHAPES[name]
    ((_, prompt),) = read(content).rows
    assert {field: getattr(prompt, field) for field in wanted} == wanted


@pytest.mark.parametrize("name", [name for name, (row, _) in SHAPES.items() if isinstance(row, dict)])
def test_a_shape_reads_alike_from_parquet_and_from_the_csv_that_pandas_makes_of_that(read, tmp_path, name):
    row, wanted = SHAPES[name]
    pd.DataFrame([row]).to_parquet(tmp_path / "a.parquet")
    mapping = {"prompt": "dialog"} if "dialog" in row else {}  # A CSV file's header is found by its names.
    from_csv = read(pd.read_parquet(tmp_path / "a.parquet").to_csv(index=False), **mapping)
    wanted = wanted | ({"answer": "3.0"} if name == "SVAMP" else {})
    assert {field: getattr(from_csv.rows[0][1], field) for field in wanted} == wanted
    assert read_prompts(str(tmp_path / "a.parquet")).rows[0][1] == read(row).rows[0][1]


@pytest.mark.parametrize("cell", ["[3, 5, 7]", str(np.array([3, 5, 7]))])
def test_countdown_and_the_types_in_extra(read, cell):
    found = read(f'nums,target,code,price,long,hard\n"{cell}",8,007,2.50,0.12345678901234567890,TRUE')
    ((_, prompt),) = found.rows
    assert "[3, 5, 7]" in prompt.prompt and "equals 8" in prompt.prompt and "Countdown" in found.notes[0]
    wanted = {
        "nums": [3, 5, 7],
        "target": 8,
        "code": "007",
        "price": 2.5,
        "long": "0.12345678901234567890",
        "hard": True,
    }
    assert json.dumps(prompt.extra) == json.dumps(wanted)
    assert found.unused_columns == ["code", "price", "long", "hard"]


def test_what_the_command_prints_reads_back_the_same(read):
    prompts = [read(row).rows[0][1] for row, _ in SHAPES.values()]
    assert [read(prompt.model_dump(exclude_none=True)).rows[0][1] for prompt in prompts] == prompts


def options(*answers, choices=METALS):
    return [{"question": f"Q{index}", "choices": choices, "answer": each} for index, each in enumerate(answers)]


def test_the_whole_column_says_how_an_index_counts(read):
    assert keys(read(options(1, 0))) == ["B", "A"]
    assert keys(read(options(1, 3))) == ["A", "C"]
    assert keys(read(options(2, 8, choices=["8", "2", "5"]))) == ["2", "8"]
    assert keys(read(options(0, 2, choices=["iron", None, "tin", "zinc"]))) == ["A", "C"]
    ((_, blood),) = read(options(0, choices=["B", "A", "O"])).rows
    assert chosen_label(blood.answer, blood.choices) == "A"


@pytest.mark.parametrize(
    ("content", "message", "mapping", "wanted"),
    [
        (options(1, 2), "line 1: .*ambiguous", {"answer_position": "answer"}, ["A", "B"]),
        (options(0, 1, choices=["1", "0"]), "line 1: .*ambiguous", {"answer_index": "answer"}, ["A", "B"]),
        (options(0, 3), "line 2: .*counts from 0", {"answer": ""}, [None, None]),
        ({"question": "Roots?", "answer": [2, 3]}, "line 1: .*any one", {"answer_text": "answer"}, ["2, 3"]),
        ({"question": "Sort: b a", "answer": ["a", "b"]}, "any one", {"aliases": "answer"}, ["a"]),
        ({"question": "Sum?", "answer": "4", "final_answer": "5"}, "could both", {"answer": "final_answer"}, ["5"]),
        ({"question": "Sum?", "answer": {"x": 4}}, r"answer=answer\.NAME", {"answer": "answer.x"}, ["4"]),
        ({"question": "Mood?", "gold_label": "glad"}, "'gold_label' looks like", {"answer": ""}, [None]),
        ({"question": "Sum?", "meta": {"result": 4}}, "'meta.result' looks", {"answer": "meta.result"}, ["4"]),
        ({"question": "Which?", "choices": METALS, "pick": "C"}, "'pick' looks", {"answer": "pick"}, ["C"]),
        ({"instruction": "Sum?", "output": "4"}, "'output' looks like", {"answer": "output"}, ["4"]),
        ({"messages": chat("Sum?", "4")}, "'messages' looks like", {"answer": "messages"}, ["4"]),
        (
            {"problem": "Why?", "solution": "Add one and one to get two."},
            "reads like",
            {"reference": "solution"},
            [None],
        ),
        ({"word": "cat", "answer": 3}, "holds the prompt", {"prompt": "How long is {word}?"}, ["3"]),
        ("question,Antwort\nSum?,4", "row 2: .*'Antwort'", {"answer": "Antwort"}, ["4"]),
        ("question,answer\nWhen?,4-Jul", "row 2: .*date", {"answer_text": "answer"}, ["4-Jul"]),
        ("question,answer\nBig?,1.2E+15", "row 2: .*cut short", {"answer_text": "answer"}, ["1.2E+15"]),
        ("question,answer\nOdd?,#REF!", "row 2: .*formula", {"answer_text": "answer"}, ["#REF!"]),
        ("question;answer\nSum?;1.250", "row 2: .*'1.250' is ambiguous", {"answer_text": "answer"}, ["1.250"]),
        ('question,answer\nHalf?,"2,5"', "row 2: .*'2,5' is ambiguous", {"answer_text": "answer"}, ["2,5"]),
    ],
)
def test_what_could_lose_or_change_a_key_is_refused_until_it_is_mapped(read, content, message, mapping, wanted):
    with pytest.raises(UserError, match=message):
        read(content)
    assert keys(read(content, **mapping)) == wanted


def test_decimal_commas_are_read_by_the_column(read):
    assert keys(read("question;answer\na;2,5\nb;1.250\nc;1.000,5 €\nd;Rom")) == ["2.5", "1250", "1000.5 €", "Rom"]
    assert keys(read('question,answer\na,"1,250"\nb,2.5\nc,"1,2"')) == ["1,250", "2.5", "1,2"]


def test_a_shared_system_message_is_noted_and_differing_ones_are_kept(read):
    shared = read([{"prompt": chat(text, system="Be brief."), "answer": 1} for text in "ab"])
    assert [prompt.prompt for _, prompt in shared.rows] == ["a", "b"] and "Be brief." in shared.notes[0]
    differing = read([{"prompt": chat("x?", system=f"x = {x}"), "answer": x} for x in (1, 2)])
    assert [prompt.prompt for _, prompt in differing.rows] == ["x = 1\n\nx?", "x = 2\n\nx?"]


def test_a_solution_without_a_result_is_named(read):
    solutions = [r"It follows that $x = \boxed{2}$.", "Both sides are even, which proves the claim."]
    found = read([{"problem": f"Q{index}", "solution": text} for index, text in enumerate(solutions)])
    assert keys(found) == ["2", None] and "marks no result (line 2)" in found.notes[0]


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("<answer> 8 </answer>", None),
        ("<ANSWER>\n8\n</ANSWER><|im_end|>", None),
        (r"<answer>\boxed{8}</answer>", None),
        ("<reasoning>5 + 3 = 8</reasoning>\n<answer>8</answer>", "5 + 3 = 8"),
        ("<think>\nI end in <answer> tags.\n</think><answer>The answer is 8.</answer>", "I end in <answer> tags."),
        ("5 + 3 = 8 <answer>8</answer>", "5 + 3 = 8"),
    ],
)
@pytest.mark.parametrize("column", ["answer", "solution", "response", "messages"])
def test_answer_tags_hold_the_gold_answer_and_the_rest_is_the_reference(read, text, reference, column):
    row = {"messages": chat("Sum?", text)} if column == "messages" else {"question": "Sum?", column: text}
    ((_, prompt),) = read(row).rows
    assert (prompt.answer, prompt.reference) == ("8", reference)


@pytest.mark.parametrize("result", ["8", "\n\nThe answer is 8.", r" \boxed{8}"])
def test_a_gold_answer_may_follow_its_thinking(read, result):
    ((_, prompt),) = read({"question": "Sum?", "answer": f"<think>\n5 + 3 = 8\n</think>{result}"}).rows
    assert (prompt.answer, prompt.reference) == ("8", "5 + 3 = 8")


def test_unknown_columns_are_named_whatever_the_cells_quote(read):
    with pytest.raises(UserError, match=r"no column holds the prompts.*\['message', 'clinic'\]"):
        read('message,clinic\n"Sore, and red",skin\n')


def test_a_long_answer_block_is_a_response_to_an_open_question(read):
    reply = f"<reasoning>Plan.</reasoning><answer>{'La la. ' * 40}</answer>"
    ((_, prompt),) = read({"messages": chat("Sing.", reply)}).rows
    assert (prompt.answer, prompt.reference) == (None, reply)


@pytest.mark.parametrize(
    "bad",
    [
        {"question": " ", "answer": "1"},
        {"question": None, "answer": "1"},
        {"question": "Long?", "answer": "word " * 60},
        {"question": "x" * 100_001, "answer": "1"},
        {"question": "Long?", "answer": "1", "response": "x" * 100_001},
        {"messages": chat(system="Be brief."), "answer": "1"},
    ],
)
def test_a_few_unusable_rows_are_left_out_and_many_refuse_the_file(read, bad):
    good = [{"question": f"{n} + 1?", "answer": n + 1} for n in (1, 2)]
    found = read([good[0], bad, good[1]])
    assert keys(found) == ["2", "3"]
    assert [note for note in found.notes if note.startswith("Left out") and note.endswith("(line 2).")]
    with pytest.raises(UserError, match="line 2"):
        read([good[0], bad, good[1], bad])


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Find both.", [r"\boxed{2 x}", r"\boxed{3 y}"]),
        ("Find both.", ["v = 2 x", "d = 3 y"]),
        ("Find (a) one and (b) the other.", ["2 x", "3 y"]),
    ],
)
def test_a_list_of_results_is_not_taken_for_aliases(read, question, answer):
    with pytest.raises(UserError, match="all are needed"):
        read({"question": question, "answer": answer})
    ((_, prompt),) = read({"question": question, "answer": answer}, answer_text="answer").rows
    parts = prompt.answer.split(", ")
    assert [is_correct(text, prompt) for text in (*parts, ", ".join(parts))] == [False, False, True]


@pytest.mark.parametrize(
    ("solution", "key"),
    [
        (r"(a) It is \boxed{2}. (b) It is \boxed{8}.", "2, 8"),
        (r"a) \boxed{2}. b) \boxed{8}. Thus \boxed{2, 8}.", "2, 8"),
        (r"(a) \boxed{4}. Then (b) is \boxed{4}.", "4, 4"),
        ("(a) <answer>2</answer> (b) <answer>8</answer>", "2, 8"),
    ],
)
def test_a_question_in_parts_needs_every_result(read, solution, key):
    ((_, prompt),) = read({"problem": "Find (a) one and (b) the other.", "solution": solution}).rows
    first, second = key.split(", ")
    replies = [key, f"(a) {first}, (b) {second}", second]
    assert (prompt.answer, [is_correct(reply, prompt) for reply in replies]) == (key, [True, True, False])


@pytest.mark.parametrize(
    ("problem", "solution", "key"),
    [
        ("Given (1) x + y = 5 and (2) x - y = 1, find xy.", r"So x = \boxed{3}. The product is \boxed{6}.", "6"),
        ("Which is prime? (a) 4 (b) 5", r"It is \boxed{5}, so the option is \boxed{b}.", "b"),
        ("Write it in XML.", "<quiz><answer>A</answer></quiz>", "<quiz><answer>A</answer></quiz>"),
    ],
)
def test_conditions_options_and_markup_are_not_taken_for_marks(read, problem, solution, key):
    assert keys(read({"problem": problem, "solution": solution})) == [key]


FILES = {
    "trl_conversational.jsonl": ["42", "32", "9"],
    "messages_ground_truth.jsonl": ["42", "32", "9"],
    "verl_reward_model.parquet": ["42", "32", "9"],
    "problem_and_question_same.jsonl": ["42", "32", "9"],
    "messages.jsonl": [None, None],
    "sharegpt.json": [None, None],
    "mmlu_index.jsonl": ["B", "A"],
    "mmlu_index_numeric_options.jsonl": "line 1: the answer '2' is ambiguous",
    "aqua_correct.jsonl": ["B", "D"],
    "arc_nested_stem.jsonl": ["B"],
    "pandas_list_cell.csv": ["A"],
    "svamp_body.json": ["19", "56"],
    "drop_spans.jsonl": ["7"],
    "triviaqa_aliases.jsonl": ["New York City"],
    "answer_list.jsonl": ["Mary Shelley", "Nairobi"],
    "mgsm_answer_number.jsonl": ["14", "14"],
    "mgsm_worked_answer.jsonl": ["14"],
    "math_box_without_braces.jsonl": ["2"],
    "math_two_boxes.jsonl": ["55"],
    "olympiad_solution_list.jsonl": ["6"],
    "excel_cp1252.csv": ["24", "4"],
    "excel_unicode.txt": ["24", "4"],
    "decimal_comma.csv": ["2.5", "1250", "0.125", "1.125"],
    "rounded.xlsx": ["3.33", "21.64", "67%"],
    "excel_mangled.csv": "row 2: the answer '02-Jan'",
    "solution_in_answer_tags.jsonl": ["8", "5", "24"],
    "messages_answer_tags.jsonl": ["8", "5", "24"],
    "one_long_key.jsonl": ["8", "5", "24"],
    "one_blank_prompt.jsonl": ["8", "5", "24"],
    "answer_in_boxed_parts.json": "say whether any one is right",
}


@pytest.mark.parametrize("name", FILES)
def test_a_reference_file(reference_data, name):
    path = str(reference_data / "files" / name)
    if isinstance(FILES[name], str):
        with pytest.raises(UserError, match=re.escape(FILES[name])):
            read_prompts(path)
    else:
        assert keys(read_prompts(path)) == FILES[name]


def test_math_loads_whole(reference_data):
    found = read_prompts(str(reference_data / "sources/math_train.jsonl"))
    # One solution's box is empty.
    assert (len(found.rows), keys(found).count(None)) == (1500, 1)
    assert all(prompt.reference for _, prompt in found.rows)


@pytest.mark.parametrize("scores", [{"4": 1, "5": 0}, {"1": 0, "2": 1}, {"B": 1, "A": 0}, {"x": 0, "y": 1.0}])
def test_scores_mark_options_however_short(read, scores):
    ((_, prompt),) = read({"examples": [{"input": "Which?", "target_scores": scores}]}).rows
    assert list(prompt.choices.values()) == list(scores)
    assert [is_correct(text, prompt) for text in scores] == [bool(score) for score in scores.values()]


@pytest.mark.parametrize("scores", [{"4": 0, "5": 0}, {"four": 0.7, "five": 0.3}])
def test_scores_that_mark_no_option_are_refused(read, scores):
    with pytest.raises(UserError, match="should score the right option 1"):
        read({"input": "2+2=", "target_scores": scores})


def test_aliases_are_divided_and_the_best_answer_is_the_key(read):
    found = read("Question,Best Answer,Correct Answers,Incorrect Answers\nWhere?,Bern,Berne; It is Bern,Basel; Biel")
    assert (keys(found), found.rows[0][1].aliases) == (["Bern"], ["Berne", "It is Bern"])
    assert any("divided" in note for note in found.notes)
    assert keys(read("Question,Correct Answers\nWhere?,(1; 2)")) == ["(1; 2)"]
    with pytest.raises(UserError, match="say whether any one is right"):
        read("Question,Correct Answers\nFind the roots.,2; 3")


def test_digit_labels_that_could_be_options_become_letters(read):
    rows = [
        {"question": "Legs?", "choices": {"text": list(texts), "label": list("1234")}, "answerKey": "2"}
        for texts in ("2341", "6789")
    ]
    (_, confusing), (_, clear) = read(rows).rows
    assert (confusing.answer, confusing.choices, clear.answer) == ("B", dict(zip("ABCD", "2341", strict=True)), "2")
    assert [is_correct(text, confusing) for text in "3B2"] == [True, True, False]


@pytest.mark.parametrize(
    ("ending", "key"),
    [
        ("3 1/2. Hope this helps!", "3 1/2"),
        ("**2.5**.\n\nAsk me more.", "2.5"),
        ("10 because 5 + 5 = 10.", "10"),
        ("42! Hope this helps!", "42"),
        ("B. Hope this helps!", "B"),
        ("J. R. R. Tolkien. He taught there.", "J. R. R. Tolkien"),
        ("St. Louis.", "St. Louis"),
        ("4. Actually, 5.", None),
    ],
)
def test_a_stated_result_ends_with_its_sentence(read, ending, key):
    assert keys(read({"messages": chat("What?", f"Think. The answer is {ending}")})) == [key]


def test_a_factorial_keeps_its_sign(read):
    assert keys(read({"messages": chat("As a factorial?", "Count. The answer is 5!")})) == ["5!"]


def test_placeholders_are_no_keys(read):
    rows = [
        {"problem": f"Problem {key}", "solution": "So it goes.", "answer": key, "solution_is_valid": "Yes"}
        for key in ("proof", "notfound", "12")
    ]
    found = read(rows)
    assert keys(found) == [None, None, "12"]
    assert sum("placeholder" in note for note in found.notes) == 2
    assert keys(read(rows, answer_text="answer")) == ["proof", "notfound", "12"]
    assert keys(read({"question": "Which word means evidence?", "answer": "proof"})) == ["proof"]
