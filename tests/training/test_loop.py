import shutil
import signal
import threading

import pytest

from support.errors import Interrupted, UserError
from support.model.loading import fresh_adapters
from support.records import Result
from support.reward.incentives import paying_degradations
from support.reward.rules import read_sources, version_of
from support.run import checkpoints
from support.run.folder import RunFolder, exclusively
from support.training import preflight
from support.training.batches import prompts_at
from tests.helpers import ROOT, Crash, crash_at, same, smoke, trainer_for
from tests.stand_ins import gemini_error

pytestmark = pytest.mark.usefixtures("fake_model")


@pytest.mark.parametrize("place", ["advantage_fn", "learner.update", "run.record", "scorer.health"])
def test_an_interrupt_anywhere_saves_the_last_whole_step(policy, tmp_path, place):
    unbroken, trainer = (trainer_for(policy, tmp_path / name, overlap_scoring="on", steps=5) for name in "ab")
    owner, _, name = place.rpartition(".")
    owner = getattr(trainer, owner) if owner else trainer
    real = getattr(owner, name)

    def interrupting(*arguments):
        real(*arguments)
        raise KeyboardInterrupt

    with pytest.raises(Interrupted, match="Saved step 3 of 5"):
        trainer.train(lambda metrics: metrics["step"] == 3 and setattr(owner, name, interrupting))
    assert (trainer.run.saved_steps, len(trainer.run.metrics())) == ([2, 3], 3)
    assert "(it was interrupted): the last checkpoint is step 3 of 5" in trainer.run.unfinished()
    resumed = trainer_for(policy, tmp_path / "b", overlap_scoring="on", steps=5)
    resumed.train(), unbroken.train()
    assert same(resumed.state, unbroken.state)
    assert (list(resumed.run.rollouts()), resumed.run.unfinished()) == (list(unbroken.run.rollouts()), None)


def test_sigterm_saves_the_last_whole_step_as_ctrl_c_does(policy, tmp_path):
    trainer, usual = trainer_for(policy, tmp_path), signal.getsignal(signal.SIGTERM)
    with pytest.raises(Interrupted, match="Saved step 3 of 4"):
        trainer.train(lambda metrics: metrics["step"] == 3 and signal.raise_signal(signal.SIGTERM))
    assert (trainer.run.saved_steps, signal.getsignal(signal.SIGTERM)) == ([2, 3], usual)


def test_the_base_model_is_never_passed_off_as_trained(policy, tmp_path):
    trainer = trainer_for(policy, tmp_path)
    with pytest.raises(Crash):
        trainer.train(crash_at(1))
    with pytest.raises(UserError, match=r"no trained model yet.*step 0 of 4"):
        checkpoints.load_chosen(trainer.run, policy.network, "best")


def test_rules_are_broken_then_mended_in_one_process(policy, tmp_path, reward_dir):
    file, trainer = (reward_dir / "reward.py", trainer_for(policy, tmp_path / "run", steps=6, reward_dir=reward_dir))
    source, first = file.read_text(), version_of(read_sources(reward_dir))
    edits = {
        2: source + "\nPENALTIES.append(",
        4: source + "\nPENALTIES.append(lambda p, text, f: 0.5 * (len(text) % 2))",
    }
    trainer.train(lambda metrics: metrics["step"] in edits and file.write_text(edits[metrics["step"]]))
    second, rows = version_of(read_sources(reward_dir)), trainer.run.metrics()
    assert [row["reward_version"] for row in rows] == [first] * 4 + [second] * 2
    assert [group.version for group in trainer.run.rollouts()] == [first] * 8 + [second] * 4
    assert ["SyntaxError" in (row["reward_error"] or "") for row in rows] == [False, False, True, True, False, False]
    assert all(
        version_of(read_sources(trainer.run.reward_versions / version)) == version for version in (first, second)
    )
    assert int(trainer.state.optimizer[1].count) == 6


def test_the_next_batch_is_sampled_while_this_one_is_scored_and_no_further(policy, tmp_path):
    trainer, lags, second_sampled = trainer_for(policy, tmp_path, overlap_scoring="on"), [], threading.Event()
    score, sample = trainer.scorer.score, trainer._sample

    def slow_score(groups):
        if len(groups) == 2:
            second_sampled.wait()
        return score(groups)

    trainer.scorer.score = slow_score
    trainer._sample = lambda step: (sample(step), step == 1 and second_sampled.set())[0]
    timer = threading.Timer(120, lambda: (lags.append("never overlapped"), second_sampled.set()))
    timer.start()
    trainer.train(lambda _: lags.append(len(trainer.session.progress.pending)))
    timer.cancel()
    assert lags == [1, 1, 1, 0]


def test_a_slow_verdict_does_not_hold_up_the_next_batchs(policy, tmp_path, server):
    trainer, all_asked, calls = trainer_for(policy, tmp_path, judge="gemini", steps=2), threading.Barrier(4), []
    send = trainer.scorer.judge.backend.send

    def send_together(request):
        calls.append(request)
        if len(calls) > 1:  # The first is the trial request.
            all_asked.wait(120)
        return send(request)

    trainer.scorer.judge.backend.send = send_together
    assert trainer.train().steps == 2
    assert len(server.requests) == 5


def test_a_lasting_judge_fault_ends_with_a_checkpoint_and_the_run_goes_on(policy, tmp_path, server):
    trainer = trainer_for(policy, tmp_path, judge="gemini", steps=6, checkpoint_every=99, overlap_scoring="off")
    ending = trainer.train(
        lambda metrics: metrics["step"] == 3 and server.script.append(gemini_error(404, "NOT_FOUND"))
    )
    assert (ending.reason, trainer.run.saved_steps[-1], "judge_model" in ending.message) == ("fault", 3, True)
    assert trainer_for(policy, tmp_path, judge="gemini", steps=6).train().reason == "finished"
    assert [group.step for group in trainer.run.rollouts()] == sorted(list(range(1, 7)) * 2)


def test_dropped_groups_are_counted_move_nothing_and_stop_the_run(policy, tmp_path):
    trainer = trainer_for(policy, tmp_path, steps=6)
    score, dropped = trainer.scorer.score, [Result(version="v", dropped="no verdict")] * 2
    trainer.scorer.score = lambda groups: dropped if len(groups) == 2 else score(groups)
    ending = trainer.train()
    assert (ending.reason, ending.steps, trainer.session.progress.updates) == ("fault", 4, 0)
    assert "8 of the last 8 groups could not be scored (no verdict)" in ending.message
    assert [row["dropped"] for row in trainer.run.metrics()] == [2] * 4
    assert same(trainer.state.adapters, fresh_adapters(policy.network, 0))


def test_a_run_goes_on_from_a_read_only_copy_or_a_backup(policy, tmp_path):
    with pytest.raises(Crash):
        trainer_for(policy, tmp_path / "input/notebook/run", backup_dir=tmp_path / "drive").train(crash_at(3))
    files = {path: path.read_bytes() for path in (tmp_path / "input").rglob("*") if path.is_file()}
    for path in files:
        path.chmod(0o444)
    later = trainer_for(policy, tmp_path / "later", continue_from=tmp_path / "input")
    restored = trainer_for(policy, tmp_path / "new machine", backup_dir=tmp_path / "drive")
    assert later.run.saved_steps == restored.run.saved_steps == [0, 2]
    later.train(), restored.train()
    assert same(later.state, restored.state)
    assert RunFolder.read(tmp_path / "drive").saved_steps == [2, 4]
    assert (later.run.path / "rollouts.jsonl").stat().st_mode & 0o200
    assert files == {path: path.read_bytes() for path in (tmp_path / "input").rglob("*") if path.is_file()}
    assert sum(path.is_file() for path in (later.run.checkpoints / "4").rglob("*")) < 30


def test_what_would_corrupt_a_run_is_refused(policy, tmp_path):
    trainer = trainer_for(policy, tmp_path / "run", steps=1)
    with exclusively(tmp_path / "run", "training"), pytest.raises(UserError, match="Another run"):
        trainer.train()
    trainer.train()
    with pytest.raises(UserError, match="lora_rank was 4 and is now 8"):
        RunFolder.open(smoke(run_dir=tmp_path / "run", steps=1, lora_rank=8))
    with pytest.raises(UserError, match="The model is not"):
        trainer.run.pin("model", "other weights")
    (tmp_path / "mine/checkpoints").mkdir(parents=True)
    with pytest.raises(UserError, match="no run wrote"):
        RunFolder.open(smoke(run_dir=tmp_path / "mine"))
    with pytest.raises(UserError, match="05_grpo_training"):
        checkpoints.load_adapters(RunFolder.open(smoke(run_dir=tmp_path / "empty")), policy.network)
    trainer.run.note(format_version=99)
    with pytest.raises(UserError, match="newer release"):
        RunFolder.read(tmp_path / "run")


def test_a_full_disk_is_found_before_training(policy, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1, 1, 0))
    with pytest.raises(UserError, match="no room"):
        trainer_for(policy, tmp_path).train()


def test_each_epoch_sees_every_prompt_once_in_a_new_order():
    seen = [prompt for step in range(5) for prompt in prompts_at(list(range(10)), step, 4, seed=0)]
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]


@pytest.mark.parametrize(("rules", "pays"), [("params/reward", False), ("tests/released/07468ae", True)])
def test_a_run_starts_by_naming_what_its_reward_pays_for(policy, tmp_path, monkeypatch, rules, pays):
    monkeypatch.setattr(preflight, "paying_degradations", paying_degradations)
    trainer, warnings = trainer_for(policy, tmp_path, steps=1, reward_dir=ROOT / rules, reward_profile=""), []
    assert trainer.train(warn=warnings.append).reason == "finished"
    named = trainer.run.manifest["paying_degradations"]
    assert bool(named) == pays
    hiding = [line for line in warnings if "hide its work" in line]
    assert all(name.capitalize() in line for name, line in zip(named, hiding, strict=True))


@pytest.mark.parametrize("same", [True, False])
def test_a_judge_that_marks_every_completion_alike_is_named_once(policy, tmp_path, server, same):
    server.mark = (lambda candidate: 4) if same else None
    trainer, warnings = trainer_for(policy, tmp_path, judge="gemini", steps=4), []
    trainer.train(warn=warnings.append)
    assert sum("the same scores" in line for line in warnings) == same
    assert all(row["judge_ties"] == 1 for row in trainer.run.metrics()) == same
