"""`continue_from` and `start_from`, and what the manifest says of a run with several sessions."""

import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

from support.errors import UserError
from support.evaluation.stored_run import export
from support.model.loading import load_policy
from support.run import checkpoints
from support.run.choices import choose
from support.run.folder import RunFolder
from support.training.prompts import ensure_prompts
from tests.helpers import files_in, same, smoke, trainer_for

pytestmark = pytest.mark.usefixtures("fake_sampler")


@pytest.fixture(scope="module")
def earlier(policy, fake_sampler, tmp_path_factory):
    trainer = trainer_for(policy, tmp_path_factory.mktemp("input") / "notebook/run")
    trainer.train()
    export(trainer.run, policy, 4, trainer.state.adapters)
    return trainer


@pytest.mark.parametrize("route", ["continue_from", "backup_dir"])
def test_a_folder_that_was_only_opened_goes_on_from_the_earlier_run(policy, tmp_path, earlier, route):
    source, new = shutil.copytree(earlier.run.path, tmp_path / "source"), str(tmp_path / "new")
    ensure_prompts(choose("smoke", {"run_dir": new, "judge_concurrency": 3}, "notebook 01").open())
    run = choose("smoke", {"run_dir": new, route: str(source)}, "notebook 05").open()
    assert (run.saved_steps, run.manifest["id"], run.settings.judge_concurrency) == (
        [2, 4],
        earlier.run.manifest["id"],
        3,
    )
    for steps in (6, 7):
        (trainer := trainer_for(policy, new, steps=steps, **{route: source})).train()
        shutil.rmtree(source, ignore_errors=True)
    assert trainer.run.metrics()[:4] == earlier.run.metrics()
    assert len(trainer.run.metrics()) == 7


def test_a_folder_with_checkpoints_of_its_own_refuses_and_loses_nothing(policy, tmp_path, earlier):
    trainer_for(policy, tmp_path, steps=1).train()
    before = files_in(tmp_path)
    with pytest.raises(UserError, match="has checkpoints of its own"):
        choose("smoke", {"run_dir": str(tmp_path), "continue_from": str(earlier.run.path)}, "notebook 05")
    with pytest.raises(UserError, match="holds 0"):
        choose("smoke", {"run_dir": str(tmp_path), "continue_from": str(tmp_path / "typo")}, "notebook 05")
    assert files_in(tmp_path) == before


def test_of_several_sessions_outputs_the_furthest_is_taken(policy, tmp_path, earlier):
    shutil.copytree(earlier.run.path, tmp_path / "input/b first")
    trainer_for(policy, tmp_path / "input/a second", continue_from=earlier.run.path, steps=5).train()
    assert RunFolder.open(smoke(run_dir=tmp_path / "third", continue_from=tmp_path / "input")).saved_steps == [4, 5]


@pytest.mark.parametrize(
    "place", ["..", ".", "checkpoints/actor/4", "export/adapter", "export/adapter/checkpoints/actor/4"]
)
def test_a_new_run_starts_from_a_run_a_checkpoint_or_an_adapter(policy, tmp_path, earlier, place):
    trainer = trainer_for(policy, tmp_path, start_from=earlier.run.path / place, steps=1, learning_rate=0.5, seed=7)
    trainer.train()
    assert same(checkpoints.load_adapters(trainer.run, policy.network, 0), earlier.state.adapters)
    assert same(trainer.session.checkpoint.reference, earlier.state.adapters)
    assert (trainer.run.metrics()[0]["kl"] < 1e-6, int(trainer.state.optimizer[1].count)) == (True, 1)


def test_under_another_alpha_it_is_still_the_same_model(tmp_path, earlier):
    policy = load_policy(smoke(lora_alpha=16))
    (trainer := trainer_for(policy, tmp_path, start_from=earlier.run.path, lora_alpha=16, steps=1)).train()
    for name, array in jax.device_get(trainer.session.checkpoint.reference).items():
        np.testing.assert_allclose(array * (2 if name.endswith("_b") else 1), earlier.state.adapters[name])


def test_adapters_that_cannot_serve_are_refused(policy, tmp_path, earlier):
    for given, message in (
        ({"start_from": str(tmp_path)}, "is none of them"),
        ({"start_from": str(earlier.run.path), "lora_rank": 8}, "Set lora_rank=4"),
        ({"start_from": str(earlier.run.path / "export/adapter"), "lora_rank": 8}, "Set lora_rank=4"),
    ):
        with pytest.raises(UserError, match=message):
            choose("smoke", given | {"run_dir": str(tmp_path / "new")})
    other = RunFolder.read(shutil.copytree(earlier.run.path, tmp_path / "other"))
    other.note(model_fingerprint="other weights")
    with pytest.raises(UserError, match="another base model"):
        trainer_for(policy, tmp_path / "new", start_from=other.path).train()


def test_the_manifest_names_a_judge_only_once_it_has_trained_the_run(policy, tmp_path, earlier, server):
    folder = shutil.copytree(earlier.run.path, tmp_path / "run")
    assert "Nothing new" in trainer_for(policy, folder, judge="gemini", eval_judge="none").train().message
    stored = RunFolder.read(folder)
    assert (stored.settings.judge, stored.settings.eval_judge, stored.manifest["earlier_settings"]) == (
        "none",
        "none",
        [],
    )
    trainer_for(policy, folder, judge="gemini", steps=7).train()
    assert RunFolder.read(folder).settings.judge == "gemini"
    assert stored.manifest["earlier_settings"] == [{"until_step": 4, "settings": {"steps": 4, "judge": "none"}}]


def test_a_merged_model_that_did_not_fit_is_not_left_or_tried_again(policy, tmp_path, earlier, monkeypatch):
    run, save = RunFolder.read(shutil.copytree(earlier.run.path, tmp_path / "run")), safetensors.numpy.save_file

    def save_until_full(tensors, path, metadata):
        save(tensors, path, metadata)
        if path.parent.name == "merged":
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", save_until_full)
    with pytest.raises(UserError, match="is full"):
        export(run, policy, 4, earlier.state.adapters, merged=True)
    assert files_in(run.path / "export/merged") == {}
    assert export(run, policy, 4, earlier.state.adapters).endswith("export/adapter.")


def test_a_backup_holds_only_the_exported_step_for_tunix(policy, tmp_path, earlier):
    folder = shutil.copytree(earlier.run.path, tmp_path / "run")
    run = RunFolder.open(smoke(run_dir=folder, backup_dir=tmp_path / "drive"))
    for step in (4, 2):
        export(run, policy, *checkpoints.load_chosen(run, policy.network, step))
        run.back_up()
    assert [path.name for path in (tmp_path / "drive/export/adapter/checkpoints/actor").iterdir()] == ["2"]


def test_the_merged_model_follows_the_adapter(policy, tmp_path, earlier):
    run = RunFolder.read(shutil.copytree(earlier.run.path, tmp_path / "run"))
    merged = {}
    for step, asked in ((4, True), (2, True), (4, False)):
        (run.path / "export/adapter.zip").touch()
        export(run, policy, *checkpoints.load_chosen(run, policy.network, step), merged=asked)
        merged[step, asked] = files_in(run.path / "export/merged")
    assert merged[4, False] == merged[4, True] != merged[2, True]
    assert not (run.path / "export/adapter.zip").exists()
