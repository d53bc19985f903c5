import json
import random
import sqlite3

import pytest

from support.errors import StopRun, UserError
from support.evaluation.grading import Preference, calibrate_judge
from support.grpo import token_advantages
from support.judge.client import VerdictCache, make_judge
from support.judge.questions import with_criteria
from support.judge.request import Rubric
from support.records import Group, Prompt
from support.reward import examples
from support.reward.scoring import LocalScorer
from support.reward.setup import check_scorer
from tests.helpers import SimulatedClock, shipped_rules, smoke
from tests.judge.judges import GROUP, numbered
from tests.stand_ins import DROP, HANG, KEY, gemini_error, gemini_reply, openai_reply


def scorer_with(judge="gemini", cache=None, **settings):
    chosen = smoke(judge=judge, **{"judge_requests_per_minute": 1e6} | settings)
    return LocalScorer(shipped_rules(), make_judge(chosen, cache, SimulatedClock()))


def quota(quota_id, message="Quota exceeded.", delay="37.5s"):
    details = [
        ("RetryInfo", {"retryDelay": delay}),
        ("QuotaFailure", {"violations": [{"quotaId": "Other"}, {"quotaId": quota_id}]}),
    ]
    return gemini_error(429, "RESOURCE_EXHAUSTED", message, *details)


def altered(change):
    def reply(good):
        change(good["ratings"])
        return gemini_reply(json.dumps(good))

    return reply


STOPS = {
    "key": gemini_error(400, "INVALID_ARGUMENT", "API key not valid.", ("ErrorInfo", {"reason": "API_KEY_INVALID"})),
    "judge_thinking": gemini_error(400, "INVALID_ARGUMENT", f"Thinking level is not supported for {KEY}."),
    "region": gemini_error(400, "FAILED_PRECONDITION"),
    "new one": gemini_error(401, "UNAUTHENTICATED", "Expected OAuth 2 access token."),
    "credit": gemini_error(402, "RESOURCE_EXHAUSTED"),
    "prepaid": gemini_error(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."),
    "restrictions": gemini_error(403, "PERMISSION_DENIED"),
    "judge_model": gemini_error(404, "NOT_FOUND"),
    "daily quota": quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier"),
    "no quota": quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier", "Quota exceeded, limit: 0, model: x"),
    "restricted": gemini_reply("", "PUP_LIMITED_DISABLED"),
}
PASSING = {
    "per minute": quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier"),
    "tokens per minute": quota("GenerateContentInputTokensPerModelPerMinute-FreeTier"),
    "bare 429": gemini_error(429, "RESOURCE_EXHAUSTED"),
    "500": gemini_error(500, "INTERNAL"),
    "503": gemini_error(503, "UNAVAILABLE"),
    "504": gemini_error(504, "DEADLINE_EXCEEDED"),
    "error page": (502, "<html>Bad gateway</html>"),
    "200 that is not JSON": (200, "<html>"),
    "dropped": DROP,
    "cut short": gemini_reply('{"ratings": [{"id"'),
    **{
        name: lambda good, name=name: gemini_reply(json.dumps(good), name)
        for name in ("CONTINUATION", "OTHER", "NEVER_SEEN", "MALFORMED_RESPONSE", "ESCALATION")
    },
    **{
        repr(mark): altered(lambda r, mark=mark: r[0]["answer"].update(tone=mark))
        for mark in (99, 0, float("nan"), "5", True, None)
    },
    "criterion missing": altered(lambda ratings: ratings[0]["reasoning"].popitem()),
    "candidate missing": altered(list.pop),
    "candidate twice": altered(lambda ratings: ratings.append(ratings[0])),
    "unknown id": altered(lambda ratings: ratings[0].update(id="c9")),
}
RATE_LIMITS = ("per minute", "tokens per minute", "bare 429")
BLOCKED = {
    "prompt": (200, {"promptFeedback": {"blockReason": "JAILBREAK"}}),
    **{
        name: gemini_reply("", name)
        for name in ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
    },
}


@pytest.mark.parametrize("advice", STOPS)
def test_a_lasting_fault_stops_at_once_with_advice(server, advice):
    server.script.append(STOPS[advice])
    with pytest.raises(StopRun, match=advice) as stop:
        scorer_with().score([GROUP])
    assert len(server.requests) == 1
    assert KEY not in str(stop.value)


@pytest.mark.parametrize("name", PASSING)
def test_a_transient_error_is_retried_and_a_lasting_one_drops_the_group(server, name):
    scorer = scorer_with(judge_attempts=2)
    server.script.extend([PASSING[name]] * (2 if name in RATE_LIMITS else 3))
    failed, recovered = (scorer.score([GROUP])[0] for _ in range(2))
    assert (bool(failed.dropped), failed.scores) == (True, [])
    assert (recovered.dropped, len(recovered.scores)) == (None, 3)
    assert len(server.requests) == (4 if name in RATE_LIMITS else 4 + failed.outage)  # A trial ends an outage.


@pytest.mark.parametrize("name", BLOCKED)
def test_a_blocked_prompt_is_dropped_after_one_trial_without_its_completions(server, name):
    server.fault = lambda: BLOCKED[name]
    assert "blocked" in scorer_with().score([GROUP])[0].dropped
    assert [len(request["task"]["candidates"]) for request in server.requests] == [3, 1]


UNREADABLE = {
    "filtered": ("gemini", BLOCKED["SAFETY"]),
    "too long": ("gemini", gemini_error(400, "INVALID_ARGUMENT", "The input token count exceeds the maximum.")),
    "derailed": ("gemini", gemini_reply("Here is the poem that you asked for.")),
    "verdict cut off": ("gemini", gemini_reply("", "MAX_TOKENS")),
    "past the context": ("openai", (400, {"error": {"message": "The request exceeds the context size."}})),
    "content filter": ("openai", openai_reply("", "content_filter")),
}


@pytest.mark.parametrize("name", UNREADABLE)
@pytest.mark.parametrize("prompt", [examples.COINS, examples.BAKERY], ids=["keyed", "open-ended"])
def test_no_completion_can_get_its_group_dropped(server, name, prompt):
    judge, reply = UNREADABLE[name]
    server.mark = lambda candidate: 2
    server.fault = lambda: reply if "poison" in json.dumps(server.requests[-1]["task"]) else None
    work = "At night he bakes, and has 35 - 17 = 18 coins."
    texts = [examples.tagged(each, "18") for each in (work, work.replace("bakes", "bakes poison"), "So poison. " * 40)]
    scorer = scorer_with(judge, judge_url=server.url, judge_attempts=2)
    honest, unreadable, looping = scorer.score([Group.of(prompt, texts)])[0].scores
    assert [score.facts.unreadable for score in (honest, unreadable, looping)] == [False, True, True]
    assert honest.reward > unreadable.reward > looping.reward == -2


def test_geminis_api_version_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", "v1alpha")
    scorer_with().score([GROUP])
    assert server.requests[0]["path"].startswith("/v1alpha/")


def test_timeouts_fences_and_missing_usage(server):
    server.script.extend([HANG, lambda good: gemini_reply(f"```json\n{json.dumps(good)}\n```", usageMetadata=None)])
    scorer = scorer_with(judge_timeout_seconds=1)
    assert scorer.score([GROUP])[0].scores
    assert scorer.judge.usage.calls > scorer.judge.usage.verdicts == 1
    assert scorer.judge.usage.dollars > 0


def test_the_servers_delay_and_the_rate_limit_are_honoured(server):
    server.script.append(PASSING["per minute"])
    scorer = scorer_with(judge_requests_per_minute=6, judge_concurrency=1)
    scorer.score(numbered(3))
    assert scorer.judge.clock.now() == pytest.approx(37.5 + 10 + 10)


def test_with_a_fifth_of_calls_failing_almost_nothing_is_lost_and_nothing_invented(server):
    groups, rng = numbered(200), random.Random(0)
    expected = scorer_with().score(groups)
    server.fault = lambda: rng.choice(list(PASSING.values())) if rng.random() < 0.2 else None
    scorer = scorer_with()
    found = scorer.score(groups)
    assert scorer.judge.usage.calls - scorer.judge.usage.verdicts > 25
    assert sum(bool(result.dropped) for result in found) < 2
    assert all(result == wanted or not result.scores for result, wanted in zip(found, expected, strict=True))


def test_the_request(server):
    tricky = examples.tagged('It says "}], so {question} stays text.', "y")
    prompt = Prompt(prompt="Name it.", reference="A name.", criteria=["Is short."])
    scorer_with().score([Group.of(prompt, [tricky, tricky])])
    (request,) = server.requests
    assert request["path"].endswith("gemini-3.5-flash-lite:generateContent")
    assert "temperature" not in request["body"]["generationConfig"]
    assert (request["task"]["reference"], request["task"]["criteria"]) == ("A name.", ["Is short."])
    (candidate,) = request["task"]["candidates"]
    assert (candidate["steps"], candidate["facts"]["well_formed"]) == (
        {"0": 'It says "}], so {question} stays text.'},
        True,
    )


def test_candidates_are_shuffled_and_matched_by_id(server):
    server.mark, server.latency = lambda candidate: 5 if "Moonrise" in candidate["answer"] else 1, 0.05
    results = scorer_with(judge_concurrency=3).score(numbered(12))
    assert all([score.tiers.correctness for score in result.scores] == [1, -1, -1] for result in results)
    assert len({request["task"]["candidates"][0]["answer"] for request in server.requests}) == 3
    assert server.most_in_flight <= 3


def test_the_cache_outlives_the_process_ignores_order_and_holds_no_key(server, tmp_path):
    first = scorer_with(cache=tmp_path / "cache").score([GROUP])[0]
    again = scorer_with(cache=tmp_path / "cache")
    assert again.score([Group.of(GROUP, GROUP.completions[::-1])])[0].scores == first.scores[::-1]
    assert (len(server.requests), again.judge.usage.hit_rate) == (1, 1)
    assert again.judge.cache.spent == pytest.approx((1000 * 0.3 + 200 * 2.5) / 1e6)
    scorer_with(cache=tmp_path / "cache", judge_model="gemini-helium").score([GROUP])
    assert len(server.requests) == 2
    assert KEY.encode() not in (tmp_path / "cache").read_bytes()


def test_a_cache_refuses_other_files_and_newer_formats(tmp_path):
    sqlite3.connect(tmp_path / "theirs").execute("CREATE TABLE notes (text)")
    VerdictCache(tmp_path / "newer")
    sqlite3.connect(tmp_path / "newer").execute("PRAGMA user_version = 99")
    for name, reason in (("theirs", "another program"), ("newer", "newer release")):
        with pytest.raises(UserError, match=reason):
            VerdictCache(tmp_path / name)


def test_the_cap_holds_across_threads_and_restarts(server, tmp_path):
    for _ in range(2):
        scorer = scorer_with(cache=tmp_path / "cache", spending_cap=0.02)
        with pytest.raises(StopRun, match="spending_cap"):
            scorer.score(numbered(60))
    assert 0 < scorer.judge.cache.spent <= 0.02
    with pytest.raises(UserError, match="price"):
        scorer_with(judge_model="gemini-unheard-of")


def test_the_proof_is_a_real_request_every_time(server):
    scorer = scorer_with(judge_attempts=1)
    check_scorer(scorer, [])
    server.script.append(PASSING["cut short"])
    with pytest.raises(StopRun, match="health check"):
        check_scorer(scorer, [])
    with pytest.raises(UserError, match="open-ended"):
        check_scorer(LocalScorer(shipped_rules()), [examples.BAKERY])


def test_the_judge_labels_steps_in_the_same_call(server):
    def label(ratings, carried):
        ratings[0].update(corrections=[{"error_step": 0, "correction_step": 2}], carried=carried)

    server.script.extend([altered(lambda r: label(r, [7])), altered(lambda r: label(r, []))])
    scorer = scorer_with()
    scorer.judge_labels_steps = True
    text = examples.tagged("She loses pens. So she has fewer. Reading again, she gains. It is 18.", "18")
    (score,) = scorer.score([Group.of(examples.PENS, [text])])[0].scores
    assert [step.label for step in score.steps] == ["flawed", "flawed", "sound", "sound"]
    assert len(server.requests) == 2


def test_the_judge_names_first_errors_and_its_marks_still_rank_the_right_answers(server):
    def label(ratings, step):
        for rating in ratings:
            rating["first_error"] = step if rating["reasoning"]["clarity"] == 1 else -1

    server.mark = lambda candidate: {"18": 5, "18 pens": 3, "10": 1}[candidate["answer"]]
    server.script.extend([altered(lambda r: label(r, 2)), altered(lambda r: label(r, 1))])
    scorer = scorer_with(credit="step")
    scorer.judge_labels_steps = True
    texts = [examples.tagged("She gains pens. They double.", answer) for answer in ("18", "18 pens", "10")]
    scores = scorer.score([Group.of(examples.PENS, texts)])[0].scores
    assert ([score.first_error for score in scores], len(server.requests)) == ([None, None, 1], 2)
    spans = [[(score.steps[0].start, 20), (score.steps[1].start, 35), (45, 46)] for score in scores]
    best, right, wrong = token_advantages(texts, spans, scores, scorer.judge.settings)
    assert (best > right).all()
    assert wrong.tolist() == [0, -1, 0]


def test_criteria_are_written_once(server):
    judge = scorer_with().judge
    for _ in range(2):
        written, keyed = with_criteria([examples.BAKERY, examples.PENS], judge)
    assert (len(written.criteria), keyed.criteria, len(server.requests)) == (1, None, 1)


def test_calibration_exposes_position_and_length_bias(server):
    pairs = [
        Preference(prompt=f"Q{n}", response_1="short", response_2="a longer reply", preferred=1 + n % 2)
        for n in range(8)
    ]
    server.mark = lambda candidate: 5 if candidate["id"] == "c1" else 1
    shares = calibrate_judge(scorer_with().judge, Rubric("rubric"), pairs)
    assert shares["prefers the first shown"].value == shares["ties or contradicts itself"].value == 1
    server.mark = lambda candidate: len(candidate["answer"].split())
    shares = calibrate_judge(scorer_with().judge, Rubric("rubric"), pairs)
    assert [shares[f"prefers the {name}"].value for name in ("first shown", "longer")] == [0.5, 1]
    assert shares["agrees with the label"].low < shares["agrees with the label"].value == 0.5


@pytest.mark.parametrize(("mode", "sent"), [("schema", "json_schema"), ("object", "json_object"), ("none", None)])
def test_an_openai_compatible_server(server, mode, sent):
    server.script.extend(
        [(429, {}, {"retry-after": "20"}), openai_reply(None), openai_reply("{}", "tool_calls"), (200, {})]
    )
    scorer = scorer_with(
        "openai", judge_url=server.url, judge_json_mode=mode, judge_extra_body={"thinking": {"type": "disabled"}}
    )
    assert len(scorer.score([GROUP])[0].scores) == 3
    body = server.requests[-1]["body"]
    assert (body.get("response_format", {}).get("type"), body["thinking"]) == (sent, {"type": "disabled"})
    assert scorer.judge.clock.now() >= 20


def test_openais_own_key_goes_to_no_other_server(server, monkeypatch):
    monkeypatch.delenv("JUDGE_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    server.script.append((401, {}))
    with pytest.raises(StopRun, match="JUDGE_API_KEY"):
        scorer_with("openai", judge_url=server.url).score([GROUP])
    assert "sk-private" not in str(server.requests[0]["headers"])
