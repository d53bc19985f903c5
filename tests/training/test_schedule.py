"""Whatever stopped a run, more of it trains the run further."""

import pytest

from support.settings import load_settings
from support.training.schedule import learning_rate
from tests.helpers import Crash, SimulatedClock, crash_at, smoke, trainer_for

pytestmark = pytest.mark.usefixtures("fake_model")

HOUR = 3600


def timed(policy, folder, seconds, **overrides):
    """A trainer whose step n takes `seconds(n)` on a simulated clock."""
    clock = SimulatedClock()
    trainer = trainer_for(policy, folder, clock, **{"checkpoint_every": 999} | overrides)
    sample = trainer._sample
    trainer._sample = lambda step: (clock.sleep(seconds(step + 1)), sample(step))[1]
    return trainer


def rates(run):
    return [row["learning_rate"] for row in run.metrics()]


def test_the_schedule_warms_up_and_falls_to_zero():
    rates = [learning_rate(smoke(warmup_steps=3, learning_rate=1), update, 20) for update in range(21)]
    assert rates[:4] == pytest.approx([0.25, 0.5, 0.75, 1])
    assert rates[3:] == sorted(rates[3:], reverse=True)
    assert rates[-1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("first", "then"), [({"steps": 4}, {"steps": 8}), ({"steps": 0, "epochs": 0.5}, {"steps": 0})])
def test_more_steps_or_epochs_train_further_at_the_longer_runs_rate(policy, tmp_path, first, then):
    assert trainer_for(policy, tmp_path, **first).train().message == "Finished 4 steps."
    longer = trainer_for(policy, tmp_path, **then)
    assert longer.train().message == "Finished 8 steps."
    assert rates(longer.run) == [learning_rate(smoke(), update, 4 if update < 4 else 8) for update in range(8)]
    assert longer.run.manifest["earlier_settings"] == [{"until_step": 4, "settings": dict([first.popitem()])}]
    assert "had its 8 steps" in trainer_for(policy, tmp_path, steps=2).train().message


def test_a_second_session_goes_on_where_the_first_ran_out_of_time(policy, tmp_path):
    same = {"steps": 14, "time_limit_hours": 9}
    first = timed(policy, tmp_path / "input/run", lambda _: HOUR, **same)
    ending = first.train()
    assert (ending.reason, ending.steps, first.clock.now()) == ("time", 8, 8 * HOUR)
    assert ending.message.startswith("Stopped at step 8 of 14 to end in time.")
    assert "the last checkpoint is step 8 of 14" in first.run.unfinished()
    second = timed(policy, tmp_path / "second", lambda _: HOUR, continue_from=tmp_path / "input", **same)
    assert second.train().message == "Finished 14 steps."
    assert rates(second.run)[7] < rates(second.run)[8] == learning_rate(smoke(), 8, 14)


@pytest.mark.parametrize(
    ("seconds", "steps", "reason", "why"),
    [(60, 32, "finished", "the most"), (1800, 16, "finished", "its time allows"), (5400, 5, "time", "its time allows")],
)
def test_a_run_sizes_itself_to_its_session_and_says_so(policy, tmp_path, seconds, steps, reason, why):
    options, said = {"steps": 0, "epochs": "auto", "time_limit_hours": 9}, []
    trainer = timed(policy, tmp_path, lambda _: seconds, **options)
    ending = trainer.train(warn=said.append)
    assert (ending.steps, ending.reason) == (steps, reason)
    assert [line for line in said if line.startswith(f"At {seconds}.0 s") and why in line]
    again = timed(policy, tmp_path, lambda _: seconds, **options).train()
    assert again.message.startswith("Nothing new") == (reason == "finished")


def test_a_run_sizes_itself_within_the_spending_cap(policy, tmp_path, server):
    options = {"judge": "gemini", "spending_cap": 0.03, "judge_max_output_tokens": 200}
    trainer = trainer_for(policy, tmp_path, steps=0, epochs="auto", **options)
    ending = trainer.train()
    assert (ending.reason, 8 < ending.steps < 32, trainer.scorer.judge.cache.spent <= 0.03) == ("finished", True, True)


def test_sessions_share_one_cosine(policy, tmp_path):
    for steps in (8, 16):
        trainer = timed(policy, tmp_path, lambda _: HOUR, steps=99, time_limit_hours=9, sessions=2)
        assert trainer.train().steps == steps
    plans = [row["total_steps"] for row in trainer.run.metrics()]
    assert 15 <= min(plans) <= max(plans) <= 16


def test_a_session_that_was_killed_is_not_counted_on(policy, tmp_path):
    options = {"steps": 99, "time_limit_hours": 9, "sessions": 2, "checkpoint_every": 1}
    with pytest.raises(Crash):
        timed(policy, tmp_path, lambda _: HOUR, **options).train(crash_at(4))
    trainer = timed(policy, tmp_path, lambda _: HOUR, **options)
    assert trainer.train().steps == trainer.run.metrics()[-1]["total_steps"] == 12


def test_a_slow_spell_shortens_the_plan_only_while_it_lasts(policy, tmp_path):
    trainer = timed(policy, tmp_path, lambda step: 2000 if step <= 5 else 100, steps=30, time_limit_hours=9)
    assert trainer.train().message == "Finished 30 steps."
    plans = [row["total_steps"] for row in trainer.run.metrics()]
    assert plans[4] < 16
    assert plans[-1] == 30


def test_steps_that_slow_down_for_good_still_end_in_time(policy, tmp_path):
    trainer = timed(policy, tmp_path, lambda step: 900 if step < 12 else 2000, steps=625, time_limit_hours=9)
    trainer.clock.sleep(1200)  # Installing, and the earlier notebooks.
    ending = trainer.train()
    assert (ending.reason, trainer.run.saved_steps[-1]) == ("time", ending.steps)
    assert 7.5 * HOUR < trainer.clock.now() <= 8.5 * HOUR


def test_the_spending_cap_stops_a_run_and_a_higher_one_lets_it_go_on(policy, tmp_path, server):
    def session(cap):
        trainer = trainer_for(
            policy, tmp_path, judge="gemini", steps=600, spending_cap=cap, judge_max_output_tokens=200
        )
        return trainer.train(), trainer.scorer.judge.cache.spent

    first, spent = session(0.015)
    assert (first.reason, "spending cap of $0.015" in first.message, 0.01 < spent <= 0.015) == (
        "spending cap",
        True,
        True,
    )
    again, still = session(0.015)
    assert (again.steps, again.message.startswith("Nothing new was trained. Stopped"), still) == (
        first.steps,
        True,
        spent,
    )
    more, spent = session(0.03)
    assert (more.steps >= 2 * first.steps, spent <= 0.03) == (True, True)


@pytest.mark.parametrize("profile", ["laptop", "kaggle", "colab", "gpu"])
def test_looks_write_about_a_tenth_as_many_completions_as_training(profile):
    settings = load_settings(profile)
    every = settings.validation_interval(settings.validation_count)
    assert 0.09 <= settings.validation_count / (every * settings.samples_per_step) <= 0.12
