"""Faults that a nine-hour run will meet."""

import errno
import math
import shutil

import httpx2
import pytest

from support.errors import UserError
from support.reward.setup import local_scorer
from support.run import checkpoints, clock
from support.run.folder import RunFolder
from tests.helpers import SimulatedClock, files_in, same, serving, smoke, trainer_for
from tests.stand_ins import gemini_error

pytestmark = pytest.mark.usefixtures("fake_model")

NINE_HOURS = {"time_limit_hours": 9, "steps": 6, "eval_every": 3}


def outage_after(trainer, step, seconds):
    """An `on_step`, and a function that says whether the outage that it starts is on."""
    until = [-math.inf]

    def on_step(metrics):
        if metrics["step"] == step:
            until[0] = trainer.clock.now() + seconds

    return on_step, lambda: trainer.clock.now() < until[0]


def assert_nothing_was_spent(trainer, unbroken, said):
    assert same(trainer.state, unbroken.state)
    assert list(trainer.run.rollouts()) == list(unbroken.run.rollouts())
    assert [(look.step, look.n) for look in trainer.run.validations()] == [(3, 2), (6, 2)]
    assert {row["total_steps"] for row in trainer.run.metrics()} == {6}
    assert 3 <= sum("Waiting out an outage" in line for line in said) <= 4
    assert sum("The outage is over" in line for line in said) == 1


@pytest.mark.parametrize(("step", "overlap"), [(1, "on"), (2, "off"), (3, "off")], ids=["overlap", "step", "look"])
def test_a_judges_outage_of_30_minutes_is_waited_out(policy, tmp_path, server, step, overlap):
    options = NINE_HOURS | {"judge": "gemini", "overlap_scoring": overlap}
    unbroken, trainer = (trainer_for(policy, tmp_path / name, SimulatedClock(), **options) for name in "ab")
    unbroken.train()
    (on_step, is_down), said = outage_after(trainer, step, 1800), []
    server.fault = lambda: gemini_error(503, "UNAVAILABLE") if is_down() else None
    assert trainer.train(on_step, said.append).message == "Finished 6 steps."
    assert_nothing_was_spent(trainer, unbroken, said)
    assert 1800 <= trainer.clock.now() < 2200


def test_a_stopped_reward_service_is_waited_for(policy, tmp_path):
    with serving(local_scorer(smoke())) as url:
        options = NINE_HOURS | {"reward_url": url}
        unbroken, trainer = (trainer_for(policy, tmp_path / name, SimulatedClock(), **options) for name in "ab")
        unbroken.train()
        (on_step, is_down), said = outage_after(trainer, 1, 1800), []

        def refuse(_):
            if is_down():
                raise httpx2.ConnectError("refused")

        trainer.scorer._client.event_hooks["request"].append(refuse)
        assert trainer.train(on_step, said.append).message == "Finished 6 steps."
    assert_nothing_was_spent(trainer, unbroken, said)


@pytest.mark.parametrize(("hours", "reason"), [(1, "time"), (0, "fault")])
def test_an_outage_without_end_stops_the_run_with_its_steps_saved(policy, tmp_path, server, monkeypatch, hours, reason):
    monkeypatch.setattr(clock, "LONGEST_HOURS", 0.6)
    trainer = trainer_for(
        policy, tmp_path, SimulatedClock(), judge="gemini", time_limit_hours=hours, overlap_scoring="off"
    )
    (on_step, is_down), said = outage_after(trainer, 1, math.inf), []
    server.fault = lambda: gemini_error(503, "UNAVAILABLE") if is_down() else None
    ending = trainer.train(on_step, said.append)
    assert (ending.reason, trainer.run.saved_steps[-1], len(trainer.run.metrics())) == (reason, 1, 1)
    assert "outage" in (said[-1] if hours else ending.message)
    assert 1700 < trainer.clock.now() <= (1800 if hours else 2500)


def largest(folder):
    return max((path for path in folder.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 0x10
    file.write_bytes(content)


DAMAGE = {
    "cut short": lambda step: (file := largest(step / "model_params")).write_bytes(file.read_bytes()[:100]),
    "a changed byte": lambda step: flip_a_byte(largest(step / "adam")),
    "an item gone": lambda step: shutil.rmtree(step / "model_params"),
    "no progress": lambda step: (step / "progress.json").unlink(),
    "empty files": lambda step: [path.write_bytes(b"") for path in step.rglob("*") if path.is_file()],
}


@pytest.fixture(scope="module")
def finished(policy, tmp_path_factory):
    trainer = trainer_for(policy, tmp_path_factory.mktemp("finished"))
    trainer.train()
    return trainer


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_nothing_is_deleted(
    policy, tmp_path, finished, damage, caplog
):
    folder, drive = (shutil.copytree(finished.run.path, tmp_path / name) for name in ("run", "drive"))
    DAMAGE[damage](folder / "checkpoints/actor/4")
    shutil.rmtree(drive / "checkpoints/actor/4")
    shutil.copytree(folder / "checkpoints/actor/4", drive / "checkpoints/actor/4")
    damaged, log = files_in(folder / "checkpoints/actor/4"), (folder / "rollouts.jsonl").read_bytes()
    trainer, said = trainer_for(policy, folder, backup_dir=drive), []
    assert trainer.train(warn=said.append).message == "Finished 4 steps."
    assert "actor/4 is damaged. Step 2 is used" in said[0]
    assert same(trainer.state, finished.state)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    assert (files_in(folder / "damaged/1/4"), (folder / "damaged/1/rollouts.jsonl").read_bytes()) == (damaged, log)
    assert files_in(drive / "checkpoints/actor/4") == files_in(folder / "checkpoints/actor/4")


def test_a_whole_copy_in_the_backup_stands_in_for_it(policy, tmp_path, finished):
    folder, drive = (shutil.copytree(finished.run.path, tmp_path / name) for name in ("run", "drive"))
    DAMAGE["cut short"](folder / "checkpoints/actor/4")
    trainer = trainer_for(policy, folder, backup_dir=drive)
    assert trainer.train().message.startswith("Nothing new was trained")
    assert same(checkpoints.load_adapters(trainer.run, policy.network, 4), finished.state.adapters)
    assert ((folder / "damaged/1/4").exists(), (drive / "damaged").exists()) == (True, False)


def test_reading_passes_over_damage_and_with_none_whole_nothing_moves(policy, tmp_path, finished):
    run, said = RunFolder.read(shutil.copytree(finished.run.path, tmp_path / "run")), []
    DAMAGE["cut short"](run.checkpoints / "4")
    assert (checkpoints.load_chosen(run, policy.network, "best", said.append)[0], len(said)) == (2, 1)
    with pytest.raises(UserError, match="actor/4 is damaged"):
        checkpoints.load_chosen(run, policy.network, 4)
    DAMAGE["empty files"](run.checkpoints / "2")
    before = files_in(run.checkpoints)
    with pytest.raises(UserError, match=r"4 is damaged.*2 is damaged"):
        trainer_for(policy, run.path).train()
    assert files_in(run.checkpoints) == before


def test_a_full_backup_does_not_stop_training_and_can_still_be_resumed(policy, tmp_path, finished, monkeypatch):
    trainer, said, copy = trainer_for(policy, tmp_path / "run", backup_dir=tmp_path / "drive"), [], shutil.copyfile

    def copy_until_full(source, target):
        if trainer.session.progress.step > 2 and "adam" in str(target):
            raise OSError(errno.ENOSPC, "No space left on device")
        return copy(source, target)

    monkeypatch.setattr(shutil, "copyfile", copy_until_full)
    ending = trainer.train(warn=said.append)
    assert (ending.reason, "No space left on device). It stays at step 2" in ending.message) == ("finished", True)
    assert sum("The backup" in line for line in said) == 1
    monkeypatch.undo()
    restored = trainer_for(policy, tmp_path / "new machine", backup_dir=tmp_path / "drive")
    restored.train()
    assert same(restored.state, finished.state)


@pytest.mark.parametrize("where", ["record", "save"])
def test_a_full_disk_is_one_sentence_and_the_run_goes_on_afterwards(policy, tmp_path, finished, monkeypatch, where):
    trainer = trainer_for(policy, tmp_path)
    owner, name = (trainer.run, "record") if where == "record" else (checkpoints.ocp, "save_checkpointables")

    def full(*_):
        kind = OSError if where == "record" else ValueError  # As Orbax wraps it.
        raise kind("RESOURCE_EXHAUSTED: Failed writing [OS error 28: ENOSPC No space left on device]")

    with pytest.raises(UserError, match=r"^The disk that holds .* is full: free some space"):
        trainer.train(lambda metrics: metrics["step"] == 3 and monkeypatch.setattr(owner, name, full))
    monkeypatch.undo()
    resumed = trainer_for(policy, tmp_path)
    resumed.train()
    assert same(resumed.state, finished.state)


def test_the_run_folder_cannot_be_its_own_backup(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "run")
    with pytest.raises(UserError, match="backup_dir is the run folder itself"):
        RunFolder.open(smoke(run_dir=tmp_path / "run", backup_dir=tmp_path / "link"))


def test_the_evaluations_judge_is_tried_before_any_step(policy, tmp_path, server):
    server.fault = lambda: gemini_error(404, "NOT_FOUND")
    trainer = trainer_for(policy, tmp_path, eval_judge="gemini")
    with pytest.raises(UserError, match="eval_judge"):
        trainer.train()
    assert trainer.run.metrics() == []
