"""Follow docs/kaggle-and-colab.md on imitations of the two hosts: a bare Python with their secret stores."""

import os
import shutil
import subprocess
import sys

import pytest

from support.run.folder import RunFolder
from tests.helpers import ROOT
from tests.stand_ins import KEY

pytestmark = pytest.mark.slow
UV = os.environ.get("UV", "uv")
SECRET = f"""
def get(name):
    if name != "GEMINI_API_KEY":
        raise ConnectionError(name)
    return {KEY!r}
"""
HOST_MODULES = {
    "kaggle_secrets.py": SECRET + "class UserSecretsClient:\n    get_secret = staticmethod(get)",
    "google/colab/userdata.py": SECRET,
}


def call(*arguments, **options):
    return subprocess.run(arguments, capture_output=True, text=True, **options)


def must(*arguments, **options):
    done = call(*arguments, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]
    return done.stdout


def make_host(folder, version):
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
    must(UV, "pip", "install", "--python", python, "papermill", "ipykernel")
    site = next(folder.glob(f"lib/python{version}/site-packages"))
    for name, source in (HOST_MODULES | {"jax.py": "raise ImportError('the launcher must not import JAX')"}).items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(source)
    return python


@pytest.mark.parametrize(("marker", "version"), [("KAGGLE_KERNEL_RUN_TYPE", "3.12"), ("COLAB_RELEASE_TAG", "3.13")])
def test_from_nothing_to_an_adapter(tmp_path, server, marker, version):
    python, working = make_host(tmp_path / "host", version), tmp_path / "working"
    source = f"git+file://{ROOT}"
    if marker.startswith("KAGGLE"):
        must(UV, "build", "--wheel", "--out-dir", tmp_path, "--python", sys.executable, ROOT)
        source = str(next(tmp_path.glob("*.whl")))
    working.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    env |= {marker: "1", "TMPDIR": str(tmp_path), "JUPYTER_PREFER_ENV_PATH": "1"}

    def execute(notebook, *parameters):
        return python, "-m", "papermill", notebook, tmp_path / "out.ipynb", "-p", "profile", "smoke", *parameters

    must(
        *execute(ROOT / "notebooks/00_launch.ipynb", "-p", "source", source, "-y", "settings: {judge: gemini}"),
        cwd=working,
        env=env,
    )
    run = RunFolder.read(working / "outputs/run")
    assert run.manifest["ending"]["reason"] == "finished"
    assert (run.path / "export/adapter.zip").exists()
    assert {request["headers"]["x-goog-api-key"] for request in server.requests} == {KEY}
    files = [path for path in [*working.rglob("*"), tmp_path / "out.ipynb"] if path.is_file()]
    assert len(files) < 500
    assert not [path for path in files if KEY.encode() in path.read_bytes()]

    # A numbered notebook alone: its first cell installs and asks for a restart, and then it runs.
    alone = tmp_path / "alone" / "03.ipynb"
    alone.parent.mkdir()
    text = (ROOT / "notebooks/03_judge_caching.ipynb").read_text()
    alone.write_text(text.replace('install_from = \\"\\"', f'install_from = \\"{source}\\"'))
    assert "Restart the session" in call(*execute(alone), cwd=alone.parent, env=env).stderr
    calls = len(server.requests)
    must(*execute(alone, "-p", "judge", "gemini"), cwd=alone.parent, env=env)
    assert len(server.requests) > calls
