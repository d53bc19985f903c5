"""The experiment in brief: one seeded run in which SmolLM2 learns stories of several steps from step credit."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

SCRIPT = """
import json
from benchmarks import arms, experiment

(trained,) = arms.run_arm(experiment.ARMS[experiment.STEP], 4e-4, arms.TUNING_SEED, [40], "tuning").values()
print(json.dumps({"base": arms.measures(None, "tuning"), "step credit": trained}))
"""


def test_step_credit_teaches():
    """In a process of its own: the suite's virtual devices and unoptimised programs would make it crawl."""
    plain = {name: value for name, value in os.environ.items() if name not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")}
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, env=plain, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    print(done.stdout)
    found = {name: each["every_step_right"] for name, each in json.loads(done.stdout.splitlines()[-1]).items()}
    assert found["step credit"] > found["base"] + 0.1
