import nbformat
import pytest

from support.errors import UserError
from support.run.folder import RunFolder
from support.run.series import execute
from tests.helpers import command, smoke
from tests.imitation_hosts import COLAB_SETTINGS, ipython_settings


def give_settings(monkeypatch, folder, settings):
    for name, value in ipython_settings(folder / "ipython", settings).items():
        monkeypatch.setenv(name, value)


def execute_cell(folder, source):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, folder / "one.ipynb")
    execute(folder / "one.ipynb", RunFolder.open(smoke(run_dir=folder / "run")), {})


def test_a_kernel_starts_under_colabs_settings(tmp_path, monkeypatch, capfd):
    give_settings(monkeypatch, tmp_path, COLAB_SETTINGS)
    execute_cell(tmp_path, "print(6 * 7)")
    assert capfd.readouterr() == ("42\n", "")


def test_a_kernel_that_dies_at_start_is_one_sentence(tmp_path, monkeypatch):
    give_settings(monkeypatch, tmp_path, {"IPKernelApp.outstream_class": "absent.Stream"})
    done = command("run", "--profile", "smoke", "--only", "2", cwd=tmp_path)
    (sentence,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "02_reward_tiers.ipynb did not start (ModuleNotFoundError: No module named 'absent')" in sentence


def test_a_kernel_that_dies_later_keeps_its_last_words(tmp_path, monkeypatch, capfd):
    give_settings(monkeypatch, tmp_path, {"IPKernelApp.capture_fd_output": False})
    with pytest.raises(UserError, match="was killed"):
        execute_cell(tmp_path, "import os; os.write(2, b'Check failed'); os._exit(1)")
    assert "Check failed" in capfd.readouterr().err
