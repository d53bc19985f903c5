import json

import pytest
from typer.testing import CliRunner

from support import cli
from support.data.mix import Mix
from support.data.reader import read_prompts
from support.errors import StopRun, UserError
from support.facts.layout import tagged
from support.records import Prompt
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training import warm_start
from support.training.prompts import save_mix
from tests.helpers import smoke
from tests.stand_ins import KEY, gemini_error, gemini_reply
from tests.training.fakes import FakeLearner

ROWS = "question,answer,shop\nWhat is 2 + 3?,5,a\nWhat is 9 - 4?,5,b\nName a colour.,,c\nWhat is 1 + 1?,2,d\n"


@pytest.fixture
def teach(tmp_path, server):
    (tmp_path / "mine.csv").write_text(ROWS)

    def run(*more, out="taught.jsonl"):
        arguments = ["teach", str(tmp_path / "mine.csv"), "--out", str(tmp_path / out), "--set", "judge_concurrency=1"]
        return CliRunner().invoke(cli.app, [*arguments, *more])

    return run


def taught(folder):
    return [(p.prompt, p.answer, p.reference) for _, p in read_prompts(str(folder / "taught.jsonl")).rows]


@pytest.mark.parametrize("sdk", ["gemini", "openai"])
def test_right_and_open_ended_solutions_are_kept_and_paid_for_once(teach, tmp_path, server, sdk):
    for _ in range(2):
        done = teach("--judge", sdk, "--set", f"judge_url={server.url}")
        assert done.exit_code == 0 and "Left out 1: the answer is wrong." in done.stderr and "terms" in done.stderr
    assert taught(tmp_path) == [
        ("What is 2 + 3?", "5", "2 + 3 = 5"),
        ("Name a colour.", None, tagged("A short name is best.", "Teal")),
        ("What is 1 + 1?", "2", "1 + 1 = 2"),
    ]
    assert [list(each["task"]) for each in server.requests] == [["question"]] * 4
    assert not [path for path in tmp_path.iterdir() if KEY.encode() in path.read_bytes()]


def test_a_judge_that_stops_loses_nothing_and_the_same_command_goes_on(teach, tmp_path, server):
    server.script.extend([None, gemini_error(402, "NO_CREDIT")])
    assert isinstance(teach().exception, StopRun)
    assert len(taught(tmp_path)) == 1
    assert (teach().exit_code, len(taught(tmp_path)), len(server.requests)) == (0, 3, 5)


def test_the_spending_cap_holds(teach, server):
    done = teach("--set", "spending_cap=0.001")
    assert (isinstance(done.exception, StopRun), "spending cap" in done.stderr, server.requests) == (True, True, [])


def test_a_later_run_only_adds_to_the_output(teach, tmp_path, server):
    teach()
    out = tmp_path / "taught.jsonl"
    out.write_text(edited := out.read_text().replace("Teal", "Plum"))
    (tmp_path / "mine.csv").write_text("question,answer\nWhat is 4 + 4?,8\nWhat is 2 + 3?,5\n")
    server.script.append(gemini_error(402, "NO_CREDIT"))
    assert (teach().exit_code, out.read_text()) == (1, edited)
    assert (teach().exit_code, out.read_text().startswith(edited), len(taught(tmp_path))) == (0, True, 4)


@pytest.mark.parametrize(
    ("reasoning", "why"), [("So.</reasoning><answer>Red</answer>", "stray tags"), ("5 + 3 = 9", "arithmetic is false")]
)
def test_a_flawed_solution_is_left_out(teach, tmp_path, server, reasoning, why):
    flawed = gemini_reply(json.dumps({"reasoning": reasoning, "answer": "Teal"}))
    server.refuse = lambda task: "colour" in task["question"] and flawed
    assert why in teach().stderr
    assert [answer for _, answer, _ in taught(tmp_path)] == ["5", "2"]


def test_it_replaces_no_other_file(teach, tmp_path, server):
    (tmp_path / "taught.jsonl").write_text('{"question": "Mine?"}')
    assert isinstance(teach().exception, UserError)
    assert (taught(tmp_path), server.requests) == ([("Mine?", None, None)], [])


def test_the_warm_start_takes_them_but_for_held_out_prompts(teach, tmp_path, policy, monkeypatch):
    teach()
    learnt = set()

    class Recorder(FakeLearner):
        def update(self, state, rollouts, *_):
            learnt.update(policy.chat.read(each.samples[0])[0].text for each in rollouts)
            return state, {}

    monkeypatch.setattr(warm_start, "Learner", Recorder)
    chosen = {"warm_start_file": tmp_path / "taught.jsonl", "warm_start_steps": 1, "max_new_tokens": 96}
    run = RunFolder.open(smoke(run_dir=tmp_path / "run", **chosen))
    save_mix(run, Mix(train=[Prompt(prompt="Why?")], heldout=[Prompt(prompt="what is 1 + 1")]))
    warm_start.warm_start(run, policy, None, {}, Clock(), print)
    assert learnt == {tagged("2 + 3 = 5", "5"), tagged("A short name is best.", "Teal")}
