import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

from support.run.folder import RunFolder
from tests.helpers import ROOT, command, trainer_for

pytestmark = pytest.mark.slow
RELEASED = "07468ae"


def test_a_run_of_the_first_release_answers_evaluates_and_trains_further(tmp_path):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this clone does not have the first release's commit")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(old := tmp_path / "old", filter="data")
    papermill = [sys.executable, "-m", "papermill", "notebooks/05_grpo_training.ipynb", "out.ipynb"]
    given = {"profile": "smoke", "run_dir": str(run := tmp_path / "run"), "warm_start_steps": 1, "max_new_tokens": 64}
    subprocess.run(
        [*papermill, "-y", json.dumps(given)], cwd=old, env=os.environ | {"PYTHONPATH": str(old)}, check=True
    )
    stored, log = json.loads((run / "manifest.json").read_text()), (run / "rollouts.jsonl").read_bytes()
    assert stored["format_version"] == 1

    assert "Trained" in command("ask", "Why?", "--out", run).stdout
    evaluation = json.loads(command("evaluate", run, "--step", 2).stdout)
    assert (evaluation["step"], evaluation["since_warm_start"]["correct"]["n"]) == (2, 4)
    assert json.loads((run / "manifest.json").read_text()) == stored

    further = ["--set", "steps=6", "--set", "warm_start_steps=1", "--set", "max_new_tokens=64"]
    done = command("run", "--only", "1,5,6", "--profile", "smoke", "--out", run, *further)
    assert "Finished 6 steps." in done.stdout, done.stderr
    assert done.stdout.splitlines()[-1].startswith("Exported step 6, the last.")
    assert (run / "rollouts.jsonl").read_bytes().startswith(log)
    now = RunFolder.read(run).manifest
    changed = {
        name for name, value in stored["settings"].items() if (now["settings"] | now["retired_settings"])[name] != value
    }
    assert changed == {"steps"}


def test_weights_and_biases_gets_the_curves_and_no_text_or_secret(policy, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    options = {"wandb_project": "mine", "eval_every": 2, "judge_extra_body": {"api_key": "opensesame"}}
    for steps in (2, 4):
        (trainer := trainer_for(policy, tmp_path / "run", steps=steps, **options)).train()
    logs = list((tmp_path / "run/wandb").glob("offline-run-*/*.wandb"))
    assert {path.name for path in logs} == {f"run-{trainer.run.manifest['id']}.wandb"}
    sent = b"".join(path.read_bytes() for path in logs)
    assert b"validation/gain" in sent
    assert all(json.dumps(row["entropy"]).encode() in sent for row in trainer.run.metrics())
    assert b"opensesame" not in sent
    assert trainer.prompts[0].prompt.encode() not in sent
