"""What only the real sampler and learner can show."""

import subprocess
import sys

import jax
import numpy as np
import pytest

from support.model.loading import fresh_adapters
from support.training import loop
from support.training.learner import Learner
from tests.helpers import ROOT, Crash, crash_at, same, trainer_for

pytestmark = pytest.mark.usefixtures("quick_start")


@pytest.mark.parametrize(
    "options", [{"overlap_scoring": "off"}, {"overlap_scoring": "on", "warm_start_steps": 1, "max_new_tokens": 64}]
)
def test_a_resumed_run_equals_an_unbroken_one(policy, tmp_path, options):
    unbroken = trainer_for(policy, tmp_path / "unbroken", steps=7, **options)
    unbroken.train()
    for step in (1, 3, 6):
        with pytest.raises(Crash):
            trainer_for(policy, tmp_path / "broken", steps=7, **options).train(crash_at(step))
    for message in ("Finished 7 steps.", "Nothing new was trained: this run had its 7 steps."):
        resumed = trainer_for(policy, tmp_path / "broken", steps=7, **options)
        assert resumed.train().message.startswith(message)
        assert resumed.run.manifest["ending"]["message"] == "Finished 7 steps."
    assert same(resumed.session.checkpoint[:2], unbroken.session.checkpoint[:2])
    assert not same(resumed.state.adapters, fresh_adapters(policy.network, 0))
    assert list(resumed.run.rollouts()) == list(unbroken.run.rollouts())
    assert [row["step"] for row in resumed.run.metrics()] == list(range(1, 8))
    assert resumed.run.saved_steps == ([0, 6, 7] if "warm_start_steps" in options else [6, 7])
    # With a warm start this holds only if the reference is the warm-started model.
    assert resumed.run.metrics()[0]["kl"] < 1e-6


KILL_WHILE_SAVING = """
import os, pathlib, sys
from support.model.loading import load_policy
from tests.helpers import smoke, trainer_for
rename = pathlib.Path.rename
pathlib.Path.rename = lambda self, target: os.kill(os.getpid(), 9) if target.name == "4" else rename(self, target)
trainer_for(load_policy(smoke()), sys.argv[1], overlap_scoring="on").train()
"""


def test_a_kill_during_a_save_loses_nothing(policy, tmp_path):
    assert subprocess.run([sys.executable, "-c", KILL_WHILE_SAVING, tmp_path / "killed"], cwd=ROOT).returncode == -9
    with (tmp_path / "killed/rollouts.jsonl").open("a") as log:
        log.write('{"half a li')
    resumed, unbroken = (trainer_for(policy, tmp_path / name, overlap_scoring="on") for name in ("killed", "unbroken"))
    assert resumed.run.saved_steps == [0, 2]
    resumed.train(), unbroken.train()
    assert same(resumed.state, unbroken.state)
    assert list(resumed.run.rollouts()) == list(unbroken.run.rollouts())


def test_nothing_compiles_after_the_first_step(policy, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "Learner", Learner)  # With programs of its own to compile.
    events = []

    def listen(event, *_, **__):
        events.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    counts = []
    trainer_for(policy, tmp_path, steps=8, eval_every=3).train(lambda _: counts.append(len(events)))
    jax.monitoring.unregister_event_duration_listener(listen)
    assert counts[0] > 0
    assert len(set(counts)) == 1


def test_a_step_logs_entropy_and_how_far_the_sampler_is_behind(policy, tmp_path):
    gaps = {}
    for overlap in ("off", "on"):
        trainer = trainer_for(policy, tmp_path / overlap, overlap_scoring=overlap)
        trainer.train()
        assert all(0 < row["entropy"] < np.log(272) for row in trainer.run.metrics())
        gaps[overlap] = [row["logprob_gap"] for row in trainer.run.metrics()]
    assert max([*gaps["off"], gaps["on"][0]]) < 1e-4 < 1e-3 < min(gaps["on"][1:])


def test_looking_changes_nothing_that_is_learnt(policy, tmp_path):
    watched, unwatched = (trainer_for(policy, tmp_path / str(every), eval_every=every) for every in (1, 0))
    watched.train(), unwatched.train()
    assert same(watched.state, unwatched.state)
    assert ([look.step for look in watched.run.validations()], unwatched.run.validations()) == ([1, 2, 3, 4], [])
