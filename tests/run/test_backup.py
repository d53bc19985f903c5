"""The backup on a disk like Google Drive, where whatever is deleted or renamed over goes to a bin."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from support.judge.client import VerdictCache
from support.run import backup
from support.run.folder import RunFolder
from support.run.manifest import saved_steps
from tests.helpers import files_in, smoke

LARGE = 50_000


class Killed(BaseException):
    pass


class Drive:
    """Counts the bin's bytes and notes each copy. After `operations_left`, it is as if the machine were gone."""

    def __init__(self, path, monkeypatch):
        self.path, self.binned, self.copied, self.operations_left = path, 0, [], float("inf")
        monkeypatch.setattr(shutil, "_use_fd_functions", False)  # So that rmtree names whole paths.
        for name in ("unlink", "rename", "replace", "truncate", "rmdir"):
            monkeypatch.setattr(os, name, self._watched(name, getattr(os, name)))
        monkeypatch.setattr(shutil, "copyfile", self._watched("copyfile", shutil.copyfile))

    def _watched(self, name, operation):
        def watched(*arguments, **options):
            file = Path(arguments[name in ("rename", "replace", "copyfile")])
            if file.is_relative_to(self.path):
                self.operations_left -= 1
                if self.operations_left < 0:
                    if name == "copyfile":
                        file.write_text("cut sho")
                    raise Killed
                if name == "copyfile":
                    self.copied.append(Path(arguments[0]).name)
                elif name in ("unlink", "rename", "replace") and file.is_file():
                    self.binned += file.stat().st_size
            return operation(*arguments, **options)

        return watched


@pytest.fixture
def run(tmp_path):
    run = RunFolder.open(smoke(run_dir=tmp_path / "run"))
    advance(run, 1)
    return run


@pytest.fixture
def drive(tmp_path, monkeypatch):
    return Drive(tmp_path / "drive", monkeypatch)


def advance(run, step):
    """Change the run's files as a step does that keeps one checkpoint."""
    files = {f"checkpoints/actor/{step}/{name}": str(step) for name in ("progress.json", "adam/d/0")}
    files |= {"rollouts.jsonl": "x" * step, "export/adapter/weights": str(step), "prompts/train.jsonl": "p"}
    if step > 1:
        (run.checkpoints / str(step - 1)).rename(run.path.parent / f"pruned {step}")
    for name, text in files.items():
        (run.path / name).parent.mkdir(parents=True, exist_ok=True)
        (run.path / name).write_text(text * LARGE)
    VerdictCache(run.judge_cache).put(str(step), "v" * LARGE, "")
    run.note(step=step)


def test_only_the_manifest_reaches_the_bin(run, drive):
    manifests = 0
    for step in range(2, 6):
        assert backup.mirror(run.path, drive.path) is None
        manifests += (run.path / "manifest.json").stat().st_size
        advance(run, step)
    assert saved_steps(drive.path) == [4]
    assert drive.binned < manifests


def test_what_has_not_changed_is_not_copied_again(run, drive):
    backup.mirror(run.path, drive.path)
    drive.copied.clear()
    (run.path / "export/adapter/weights").write_text("2" * LARGE)
    backup.mirror(run.path, drive.path)
    assert drive.copied == ["weights"]


def test_a_copy_cut_short_anywhere_can_be_resumed_and_is_put_right(run, drive, tmp_path):
    backup.mirror(run.path, tmp_path / "earlier")
    advance(run, 2)
    backup.mirror(run.path, tmp_path / "later")
    found = set()
    for operations in itertools.count():
        drive.path = shutil.copytree(tmp_path / "earlier", tmp_path / f"drive {operations}")
        drive.operations_left = operations
        try:
            backup.mirror(run.path, drive.path)
            break
        except Killed:
            drive.operations_left = float("inf")
        restored = RunFolder.open(smoke(run_dir=tmp_path / f"restored {operations}", backup_dir=drive.path))
        found.add(step := restored.saved_steps[-1])
        assert (restored.checkpoints / f"{step}/adam/d/0").read_text() == str(step) * LARGE
        assert (restored.path / "rollouts.jsonl").read_text().startswith("x" * step * LARGE)
        assert VerdictCache(restored.judge_cache).get(str(step))
        assert set(files_in(restored.path / "export").values()) in ({b"1" * LARGE}, {b"2" * LARGE})
        backup.mirror(run.path, drive.path)
        assert files_in(drive.path) == files_in(tmp_path / "later")
    assert found == {1, 2}


def test_a_linked_copy_of_the_backup_is_not_emptied(run, tmp_path):
    backup.mirror(run.path, tmp_path / "drive")
    kept = shutil.copytree(tmp_path / "drive", tmp_path / "kept", copy_function=os.link)
    before = files_in(kept)
    advance(run, 2)
    backup.mirror(run.path, tmp_path / "drive")
    assert files_in(kept) == before
