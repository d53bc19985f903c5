import contextlib
import json
import os
import re
import signal
import subprocess
import symtable
import sys
from pathlib import Path
from unittest import mock

import nbformat
import numpy as np
import pytest
import safetensors.numpy

import support
from support.judge.request import Rubric
from support.run.folder import RunFolder
from support.run.series import TEACHING, copy_series
from support.settings import Settings
from tests.helpers import COMMAND, ROOT, command
from tests.imitation_hosts import DISAGREEING, ipython_settings
from tests.stand_ins import KEY

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def papermill(notebook, tmp_path, *parameters):
    (path,) = (ROOT / "notebooks").glob(f"{notebook}_*.ipynb")
    arguments = [
        path,
        tmp_path / "out.ipynb",
        "-f",
        ROOT / "params/smoke.yaml",
        "-p",
        "run_dir",
        tmp_path / "run",
        *parameters,
    ]
    return subprocess.run([sys.executable, "-m", "papermill", *arguments], capture_output=True, text=True, cwd=tmp_path)


def test_the_series_trains_with_the_gemini_sdk(tmp_path, server):
    rows = "".join(f"What is {n} + 1?,{n + 1},\nName colour {n}.,,Teal.\n" for n in range(8))
    (tmp_path / "mine.csv").write_text("question,answer,reference\n" + rows)
    sets = ["judge=gemini", "prompts_file=mine.csv", "write_criteria=true", "credit=thought", "export_merged=true"]
    done = command("run", "--profile", "smoke", *(part for each in sets for part in ("--set", each)), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "held-out prompts" in done.stdout
    run = RunFolder.read(tmp_path / "outputs/smoke")
    assert [path.name for path in sorted((run.path / "notebooks").iterdir())] == [path.name for path in NOTEBOOKS[1:]]
    assert [(group.step, group.dropped) for group in run.rollouts()] == [(1 + n // 2, None) for n in range(8)]
    assert any(request["task"].get("criteria") for request in server.requests)
    adapter = safetensors.numpy.load_file(run.path / "export/adapter/adapter_model.safetensors")
    assert len(adapter) == 2 * 7 * 2
    assert all(np.abs(tensor).max() > 1e-3 for tensor in adapter.values())
    assert {"correct", "win_rate", "well_formed"} <= set(
        json.loads((run.path / "evaluation.json").read_text())["metrics"]
    )
    assert not [path for path in run.path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert not [path for path in (run.path / "notebooks").iterdir() if '"stderr"' in path.read_text()]

    calls = len(server.requests)
    assert "0 of 8 groups changed order, 0 were dropped; 0 judge calls" in command("replay", run.path).stderr
    assert "Trained" in command("ask", "Why?", "--out", run.path).stdout
    assert len(server.requests) == calls
    assert "prompts_file was 'mine.csv'" in command("run", "--profile", "smoke", cwd=tmp_path).stderr


@pytest.mark.slow
def test_a_dry_run_goes_through_every_notebook_and_leaves_nothing_behind(tmp_path, server):
    (tmp_path / "here").mkdir()
    env = os.environ | ipython_settings(tmp_path / "ipython", DISAGREEING)
    sets = ["--set", "judge=gemini", "--set", "steps=900", "--set", "backup_dir=drive"]
    done = command("trial", "--profile", "smoke", *sets, cwd=tmp_path / "here", env=env)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"== (\w+)", done.stderr) == [path.stem for path in NOTEBOOKS[1:]]
    assert "A teaching cell of 05_grpo_training.ipynb failed" in done.stderr
    assert "900 of its 900 steps" in done.stdout
    assert list((tmp_path / "here").iterdir()) == []


@pytest.mark.slow
def test_training_runs_alone_with_the_judge_on_four_of_the_eight_devices(tmp_path, reward_dir):
    # The tiny judge reads a token a byte, so it gets the shortest rubric that is accepted.
    (reward_dir / "rubric.md").write_text(" ".join(dict.fromkeys(Rubric.reasoning + Rubric.answer)))
    chosen = {
        "judge": "local",
        "judge_model": "tiny-gemma3",
        "steps": 2,
        "generations": 2,
        "eval_every": 0,
        "reward_dir": str(reward_dir),
    }
    done = papermill("05", tmp_path, "-y", json.dumps(chosen))
    assert done.returncode == 0, done.stderr[-2000:]
    run = RunFolder.read(tmp_path / "run")
    assert run.settings.policy_mesh_shape == (1, 4)
    assert [(row["dropped"], row["judge_model_version"]) for row in run.metrics()] == [(0, "tiny-gemma3")] * 2


@pytest.mark.parametrize(
    ("notebook", "parameters", "message"),
    [("06", [], "Run 05_grpo_training.ipynb"), ("05", ["-p", "lerning_rate", "1"], "Did you mean 'learning_rate'")],
)
def test_a_notebook_alone_says_what_is_wrong(tmp_path, notebook, parameters, message):
    done = papermill(notebook, tmp_path, *parameters)
    assert done.returncode == 1
    assert message in done.stderr


def test_ctrl_c_or_sigterm_saves_a_headless_run_and_a_value_typed_into_a_cell_survives_resuming(tmp_path):
    copy_series(tmp_path)
    (path,) = (tmp_path / "notebooks").glob("05*")
    path.write_text(path.read_text().replace("steps = None  # how", "steps = 5000  # how"))
    saved = [0]
    for number in (signal.SIGINT, signal.SIGTERM):
        arguments = [
            COMMAND,
            "run",
            "--only",
            "1,5",
            "--profile",
            "smoke",
            "--set",
            "checkpoint_every=5000",
            "--set",
            "eval_every=0",
        ]
        with subprocess.Popen(
            arguments, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as child:
            next(line for line in child.stdout if f"Step {saved[-1] + 1}/5000" in line)
            child.send_signal(number)
            message = child.communicate()[1]
        saved = RunFolder.read(tmp_path / "outputs/smoke").saved_steps
        assert (child.returncode, f"Interrupted. Saved step {saved[-1]} of 5000" in message) == (130, True), message
    assert 0 < saved[0] < saved[1]


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_no_cell_overwrites_a_setting_that_papermill_may_inject(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"][2:]
    tables = [symtable.symtable(cell, "cell", "exec") for cell in cells]
    bound = {each.get_name() for table in tables for each in table.get_symbols() if each.is_local()}
    assert bound & set(Settings.model_fields) == set()


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_no_cell_that_a_run_needs_depends_on_a_teaching_cell(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"][1:]
    needed = "\n".join(cell.source for cell in cells if TEACHING not in cell.metadata.get("tags", []))
    assert "assert" not in needed
    undefined = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821", "-"]
    found = subprocess.run(undefined, input=f"import support as syw\n{needed}", capture_output=True, text=True)
    assert found.returncode == 0, found.stdout


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_committed_notebooks_are_fit_to_read(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [tag for cell in cells for tag in cell.metadata.get("tags", []) if tag != TEACHING] == ["parameters"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert bool(outputs) == (path.stem != "00_launch")
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    assert not re.search(r"(?<![\w+/])/(?:home|root|tmp|Users|work)/", json.dumps(outputs))


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_a_notebook_uses_the_facade_alone(path):
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
    assert "from support" not in code
    assert [name for name in re.findall(r"\bsyw\.(\w+)", code) if not hasattr(support, name)] == []


@pytest.mark.parametrize("outcome", [0, KeyboardInterrupt()], ids=["finished", "interrupted"])
def test_the_launcher_flushes_drive_however_the_run_ends(tmp_path, monkeypatch, outcome):
    monkeypatch.setenv("SYW_STARTED_AT", "0")
    host = mock.Mock(**{"call.side_effect": [outcome]})
    names = {"drive_folder": "copy", "trial": False, "run_dir": tmp_path, "command": "", "options": [], "started": 0}
    with contextlib.suppress(KeyboardInterrupt):
        cell = nbformat.read(NOTEBOOKS[0], 4).cells[-1].source
        exec(cell, names | {"os": os, "Path": Path, "call": host.call, "drive": host.drive})
    assert [each[0] for each in host.mock_calls] == ["drive.mount", "call", "drive.flush_and_unmount"]
