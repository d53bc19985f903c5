import random
import socket
import subprocess
import sys
import time

import pytest

from support.errors import StopRun
from support.evaluation.grading import Outage, vote_on
from support.judge.questions import with_criteria
from support.judge.request import Rubric
from support.records import Group
from support.reward import examples
from support.run.clock import Clock
from tests.helpers import ROOT
from tests.judge.judges import DOWN, GROUP, POISONED, UNSURE, both_sdks, numbered, on_poison, scorer_for, unreadable
from tests.stand_ins import DRIP_BODY, DRIP_HEADERS, DROP, HANG, gemini_reply

OUTAGES = {
    "503": DOWN,
    "429": (429, {"error": {"code": 429}}),
    "dropped": DROP,
    "a proxy's page": (200, "<html>Please wait</html>", {"content-type": "text/html"}),
    "a tunnel's 404": (404, "<html>Tunnel not found</html>", {"content-type": "text/html"}),
}


@both_sdks
@pytest.mark.parametrize("name", OUTAGES)
def test_an_outage_is_flagged_fails_fast_and_ends(server, sdk, name):
    groups, scorer = numbered(40), scorer_for(server, sdk, judge_concurrency=2)
    scorer.score([GROUP])
    server.fault = lambda: OUTAGES[name]
    assert all(result.outage and result.dropped and not result.scores for result in scorer.score(groups))
    assert len(server.requests) <= 1 + 2 * (7 + 1)
    server.requests.clear()
    assert all(result.outage for result in scorer.score(groups))
    assert 1 <= len(server.requests) <= 2
    assert {request["task"]["question"] for request in server.requests} <= {"What is 1 + 1?"}
    server.fault = lambda: None
    assert scorer.score(groups[:4]) == scorer_for(server, sdk).score(groups[:4])


@both_sdks
def test_a_refused_connection_and_the_deadline_are_outages_and_cost_nothing(server, sdk):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused = scorer_for(server, sdk, judge_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert refused.score([GROUP])[0].outage
    late = scorer_for(server, sdk)
    late.judge.clock.deadline = 0
    assert late.score([GROUP])[0].outage
    assert refused.judge.cache.spent == late.judge.cache.spent == len(server.requests) == 0


@both_sdks
def test_a_404_from_the_start_is_a_wrong_address(server, sdk):
    server.fault = lambda: OUTAGES["a tunnel's 404"]
    with pytest.raises(StopRun, match="judge_model"):
        scorer_for(server, sdk).score([GROUP])


@both_sdks
@pytest.mark.parametrize("reply", [DOWN, DROP, HANG], ids=["503", "dropped", "hangs"])
def test_a_completion_that_fails_the_server_is_no_outage(server, sdk, reply):
    server.refuse, timeout = on_poison(reply), 1 if reply == HANG else 60
    poisoned, other = scorer_for(server, sdk, judge_timeout_seconds=timeout).score([POISONED, GROUP])
    assert unreadable(poisoned) == [False, False, False, True]
    assert poisoned.scores[:3] == other.scores


@both_sdks
def test_a_prompt_that_fails_the_server_is_dropped_without_an_outage(server, sdk):
    server.refuse = on_poison(DOWN)
    lost, other = scorer_for(server, sdk).score([GROUP.model_copy(update={"prompt": "Name a poison."}), GROUP])
    assert (bool(lost.dropped), lost.outage, other.dropped) == (True, False, None)


def test_a_group_larger_than_the_quota_of_tokens_is_no_outage(server):
    server.refuse = on_poison((429, {"error": {"message": "Request too large for the model on tokens per min."}}))
    assert unreadable(scorer_for(server, "openai").score([POISONED])[0]) == [False, False, False, True]


@pytest.mark.parametrize("length", range(1, 12))
def test_an_outage_that_ends_between_any_two_calls_blames_nobody(server, length):
    scorer = scorer_for(server, "gemini")
    server.script.extend([*[DOWN] * length, gemini_reply("Not a verdict.")])
    while (result := scorer.score([GROUP])[0]).outage:
        pass
    assert result == scorer_for(server, "gemini").score([GROUP])[0]


@both_sdks
def test_a_judge_that_fails_half_of_its_calls_blames_nobody(server, sdk):
    groups, rng = numbered(40), random.Random(0)
    expected, scorer = (
        scorer_for(server, sdk).score(groups),
        scorer_for(server, sdk, judge_attempts=3, judge_concurrency=1),
    )
    server.fault = lambda: DOWN if rng.random() < 0.5 else None
    found = []
    while len(found) < len(groups):
        found += [result for result in scorer.score(groups[len(found) :]) if not result.outage]
    assert found == expected


def test_an_answer_left_unsettled_by_an_outage_is_not_scored_as_wrong(server):
    scorer = scorer_for(server, "gemini")
    server.refuse = lambda task: None if "candidates" in task and task["question"] == UNSURE.question else DOWN
    assert scorer.score([UNSURE])[0].outage
    server.refuse = lambda task: gemini_reply('{"matches": {"a1": true}}') if "answers" in task else None
    assert scorer.score([UNSURE])[0].scores[0].facts.correct


def test_an_answer_that_cannot_be_read_does_not_unsettle_the_others(server):
    group = Group.of(UNSURE, [*UNSURE.completions, examples.tagged("So.", "9^{9^{9^{9}}} + x + 666")])
    blocked, matches = gemini_reply("", "SAFETY"), gemini_reply('{"matches": {"a1": true}}')
    server.refuse = lambda task: "answers" in task and (blocked if "666" in str(task) else matches)
    found = [score.facts for score in scorer_for(server, "gemini").score([group])[0].scores]
    assert [(facts.correct, facts.unsure) for facts in found] == [(True, False), (False, True)]


def test_an_outage_costs_no_prompt_its_criteria(server):
    judge = scorer_for(server, "gemini", judge_concurrency=1).judge
    server.fault = lambda: DOWN if judge.clock.now() < 200 else None
    assert all(prompt.criteria for prompt in with_criteria(numbered(20, examples.BAKERY), judge))


@both_sdks
def test_pairs_lost_to_an_outage_are_told_from_others(server, sdk):
    judge = scorer_for(server, sdk, judge_concurrency=1).judge
    pairs = [(group, *group.completions[-2:]) for group in (POISONED, *numbered(20))]
    server.fault = lambda: DOWN
    assert {type(vote) for vote in vote_on(judge, Rubric("rubric"), pairs)} == {Outage}
    assert len(server.requests) == 7 + 1
    server.fault, server.refuse = lambda: None, on_poison(DOWN)
    assert [type(vote) for vote in vote_on(judge, Rubric("rubric"), pairs[:3])] == [str, tuple, tuple]


@both_sdks
@pytest.mark.parametrize("drip", [DRIP_HEADERS, DRIP_BODY], ids=["headers", "body"])
@pytest.mark.parametrize("limit", ["timeout", "deadline"])
def test_a_dripping_reply_is_hung_up_on_and_counts_against_the_cap(server, sdk, drip, limit):
    server.fault = lambda: drip
    if limit == "timeout":
        scorer = scorer_for(server, sdk, judge_timeout_seconds=0.3, judge_attempts=2)
    else:
        scorer = scorer_for(server, sdk, Clock(), judge_timeout_seconds=1e6)
        scorer.score([])
        scorer.judge.clock.deadline = time.time() + 1.5
    assert scorer.score([GROUP])[0].outage
    assert scorer.judge.cache.spent >= len(server.requests) * scorer.judge.cost(0, 2048) > 0
    assert scorer.judge.usage.dollars == 0
    for _ in range(600):
        time.sleep(0.05 * server.dripping)
    assert server.dripping == 0


def test_calls_that_time_out_cannot_pass_the_cap(server):
    server.fault = lambda: DRIP_BODY
    scorer = scorer_for(server, "gemini", judge_timeout_seconds=0.3, spending_cap=0.007)
    with pytest.raises(StopRun, match="spending_cap"):
        scorer.score([GROUP])
    assert len(server.requests) * scorer.judge.cost(0, 2048) <= scorer.judge.cache.spent <= 0.007


def test_score_exits_while_the_judge_would_still_be_dripping(server, tmp_path):
    server.fault = lambda: DRIP_HEADERS
    (tmp_path / "groups.jsonl").write_text(GROUP.model_dump_json())
    arguments = ["score", tmp_path / "groups.jsonl", "--judge", "gemini"]
    arguments += ["--set", "judge_timeout_seconds=0.5", "--set", "judge_attempts=1"]
    script = "import support.cli; support.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=300, cwd=ROOT
    )
    assert '"outage":true' in done.stdout
    assert "Traceback" not in done.stderr
