import gc

import pytest

from support.errors import UserError
from support.judge.client import make_judge
from support.judge.request import Rubric
from support.reward.examples import BAKERY, PENS
from support.reward.setup import check_eval_judge
from support.settings import Settings
from tests.helpers import SimulatedClock, smoke
from tests.judge.judges import DOWN
from tests.stand_ins import StandIn, gemini_error


def check(heldout=(BAKERY,), cache=None, **settings):
    return check_eval_judge(smoke(**settings), cache, list(heldout), SimulatedClock())


def test_no_request_goes_to_no_judge_or_to_the_one_just_tried(server):
    assert check(judge="gemini") is check(judge="gemini", eval_judge="gemini") is check([PENS]) is None
    assert "eval_judge" in check(judge="gemini", eval_judge="none")
    assert server.requests == []


def test_another_judge_gets_a_real_request_every_time(server, tmp_path):
    for _ in range(2):
        assert check(cache=tmp_path / "cache", judge="gemini", eval_judge_model="gemini-helium") is None
    assert check(eval_judge="openai", judge_url=server.url) is None
    assert ["gemini-helium" in request["path"] for request in server.requests] == [True, True, False]
    assert {len(request["task"]["candidates"]) for request in server.requests} == {2}


@pytest.mark.parametrize("fault", [gemini_error(404, "NOT_FOUND"), DOWN, "no key"], ids=["retired", "down", "no key"])
def test_a_judge_that_fails_stops_the_start_unless_it_is_only_the_services(server, monkeypatch, fault):
    server.fault = lambda: fault
    if fault == "no key":
        monkeypatch.delenv("GEMINI_API_KEY")
    for chosen in ({"eval_judge": "gemini"}, {"eval_judge": "gemini", "reward_url": server.url}):
        with pytest.raises(UserError, match=r"evaluation's judge.*settings named eval_judge"):
            check(**chosen)
    assert "unscored" in check(judge="gemini", reward_url=server.url)


def test_the_two_judges_may_be_of_different_kinds_and_keep_their_own_addresses(server, monkeypatch):
    with StandIn() as other:
        url = other.url.replace("://", "://me:hunter2@")
        prices = {"eval_judge_input_price": 1, "eval_judge_output_price": 2}
        settings = smoke(judge="gemini", judge_input_price=9, eval_judge="openai", eval_judge_url=url, **prices)
        stored = Settings.model_validate_json(settings.model_dump_json())
        assert "hunter2" not in stored.eval_judge_url
        monkeypatch.setenv("EVAL_JUDGE_URL", url)
        assert check_eval_judge(stored, None, [BAKERY], SimulatedClock()) is None
    assert (len(server.requests), len(other.requests)) == (0, 1)
    assert make_judge(stored.for_evaluation).backend.prices == (1, 2)


def test_a_missing_rule_file_does_not_stop_the_trial(server, reward_dir):
    (reward_dir / "rubric.md").unlink()
    assert check(eval_judge="gemini", reward_dir=reward_dir) is None


def test_a_local_judge_is_freed(reward_dir):
    import jax

    (reward_dir / "rubric.md").write_text(" ".join(Rubric.reasoning + Rubric.answer))
    gc.collect()
    before = sum(array.nbytes for array in jax.live_arrays())
    assert check(eval_judge="local", reward_dir=reward_dir) is None
    assert sum(array.nbytes for array in jax.live_arrays()) <= before
