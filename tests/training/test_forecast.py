import re

import pytest

from support.training import forecast
from tests.helpers import SimulatedClock, smoke


@pytest.mark.parametrize(("cap", "takes"), [(20, "460 of its 625 steps, stopped by its time"), (0.5, "spending cap")])
def test_a_trial_forecasts_the_run_and_leaves_its_folder_alone(tmp_path, server, monkeypatch, cap, takes):
    clock, sample = SimulatedClock(), forecast.Trainer._sample
    monkeypatch.setattr(forecast, "Clock", lambda: clock)
    monkeypatch.setattr(forecast.Trainer, "_sample", lambda *given: (clock.sleep(40), sample(*given))[1])
    folders = {"run_dir": tmp_path / "run", "backup_dir": tmp_path / "drive"}
    table = forecast.try_out(
        smoke(
            judge="gemini", steps=625, spending_cap=cap, judge_requests_per_minute=1e9, reserve_minutes=29, **folders
        ),
        lambda _: None,
    )
    assert table["Seconds a step"].startswith("40.0 (sampling 40.0")
    # A step is 40 s and half a look, with a tenth to spare, in 9 hours less the reserve and the trial's 240 s.
    assert table["9 hours would buy"] == f"{int((9 * 3600 - 29 * 60 - 240) / 66)} steps"
    assert takes in table["The run would take"]
    # Two groups and half a look's two, at the stand-in's $0.0008 a call.
    assert table["Judge cost"].startswith("$0.0024 a step")
    assert float(re.match(r"[\d.]+", table["Sampler's gap"])[0]) < 1e-3
    assert list(tmp_path.iterdir()) == []
