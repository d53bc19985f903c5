from support.data.mix import build_mix
from support.evaluation import heldout
from support.evaluation.stored_run import compare_runs
from support.records import Completion
from support.run.folder import RunFolder
from support.training.prompts import save_mix
from tests.helpers import smoke


def evaluated(folder, **settings):
    run = RunFolder.open(smoke(run_dir=folder, **settings))
    save_mix(run, mix := build_mix(run.settings, lambda _: 1))
    (run.checkpoints / "4").mkdir(parents=True)
    run.note(ending={"reason": "finished"})
    items = [heldout.Item(each, Completion(text="?"), Completion(text=each.answer)) for each in mix.heldout]
    heldout.evaluate(run, 4, items)
    return run.path


def test_runs_are_compared_with_what_differs_between_them(tmp_path):
    first, same, seeded = (
        evaluated(tmp_path / "a"),
        evaluated(tmp_path / "b"),
        evaluated(tmp_path / "c", seed=1, beta=0),
    )
    assert compare_runs([first, same])[1] == ["These runs have the same settings, functions and reward rules."]
    table, notes = compare_runs([first, seeded])
    assert (table.iloc[-2:].to_dict("split")["data"], notes) == ([["0", "1"], ["0.04", "0.0"]], [])
    assert table.loc["correct"].tolist() == ["0.0% -> 100.0% of 4"] * 2
    (note,) = compare_runs([first, evaluated(tmp_path / "d", difficulties=[2])])[1]
    assert "other held-out prompts" in note
    assert "of its 4, 0 are among the 4" in note
