import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings as hypothesis_settings

from support.hosts import SECRETS, quieten
from tests.helpers import ROOT, smoke
from tests.stand_ins import KEY, StandIn

quieten()
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # Tiny models spend their time compiling.
os.environ["SYW_CACHE_DIR"] = str(ROOT / ".pytest_cache" / "show-your-work")
for name in (*SECRETS, "GOOGLE_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
    os.environ.pop(name, None)
hypothesis_settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
hypothesis_settings.load_profile("quick")


@pytest.fixture(autouse=True)
def fresh_clock():
    """A series that an earlier test ran in this process has left its starting time behind."""
    os.environ.pop("SYW_STARTED_AT", None)


@pytest.fixture(scope="session")
def reference_data():
    if not os.environ.get("SYW_REFERENCE_DATA"):
        pytest.skip("set SYW_REFERENCE_DATA to a folder with cases/ and sources/")
    return Path(os.environ["SYW_REFERENCE_DATA"])


@pytest.fixture(scope="session")
def cases(reference_data):
    return lambda name: [json.loads(line) for line in (reference_data / "cases" / f"{name}.jsonl").open()]


@pytest.fixture
def reward_dir(tmp_path):
    return Path(shutil.copytree(ROOT / "params/reward", tmp_path / "reward"))


@pytest.fixture
def server(monkeypatch):
    with StandIn() as stand_in:
        monkeypatch.setenv("GEMINI_API_KEY", KEY)
        monkeypatch.setenv("JUDGE_API_KEY", KEY)
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", stand_in.url)
        yield stand_in


@pytest.fixture(scope="session")
def policy():
    from support.model.loading import load_policy

    return load_policy(smoke())
