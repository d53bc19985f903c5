"""tests/released/run is a `laptop` run folder at format version 1, without its weights."""

import json
import shutil
from pathlib import Path

import pytest

from support.data.mix import build_mix
from support.errors import UserError
from support.model.chat import Chat
from support.run.choices import choose
from support.run.folder import RunFolder
from support.sections import FIXED_SETTINGS
from support.settings import load_settings
from support.training.prompts import choose_prompts
from tests.helpers import ROOT, smoke

RELEASED = json.loads((ROOT / "tests/released/run/manifest.json").read_text())
RETIRED = {"late_clip": 0.5, "judge_api_version": "", "max_dropped_share": 0.5}
AS_TYPED = {"prompt_count": 4, "heldout_count": 2}


def started(folder):
    (folder / "checkpoints/actor/0").mkdir(parents=True)
    (folder / "checkpoints/actor/0/progress.json").write_text("{}")
    return folder


@pytest.fixture
def folder(tmp_path):
    return started(shutil.copytree(ROOT / "tests/released/run", tmp_path / "run"))


def reopen(profile="laptop", **overrides):
    overrides = {name: value if isinstance(value, int | float) else str(value) for name, value in overrides.items()}
    return choose(profile, overrides).open()


def fixed(settings):
    return {name: settings[name] for name in (*FIXED_SETTINGS, "steps", "epochs") if name in RELEASED["settings"]}


def test_it_opens_whole_and_unchanged(folder):
    run = RunFolder.read(folder)
    opened = run.settings.model_dump(mode="json") | run.manifest["retired_settings"]
    assert opened.items() >= (RELEASED["settings"] | {"adam_beta1": 0.9, "validation_count": 0}).items()
    assert json.loads((folder / "manifest.json").read_text()) == RELEASED


@pytest.mark.parametrize("route", ["run_dir", "continue_from", "backup_dir"])
def test_the_same_command_resumes_it_with_its_own_settings_and_prompts(folder, tmp_path, route):
    prompts = RunFolder.read(folder).prompts("train")
    for _ in range(2):
        run = reopen(**AS_TYPED | {"run_dir": tmp_path / "new", route: folder})
        assert fixed(run.settings.model_dump(mode="json")) == fixed(RELEASED["settings"])
    assert run.settings.adam_beta1 == 0.9 != load_settings("laptop").adam_beta1
    assert run.settings.warm_start_steps == 10 != load_settings("laptop").warm_start_steps
    mix = build_mix(run.settings, lambda _: 1)
    assert mix.train != choose_prompts(run, chat=None).train == run.prompts("train") == prompts
    assert (run.manifest["format_version"], run.manifest["retired_settings"]) == (5, RETIRED)


def test_a_run_on_problems_of_several_steps_keeps_its_example_of_one_step(folder):
    settings = RELEASED["settings"] | {"difficulties": [1, 3]}
    (folder / "manifest.json").write_text(json.dumps(RELEASED | {"settings": settings}))
    for run in (RunFolder.read(folder), reopen(run_dir=folder, **AS_TYPED)):
        assert run.settings.example_reply == "<reasoning>9 + 4 = 13</reasoning><answer>13</answer>"


def test_a_version_2_manifest_opens_whole(folder):
    settings = {name: value for name, value in RELEASED["settings"].items() if name != "late_clip"}
    second = {"format_version": 2, "settings": settings, "overrides": AS_TYPED, "retired_settings": {"late_clip": 0.5}}
    (folder / "manifest.json").write_text(json.dumps(RELEASED | second))
    manifest = reopen(run_dir=folder, **AS_TYPED).manifest
    assert (manifest["retired_settings"], manifest["set_by"]) == (RETIRED, {"the command line": AS_TYPED})


def test_a_version_4_run_keeps_the_limits_that_its_prompts_set_and_takes_nothing_new_from_them(folder):
    given = AS_TYPED | {"prompts_file": "gone.csv"}
    settings = RunFolder.read(folder).settings.model_dump(mode="json") | given | {"max_new_tokens": 320}
    set_by = {"the prompts' lengths": {"max_new_tokens": 320}, "the command line": given}
    fourth = {"format_version": 4, "settings": settings, "set_by": set_by}
    (folder / "manifest.json").write_text(json.dumps(RELEASED | fourth))
    run = reopen(run_dir=folder, **given)
    assert fixed(run.settings.model_dump(mode="json")) == fixed(settings)
    assert run.manifest["set_by"] == {"the prompts": {"max_new_tokens": 320}, "the command line": given}


def test_a_notebook_opens_it_with_its_own_settings(folder):
    choices = choose("laptop", {"run_dir": str(folder), "steps": None}, "notebook 06")
    assert fixed(choices.open().settings.model_dump(mode="json")) == fixed(RELEASED["settings"])
    assert (choices.sources["steps"], choices.sources["prompt_count"]) == ("the run's start", "the command line")


def test_asking_for_a_change_is_still_refused(folder):
    with pytest.raises(UserError, match="warm_start_steps was 10 and is now"):
        reopen(run_dir=folder, warm_start_steps=load_settings("laptop").warm_start_steps, **AS_TYPED)
    with pytest.raises(UserError, match="prompt_count was 4"):
        reopen(run_dir=folder)


def test_a_secret_that_it_stored_still_works_and_is_gone_once_it_is_opened(folder):
    url = {"judge_url": "http://me:hunter2@127.0.0.1:9/v1"}
    stored = RELEASED | {"settings": RELEASED["settings"] | url, "overrides": AS_TYPED | url}
    (folder / "manifest.json").write_text(json.dumps(stored))
    assert choose("laptop", {"run_dir": str(folder)}, "notebook 05").open().settings.judge_url == url["judge_url"]
    assert "hunter2" not in (folder / "manifest.json").read_text()


def test_it_keeps_a_local_judge_that_its_profile_no_longer_names(folder):
    settings = RELEASED["settings"] | {"profile": "gpu", "judge": "local"}
    (folder / "manifest.json").write_text(json.dumps(RELEASED | {"settings": settings}))
    run = reopen("gpu", run_dir=folder, judge="local", **AS_TYPED)
    assert run.settings.local_judge_model == settings["local_judge_model"] != load_settings("gpu").local_judge_model


def test_an_edit_to_your_own_profile_is_refused_not_passed_over(tmp_path):
    mine = tmp_path / "mine.yaml"
    mine.write_text("profile: smoke\nlearning_rate: 0.5")
    started(reopen(str(mine), run_dir=tmp_path / "run").path)
    mine.write_text("profile: smoke\nlearning_rate: 0.25")
    with pytest.raises(UserError, match=r"learning_rate was 0\.5 and is now 0\.25"):
        reopen(str(mine), run_dir=tmp_path / "run")


@pytest.mark.parametrize("change", [lambda file: file.write_text("question,answer\nNew?,1"), Path.unlink])
def test_a_started_run_keeps_its_prompts_whatever_becomes_of_their_file(tmp_path, change):
    file = tmp_path / "mine.csv"
    file.write_text("question,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(5)))
    options = {"run_dir": tmp_path / "run", "prompts_file": file, "mix_in": 4}
    run = reopen("smoke", **options)
    first = choose_prompts(run, Chat.for_policy(run.settings))
    started(run.path)
    change(file)
    assert choose_prompts(reopen("smoke", **options), chat=None).splits == first.splits


def test_a_part_of_the_series_adds_to_what_the_command_line_has_set(tmp_path):
    def opened(source="the command line", adds=True, **given):
        return choose("smoke", {"run_dir": str(tmp_path), **given}, source, adds=adds).open().settings

    opened(prompt_count=8, beta=0.1)
    opened("notebook 05", adds=False, beta=0.2)
    later = opened(steps=400)
    assert (later.prompt_count, later.beta, later.steps) == (8, 0.2, 400)
    assert opened(adds=False) == smoke(run_dir=tmp_path)
