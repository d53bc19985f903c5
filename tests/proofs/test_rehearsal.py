"""Follow docs/kaggle-and-colab.md on imitations of the two hosts."""

import json
import os
import shutil
import subprocess
import sys

import nbformat
import pytest
import safetensors.numpy

from support.run.folder import RunFolder
from tests.helpers import ROOT
from tests.imitation_hosts import (
    COLAB_MODULES,
    COLAB_PINS,
    COLAB_SETTINGS,
    DISAGREEING,
    KAGGLE_MODULES,
    ipython_settings,
)
from tests.stand_ins import KEY

pytestmark = pytest.mark.slow
UV = os.environ.get("UV", "uv")
SMALL_KAGGLE = {
    **{"model": "tiny-gemma2", "accelerator": "cpu", "lora_rank": 4, "logit_chunk": 16},
    **{"prompt_count": 8, "heldout_count": 4, "validation_count": 2, "max_prompt_tokens": 256, "max_new_tokens": 16},
    **{"prompts_per_step": 2, "eval_batch": 2, "checkpoint_every": 8},
    # Random text is mostly cut off, which the real numbers give one flat score and so no gradient.
    "reward_profile": "smoke",
    # The stand-in's scores are arbitrary, so the untrained model may validate best.
    "eval_step": "last",
}


def call(*arguments, **options):
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def must(*arguments, **options):
    done = call(*arguments, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


def make_host(folder, version, modules, pins=()):
    """Its Python has Jupyter and pip, and a `jax` that is an error to import, as a launcher never should."""
    base = sys.executable if sys.version.startswith(version) else version
    if call(UV, "venv", "--seed", "--python", base, folder).returncode:
        conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))))
        must(
            conda,
            "create",
            "--yes",
            "--prefix",
            folder,
            "--override-channels",
            "-c",
            "conda-forge",
            f"python={version}",
            "pip",
        )
    python = folder / "bin/python"
    must(UV, "pip", "install", "--python", python, "papermill", "ipykernel", "matplotlib", *pins)
    site = next(folder.glob(f"lib/python{version}/site-packages"))
    for name, source in (modules | {"jax.py": "raise ImportError('the launcher must not import JAX')"}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(source)
    return python


def host_variables(tmp_path, **own):
    keyless = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    return keyless | {"TMPDIR": str(tmp_path), "JUPYTER_PREFER_ENV_PATH": "1"} | own


def write_sources(folder):
    """A few rows of each public data set, in the hub's columns."""
    categories = ["creative_writing", "brainstorming", "summarization", "open_qa"]
    dolly = [
        {"instruction": f"Name colour {n}.", "context": "", "response": "Teal.", "category": categories[n % 4]}
        for n in range(24)
    ]
    files, choices = {"dolly_train": dolly}, {"text": ["hot", "cold"], "label": ["A", "B"]}
    for split, scitldr_split, numbers in (("train", "train", range(6)), ("test", "validation", range(6, 12))):
        files[f"gsm8k_{split}"] = [{"question": f"{n} + 1?", "answer": f"{n}+1={n + 1}\n#### {n + 1}"} for n in numbers]
        files[f"arc_challenge_{split}"] = [
            {"question": f"Star {n} is?", "choices": choices, "answerKey": "A"} for n in numbers
        ]
        files[f"scitldr_{scitldr_split}"] = [{"source": [f"We study {n}."], "target": ["A study."]} for n in numbers]
    folder.mkdir()
    for name, rows in files.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder)


def papermill(python, notebook, **parameters):
    return python, "-m", "papermill", notebook, "out.ipynb", "-y", json.dumps(parameters)


def launch(python, working, env, server, **parameters):
    """Run the launcher, and return its finished run."""
    working.mkdir()
    must(*papermill(python, ROOT / "notebooks/00_launch.ipynb", **parameters), cwd=working, env=env)
    assert "A teaching cell of 05_grpo_training.ipynb failed" in (working / "out.ipynb").read_text()
    run = RunFolder.read(working / "outputs/run")
    assert run.manifest["ending"]["reason"] == "finished"
    assert (run.path / "export/adapter.zip").exists()
    assert (run.path / "report.html").exists()
    assert {request["headers"]["x-goog-api-key"] for request in server.requests} == {KEY}
    files = [path for path in working.rglob("*") if path.is_file()]
    assert len(files) < 500
    assert not [path for path in files if KEY.encode() in path.read_bytes()]
    return run


def run_a_notebook_alone(python, folder, env, server, source):
    """Its first cell installs and asks for a restart. Then it runs, and refuses a stale cell."""
    text = (ROOT / "notebooks/03_judge_caching.ipynb").read_text()
    notebook = nbformat.reads(text.replace('install_from = \\"\\"', f'install_from = \\"{source}\\"'), 4)
    notebook.cells += map(nbformat.v4.new_code_cell, ["syw.reset(globals())", "run.path"])
    folder.mkdir()
    nbformat.write(notebook, folder / "03.ipynb")
    arguments, calls = papermill(python, "03.ipynb", profile="smoke", judge="gemini"), len(server.requests)
    for ending in ("Restart the session", "is not defined"):
        said = call(*arguments, cwd=folder, env=env).stderr[-3000:]
        assert ending in said, said
    assert len(server.requests) > calls


def test_kaggle_with_its_own_profile_made_small(tmp_path, server):
    python = make_host(tmp_path / "host", "3.12", KAGGLE_MODULES)
    must(UV, "build", "--wheel", "--out-dir", tmp_path, "--python", sys.executable, ROOT)
    source = str(next(tmp_path.glob("*.whl")))
    env = host_variables(tmp_path, KAGGLE_KERNEL_RUN_TYPE="Batch", TPU_LIBRARY_PATH=str(tmp_path / "absent.so"))
    env |= ipython_settings(tmp_path / "ipython", DISAGREEING)
    settings = SMALL_KAGGLE | {"sources_dir": write_sources(tmp_path / "sources")}
    run = launch(python, tmp_path / "working", env, server, source=source, profile="kaggle", settings=settings)

    assert (run.settings.dtype, run.settings.policy_mesh_shape, run.settings.overlaps) == ("bfloat16", (2, 4), True)
    assert {"maths", "science", "ideation"} <= {prompt.domain for prompt in run.prompts("train")}
    assert [(row["dropped"], row["judge_model_version"]) for row in run.metrics()] == [(0, "stand-in-1")] * 16
    adapter = safetensors.numpy.load_file(run.path / "export/adapter/adapter_model.safetensors")
    assert all(tensor.any() for tensor in adapter.values())
    # JAX would have warned that the file is missing.
    assert not [path for path in (run.path / "notebooks").iterdir() if "TPU_LIBRARY_PATH" in path.read_text()]
    run_a_notebook_alone(python, tmp_path / "alone", env, server, source)


def test_colab_with_its_own_kernel(tmp_path, server):
    python, source = make_host(tmp_path / "host", "3.13", COLAB_MODULES, COLAB_PINS), f"git+file://{ROOT}"
    env = host_variables(tmp_path, COLAB_RELEASE_TAG="1")
    env |= ipython_settings(tmp_path / "ipython", COLAB_SETTINGS | DISAGREEING)
    launch(python, tmp_path / "working", env, server, source=source, profile="smoke", settings={"judge": "gemini"})
    run_a_notebook_alone(python, tmp_path / "alone", env, server, source)
    assert set(COLAB_PINS) <= set(must(UV, "pip", "freeze", "--python", python).split())
