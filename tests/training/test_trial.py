import re

import pytest

from support.data.mix import Mix
from support.records import Prompt
from support.run.folder import RunFolder
from support.training import trial
from support.training.prompts import save_mix
from tests.helpers import SimulatedClock, smoke, trainer_for

pytestmark = pytest.mark.usefixtures("quick_start")


@pytest.fixture(autouse=True)
def one_policy(policy, monkeypatch):
    """A policy that is loaded again is compiled again."""
    monkeypatch.setattr(trial, "load_policy", lambda _: policy)


@pytest.mark.parametrize(("cap", "takes"), [(20, "460 of its 625 steps, stopped by its time"), (0.5, "spending cap")])
def test_a_few_steps_forecast_the_run(policy, tmp_path, server, cap, takes):
    clock = SimulatedClock()
    options = {"judge": "gemini", "spending_cap": cap, "judge_requests_per_minute": 1e9, "reserve_minutes": 29}
    trainer = trainer_for(policy, tmp_path, clock, steps=trial.STEPS, **options)
    sample = trainer._sample
    trainer._sample = lambda step: (clock.sleep(40), sample(step))[1]
    trainer.train()
    whole = RunFolder(tmp_path, smoke(run_dir=tmp_path, steps=625, **options))
    table = trial.measured(whole) | trial.forecast(whole, clock)
    assert (table["Devices"], "GiB" in table["Peak memory"]) == ("8 x cpu", True)
    assert table["Seconds a step"].startswith("40.0 (sampling 40.0")
    # A step is 40 s and half a look, with a tenth to spare, in 9 hours less the reserve and the trial's 240 s.
    assert table["9 hours would buy"] == f"{int((9 * 3600 - 29 * 60 - 240) / 66)} steps"
    assert takes in table["The run would take"]
    # Two groups and half a look's two, at the stand-in's $0.0008 a call.
    assert table["Judge cost"].startswith("$0.0024 a step")
    assert float(re.match(r"[\d.]+", table["Sampler's gap"])[0]) < 1e-3


def test_a_sample_batch_is_forecast_with_its_validations_and_counts_only_checked_answers(tmp_path, monkeypatch):
    run = RunFolder.open(smoke(run_dir=tmp_path, judge="gemini", steps=60))
    prompts = [Prompt(prompt="What is 1 + 1?", answer="2"), Prompt(prompt="Name a colour.")]
    save_mix(run, Mix(train=prompts, validation=prompts))
    timed = trial._timed_rollouts
    monkeypatch.setattr(trial, "_timed_rollouts", lambda *given: (timed(*given)[0], 10))
    found, time, *_ = trial.try_a_batch(run, prompts)
    assert found.startswith("A sample batch: 0% right")
    # A step is 12 to 30 s, and every second one has a validation of 10 s.
    assert time.endswith("60 steps like it would take 17 to 35 minutes.")
