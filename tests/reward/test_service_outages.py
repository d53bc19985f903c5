import pytest

from support.errors import StopRun
from support.reward import examples, remote
from support.reward.remote import RemoteScorer
from support.reward.scoring import LocalScorer
from tests.helpers import SimulatedClock, serving, shipped_rules
from tests.judge.judges import DOWN, GROUP, on_poison, scorer_for
from tests.stand_ins import DRIP_BODY, DRIP_HEADERS, DROP, HANG, Tunnel

KEYED = examples.VERIFIABLE
OUTAGES = {
    "502": (502, "<html>Bad gateway</html>"),
    "429": (429, "Slow down"),
    "dropped": DROP,
    "a proxy's page": (200, "<html>Please wait</html>"),
    "a tunnel's 404": (404, "Tunnel not found"),
    "dripping headers": DRIP_HEADERS,
    "dripping body": DRIP_BODY,
}


@pytest.fixture
def tunnel():
    scorer = LocalScorer(shipped_rules())
    scorer.score([KEYED])
    with serving(scorer) as url, Tunnel(url) as tunnel:
        yield tunnel


@pytest.mark.parametrize("name", OUTAGES)
def test_an_outage_of_the_service_is_flagged_and_ends(tunnel, monkeypatch, name):
    scorer = RemoteScorer(tunnel.url, clock=SimulatedClock())
    health, expected = scorer.health(), scorer.score([KEYED])
    tunnel.fault = lambda: OUTAGES[name]
    with monkeypatch.context() as patch:
        for limit in ("TIMEOUT_SECONDS", "SMALL_REQUEST_SECONDS", "HEALTH_SECONDS"):
            patch.setattr(remote, limit, 0.2)
        assert scorer.health() == health
        assert [result.outage for result in scorer.score([KEYED] * 2)] == [True] * 2
        tunnel.requests.clear()
        assert (scorer.health(), scorer.score([KEYED])[0].outage, len(tunnel.requests)) == (health, True, 1)
    tunnel.fault = lambda: None
    assert scorer.score([KEYED]) == expected


def test_the_deadline_ends_a_dripping_reply(tunnel):
    clock, tunnel.fault = SimulatedClock(), lambda: DRIP_BODY
    clock.deadline = 1
    assert RemoteScorer(tunnel.url, clock=clock).score([KEYED])[0].outage


def test_a_404_from_the_start_is_a_wrong_address(tunnel):
    scorer = RemoteScorer(f"{tunnel.url}/elsewhere", clock=SimulatedClock())
    (result,) = scorer.score([KEYED])
    assert ("404" in result.dropped, result.outage) == (True, False)
    with pytest.raises(StopRun, match="reward_url"):
        scorer.health()


@pytest.mark.parametrize("reply", [(500, "Internal Server Error"), HANG], ids=["500", "hangs"])
def test_a_group_that_fails_the_service_is_dropped_alone(tunnel, monkeypatch, reply):
    monkeypatch.setattr(remote, "TIMEOUT_SECONDS", 1)
    tunnel.refuse = on_poison(reply)
    groups = [KEYED.model_copy(update={"prompt": "How much poison?"}), KEYED]
    lost, other = RemoteScorer(tunnel.url, clock=SimulatedClock()).score(groups)
    assert (bool(lost.dropped), lost.outage, len(other.scores)) == (True, False, 5)


def test_the_service_passes_on_its_judges_outage_and_its_own_stop_is_one(server):
    with serving(scorer_for(server, "gemini")) as url:
        scorer, server.fault = RemoteScorer(url, clock=SimulatedClock()), lambda: DOWN
        (result,) = scorer.score([GROUP])
        assert (result.outage, result.dropped) == (True, "Gemini answered 503")
        server.fault = lambda: None
        assert scorer.score([GROUP])[0].scores
    assert scorer.score([GROUP])[0].outage
