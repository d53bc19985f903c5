"""`show-your-work-reward` installs alone, and beside TRL, where `make proofs` has put it."""

import json
import subprocess

import numpy as np
import pytest

from support.facts.layout import tagged
from support.model.files import model_folder
from support.records import Group, Prompt
from tests.helpers import ROOT

pytestmark = pytest.mark.slow
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"


def must(*arguments, cwd):
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_it_scores_in_an_environment_of_its_own_that_is_small_and_has_no_jax(tmp_path):
    must(PEERS_PYTHON, "-m", "venv", "env", cwd=tmp_path)
    must("env/bin/pip", "install", "--quiet", ROOT / "reward", cwd=tmp_path)
    assert "jax" not in must("env/bin/pip", "freeze", cwd=tmp_path)
    assert int(must("du", "-sm", "env", cwd=tmp_path).split()[0]) < 200

    prompt = Prompt(prompt="What is the root of 8?", answer=r"2\sqrt{2}")
    group = Group.of(prompt, [tagged("It holds a square.", answer) for answer in ("sqrt(2) * 2", "sqrt(2)")])
    (tmp_path / "groups.jsonl").write_text(group.model_dump_json())
    result = json.loads(must("env/bin/show-your-work", "score", "groups.jsonl", cwd=tmp_path))
    assert [score["facts"]["correct"] for score in result["scores"]] == [True, False]
    refused = subprocess.run(["env/bin/show-your-work", "run"], capture_output=True, text=True, cwd=tmp_path)
    assert refused.stderr.startswith("This needs ")


def test_it_drives_a_real_trl_step(tmp_path):
    output = must(
        PEERS_PYTHON, ROOT / "tests/proofs/peer.py", "trl", model_folder("tiny-llama"), tmp_path, cwd=tmp_path
    )
    advantages = np.reshape(json.loads(output.splitlines()[-1]), (2, 4))
    assert advantages.any()
    np.testing.assert_allclose(advantages.sum(axis=1), 0, atol=1e-3)
