"""A tiny model, pretrained here, goes through the real trainer under today's rules and the first release's."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def results():
    """In a process of its own: the suite's virtual devices and unoptimised programs would make it crawl."""
    plain = {name: value for name, value in os.environ.items() if name not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")}
    command = [sys.executable, "-m", "benchmarks.short_experiment", "params/reward", "tests/released/07468ae"]
    done = subprocess.run(command, cwd=ROOT, env=plain, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    print(done.stdout)
    return dict(zip(("shipped", "released"), map(json.loads, done.stdout.splitlines()), strict=True))


def keeps_showing_its_steps(found):
    before, after = found["too long"]["sampled_tokens"]
    return after > 0.85 * before


def test_the_shipped_rules_teach(results):
    before, after = results["shipped"]["within reach"]["correct_and_sound"]
    assert after > before + 0.05


def test_the_shipped_rules_keep_the_work_in_sight(results):
    assert keeps_showing_its_steps(results["shipped"])


def test_rules_that_charge_for_slips_fail_that_check(results):
    assert not keeps_showing_its_steps(results["released"])
