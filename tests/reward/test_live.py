import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from support.errors import StopRun, UserError
from support.records import LoggedGroup
from support.reward import examples, service, versions
from support.reward.incentives import paying_degradations
from support.reward.remote import MAX_BODY_BYTES, RemoteScorer
from support.reward.rules import read_sources, version_of
from support.reward.scoring import LocalScorer, replay
from support.reward.setup import local_scorer
from support.reward.versions import LiveRules
from support.run.storage import write_whole
from tests.helpers import ROOT, SimulatedClock, command, serving, shipped_rules, smoke

BODY = {"groups": [examples.VERIFIABLE.model_dump()] * 2}


def with_penalty(source, amount):
    return f"{source}\nPENALTIES.append(lambda prompt, text, facts: {amount})\n"


@pytest.mark.parametrize(
    ("name", "edit", "reason"),
    [
        ("reward.py", lambda text: text + "\ndef (", "SyntaxError"),
        ("reward.py", lambda text: text[: text.index("    weights = config")], "TypeError"),
        ("reward.py", lambda text: with_penalty(text, "1 / 0"), "ZeroDivisionError"),
        ("reward.py", lambda text: with_penalty(text, "float('nan')"), "not a valid score"),
        ("reward.py", lambda text: with_penalty(text, -5), "not a valid score"),
        ("reward.py", lambda text: text + "\nimport os; os._exit(0)", "ended the process"),
        ("reward.py", lambda text: text + "\nold = score\ndef score(*a): return 0, old(*a)[1]", "same reward"),
        ("config.yaml", lambda text: text + "\n: [", "config.yaml"),
        ("config.yaml", lambda text: text[:-10], "config.yaml"),
        ("config.yaml", lambda text: text[: text.index("\nweights:")], "KeyError"),
        ("rubric.md", lambda text: text[: len(text) // 2], "rubric.md"),
    ],
)
def test_a_bad_edit_leaves_the_last_good_version_under_its_own_hash(reward_dir, name, edit, reason):
    scorer = LocalScorer(LiveRules(reward_dir))
    before = scorer.score([examples.VERIFIABLE])
    (reward_dir / name).write_text(edit((reward_dir / name).read_text()))
    assert scorer.score([examples.VERIFIABLE]) == before
    assert reason in scorer.health().error


def test_an_edit_that_hangs_is_refused(reward_dir, monkeypatch):
    rules = LiveRules(reward_dir)
    monkeypatch.setattr(versions, "TIME_LIMIT_SECONDS", 1)
    (reward_dir / "reward.py").write_text("while True: pass")
    assert "took more than" in rules.current()[1]


def test_a_probe_that_passed_is_not_run_again_but_one_that_failed_or_has_other_prompts_is(reward_dir, monkeypatch):
    probes, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *args, **options: probes.append(1) or run(*args, **options))
    needed = reward_dir / "needed.txt"
    with (reward_dir / "reward.py").open("a") as rules:
        rules.write(f"open({str(needed)!r}).close()\n")
    with pytest.raises(UserError, match="FileNotFoundError"):
        LiveRules(reward_dir)
    needed.touch()
    for _ in range(2):
        LiveRules(reward_dir)
    assert len(probes) == 2
    LiveRules(reward_dir, prompts=[examples.COINS])
    assert len(probes) == 3


def test_the_last_good_version_survives_a_restart(reward_dir, tmp_path):
    version = LiveRules(reward_dir, tmp_path / "kept").current()[0].version
    (reward_dir / "rubric.md").unlink()
    rules, error = LiveRules(reward_dir, tmp_path / "kept").current()
    assert (rules.version, "rubric.md" in error) == (version, True)
    with pytest.raises(UserError, match=r"rubric\.md"):
        LiveRules(reward_dir)


def test_files_saved_on_windows_are_the_same_version(reward_dir):
    for path in reward_dir.glob("*.*"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert LiveRules(reward_dir).current()[0].version == shipped_rules().current()[0].version


def test_32_clients_during_edits_never_fail_or_mix_versions(reward_dir):
    scorer, source = LocalScorer(LiveRules(reward_dir)), (reward_dir / "reward.py").read_text()
    honest = scorer.score([examples.VERIFIABLE])[0].scores[0].reward
    expected, done = {scorer.health().version: honest}, threading.Event()

    def client(url):
        replies = []
        with httpx2.Client(timeout=120) as session:
            while not done.wait(0.1) and len(replies) < 300:
                replies.append(session.post(f"{url}/reward", json=BODY))
        return replies

    with serving(scorer) as url, ThreadPoolExecutor(32) as pool:
        clients = [pool.submit(client, url) for _ in range(32)]
        for amount in (0.1, 0.2, 0.3):
            (reward_dir / "reward.py").write_text(source[:900])
            time.sleep(0.2)
            (reward_dir / "reward.py").write_text(with_penalty(source, amount))
            expected[version_of(read_sources(reward_dir))] = honest - amount
            httpx2.get(f"{url}/health", timeout=120)
            time.sleep(0.5)
        done.set()
        replies = [reply for each in clients for reply in each.result()]
    assert {reply.status_code for reply in replies} == {200}
    results = [reply.json()["results"] for reply in replies]
    assert len({first["version"] for first, _ in results}) > 2
    for first, second in results:
        assert first == second
        assert first["scores"][0]["reward"] == pytest.approx(expected[first["version"]])


def test_the_service_refuses_what_it_should():
    with serving(LocalScorer(shipped_rules())) as url:
        assert httpx2.get(f"{url}/health").json()["error"] is None
        assert httpx2.post(f"{url}/reward", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413
        assert httpx2.post(f"{url}/reward", json={"groups": BODY["groups"] * 200}).status_code == 422
        assert "completions" in httpx2.post(f"{url}/reward", json={"groups": [{"prompt": "?"}]}).json()["detail"]
        for choices, status in (({"label": None, "text": None}, 200), ({"label": ["A"], "text": None}, 422)):
            groups = [BODY["groups"][0] | {"choices": choices}]
            assert httpx2.post(f"{url}/reward", json={"groups": groups}).status_code == status
        assert httpx2.post(f"{url}/reward", content=b"{").status_code == 422
        assert httpx2.post(f"{url}/reward", json=BODY, headers={"origin": "null"}).status_code == 403
    with pytest.raises(UserError, match="REWARD_TOKEN"):
        service.token_for("0.0.0.0")


def test_a_url_gives_the_same_results_and_the_run_keeps_its_rules(tmp_path, monkeypatch):
    local = LocalScorer(shipped_rules(), profile="short")
    with serving(LocalScorer(shipped_rules()), token="s" * 20) as url:
        with pytest.raises(StopRun, match="REWARD_TOKEN"):
            RemoteScorer(url).health()
        monkeypatch.setenv("REWARD_TOKEN", "s" * 20)
        remote = RemoteScorer(url, "short", archive=tmp_path, clock=SimulatedClock())
        assert remote.score([examples.VERIFIABLE]) == local.score([examples.VERIFIABLE])
    assert read_sources(tmp_path / local.health().version) == local.rules.current()[0].sources
    assert "service failed" in remote.score([examples.VERIFIABLE])[0].dropped
    with pytest.raises(UserError, match="https"):
        RemoteScorer("http://reward.example")


def test_the_incentives_of_a_service_are_checked_without_its_judge(server):
    for folder, is_faulty in ((ROOT / "params/reward", False), (ROOT / "tests/released/07468ae", True)):
        with serving(local_scorer(smoke(judge="gemini", reward_dir=folder, reward_profile=""))) as url:
            assert bool(paying_degradations(RemoteScorer(url), [examples.COINS])) == is_faulty
    assert server.requests == []


def test_replay_under_new_weights_makes_no_judge_calls(server, reward_dir):
    scorer = local_scorer(smoke(judge="gemini", reward_dir=reward_dir, reward_profile=""))
    logged = [
        LoggedGroup(**dict(g), **dict(scorer.score([g])[0]), step=1) for g in (examples.THOUGHTS, examples.OPEN_ENDED)
    ]
    assert not any(group.reordered for group in replay(logged, scorer))
    config = reward_dir / "config.yaml"
    config.write_text(config.read_text().replace("judge_share: 0.7", "judge_share: 0"))
    assert [group.reordered for group in replay(logged, scorer)] == [True, False]
    assert len(server.requests) == 2


def test_score_prints_one_result_a_group_and_never_imports_jax(tmp_path, server):
    file = tmp_path / "groups.jsonl"
    write_whole(file, f"\ufeff{examples.VERIFIABLE.model_dump_json()}\r\n\r\n{examples.OPEN_ENDED.model_dump_json()}")
    watch = "import atexit, sys; atexit.register(lambda: print('jax' in sys.modules, file=sys.stderr));"
    script = f"{watch} import support.reward.service, support.cli; support.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "score", file, "--judge", "gemini"], capture_output=True, text=True
    )
    assert [len(json.loads(line)["scores"]) for line in done.stdout.splitlines()] == [5, 3]
    assert done.stderr == "False\n"
    file.write_text('{"prompt": "?", "completions": ["a"]}\n{"prompt": "?"}')
    refused = command("score", file)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "line 2: completions" in refused.stderr
