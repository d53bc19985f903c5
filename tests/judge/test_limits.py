"""Judges that run out of room: for what they read, or for what they write."""

import dataclasses
import json
import random
import shutil
import string

import pytest

from support.errors import StopRun
from support.evaluation.grading import vote_on
from support.judge.questions import matches_gold
from support.judge.request import Rubric
from support.records import Completion, Group
from support.reward import examples
from support.reward.setup import check_scorer, local_scorer
from tests.helpers import ROOT, smoke
from tests.judge.judges import GROUP, POISONED, UNSURE, both_sdks, numbered, on_poison, scorer_for, unreadable
from tests.stand_ins import HANG, gemini_reply, openai_reply

CUT_OFF = {"gemini": gemini_reply("", "MAX_TOKENS"), "openai": openai_reply("", "length")}
HINT = {"gemini": "judge_max_output_tokens.*judge_thinking", "openai": "judge_max_output_tokens.*judge_extra_body"}
LOOP = Completion(text=examples.tagged(("It bakes poison at night, " * 20 + "and sleeps. ") * 20, "Moonrise"))


@both_sdks
def test_a_cut_off_is_not_paid_for_when_its_group_is_scored_again(server, sdk):
    server.refuse, scorer = on_poison(CUT_OFF[sdk]), scorer_for(server, sdk)
    for _ in range(2):
        assert unreadable(scorer.score([POISONED])[0]) == [False, False, False, True]
    sizes = [len(each["task"]["candidates"]) for each in server.requests if "poison" in str(each["task"])]
    assert sizes == {"gemini": [4, 4, 1, 1], "openai": [4, 1]}[sdk]


def test_a_verdict_that_gemini_cuts_off_is_asked_for_with_more_room_and_cached(server):
    server.script.append(CUT_OFF["gemini"])
    scorer = scorer_for(server, "gemini")
    for _ in range(2):
        assert not any(unreadable(scorer.score([GROUP])[0]))
    assert [each["body"]["generationConfig"]["maxOutputTokens"] for each in server.requests] == [2048, 8192]


@pytest.mark.parametrize(("read", "sizes"), [(4096, [2, 1, 1]), (4095, [2, 1, 1]), (2050, [2, 1, 1]), (3000, [2])])
def test_a_group_that_the_server_read_only_part_of_is_rated_one_at_a_time(server, read, sizes):
    def counted(verdict):
        status, body = openai_reply(json.dumps(verdict))
        return status, body | {"usage": {"prompt_tokens": read, "completion_tokens": 9}}

    server.script.append(counted)
    essays = [examples.tagged("Plan.", " ".join(map(str, range(start, start + 1000)))) for start in (1000, 2000)]
    assert not any(unreadable(scorer_for(server, "openai").score([Group.of(GROUP, essays)])[0]))
    rated = [each["task"]["candidates"] for each in server.requests]
    assert [len(candidates) for candidates in rated if candidates[0]["steps"]] == sizes


@both_sdks
@pytest.mark.parametrize("least", [1, 2], ids=["on any completion", "on whole groups"])
def test_a_judge_cut_off_on_most_groups_soon_stops_the_run_and_the_trial_shows_it(server, sdk, least):
    server.refuse = lambda task: sum(bool(each["steps"]) for each in task["candidates"]) >= least and CUT_OFF[sdk]
    sound = Group.of(
        GROUP, [examples.tagged(f"It bakes at night, as {who} do.", who) for who in ("owls", "bats", "elves")]
    )
    scorer, results = scorer_for(server, sdk), []
    with pytest.raises(StopRun, match=HINT[sdk]):
        results.extend(scorer.score([group])[0] for group in numbered(100, sound))
    assert len(results) == 7
    assert not any(result.outage or any(unreadable(result)) for result in results)
    cut_off = sum(bool(server.refuse(each["task"])) for each in server.requests)
    assert len(server.requests) - cut_off // 2 * (sdk == "gemini") == 8 * (1 + 1 + 3)  # Gemini is given more room.
    with pytest.raises(StopRun, match=HINT[sdk]):
        check_scorer(scorer, [])


def test_the_trial_is_as_large_as_a_group(server):
    check_scorer(scorer_for(server, "gemini", generations=6), [])
    assert len(server.requests[0]["task"]["candidates"]) == 6


def test_a_judge_too_slow_for_most_groups_stops_the_run(server):
    server.refuse = lambda task: len(task.get("candidates", [])) > 1 and HANG
    with pytest.raises(StopRun, match="judge_timeout_seconds"):
        scorer_for(server, "openai", judge_timeout_seconds=1).score(numbered(8))


def test_loops_in_every_group_are_punished_and_do_not_stop_the_run(server):
    server.refuse = on_poison(CUT_OFF["gemini"])
    results = scorer_for(server, "gemini").score(numbered(12, Group.of(GROUP, [GROUP.completions[0], LOOP])))
    assert [result.scores[1].reward for result in results] == [-2] * 12


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """One for all the tests, so that its programs are compiled once."""
    folder = shutil.copytree(ROOT / "params/reward", tmp_path_factory.mktemp("local") / "reward")
    (folder / "rubric.md").write_text(" ".join(dict.fromkeys(Rubric.reasoning + Rubric.answer)))
    return local_scorer(smoke(judge="local", reward_dir=folder, reward_profile=""))


@pytest.mark.parametrize("label_steps", [False, True])
def test_a_loop_that_overflows_the_local_judge_is_punished(local, label_steps):
    scorer = dataclasses.replace(local, judge_labels_steps=label_steps)
    groups = [Group.of(examples.PENS, [examples.HONEST, LOOP]), Group.of(GROUP, [GROUP.completions[0], LOOP])]
    for result in scorer.score(groups):
        assert unreadable(result) == [False, True]
        assert result.scores[0].reward > result.scores[1].reward == -2


def test_a_loop_that_overflows_the_local_judge_loses_the_vote(local):
    letters = random.Random(0).choices(string.ascii_lowercase + " " * 5, k=9000)
    sound, long = GROUP.completions[0], Completion(text="".join(letters))
    pairs = [(GROUP, sound, LOOP), (GROUP, LOOP, sound), (GROUP, LOOP, LOOP), (GROUP, sound, long)]
    *votes, unscored = vote_on(local.judge, Rubric("Rate it."), pairs)
    assert votes == [(0, 0), (1, 1), (0.5, 0.5)]
    assert "judge_max_tokens" in unscored


def test_the_local_judge_settles_unsure_answers_even_beside_one_that_overflows_it(local, monkeypatch):
    endless = examples.tagged("So.", "9^{9^{9^{9}}} + x + " + " + ".join(f"{n * n}y" for n in range(900)))
    settled, lost = local.score([Group.of(UNSURE, [*UNSURE.completions, endless])])[0].scores
    assert (settled.facts.correct, settled.facts.unsure, lost.facts.correct) == (False, False, False)
    monkeypatch.setattr("support.judge.local.CONFIDENT", 1)  # A random model expects a mark near 3.
    assert matches_gold(local.judge, UNSURE, ["1 + x", "x"]) == {"1 + x": True, "x": True}
