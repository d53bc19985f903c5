"""No test here starts an accelerator's back end."""

import importlib.util
import os
import subprocess
import sys

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from support.errors import UserError
from support.model import device_check, devices
from support.settings import load_settings
from tests.helpers import command, smoke


@pytest.fixture
def checks(monkeypatch):
    made = []
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if "SERIES" not in name})
    monkeypatch.setattr(device_check, "wait_for_devices", made.append)
    return made


@pytest.mark.skipif(bool(importlib.util.find_spec("jax_plugins")), reason="CUDA's JAX is installed")
def test_without_cuda_the_run_stops_before_any_notebook_or_paid_call(tmp_path, server):
    done = command("run", "--profile", "gpu", cwd=tmp_path)
    (sentence,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, server.requests) == (1, "", [])
    assert "`make gpu`" in sentence


@pytest.mark.parametrize(
    ("accelerator", "found", "remedy"),
    [
        ("tpu", None, r"jax\[tpu\]==\d"),
        ("gpu", None, "make gpu"),
        ("tpu", RuntimeError("No jellyfish device found."), "Choose a TPU as the session's accelerator"),
        ("gpu", RuntimeError("Unknown backend."), "nvidia-smi"),
        ("tpu", RuntimeError("The TPU is already in use."), "Shut down the other"),
        ("tpu", ["one chip"], "need 8 TPU devices and JAX sees 1"),
    ],
)
def test_each_fault_has_its_own_remedy(monkeypatch, accelerator, found, remedy):
    def start(_):
        if isinstance(found, Exception):
            raise found
        return found

    monkeypatch.delenv("TPU_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: found)
    monkeypatch.setattr(devices, "_start_backend", start)
    with pytest.raises(UserError, match=remedy):
        devices.claim_devices(accelerator, 8)


def test_a_busy_tpu_is_waited_for_from_new_processes_before_this_one_claims_it(monkeypatch):
    events, answers = [], ["The TPU is already in use."] * 30 + [""]

    def child(*_, **__):
        events.append("child")
        return subprocess.CompletedProcess([], len(said := answers.pop(0)), said, "")

    monkeypatch.setattr(subprocess, "run", child)
    monkeypatch.setattr(device_check.wait_for_devices.retry, "sleep", lambda _: None)
    monkeypatch.setattr(jax._src.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(devices, "claim_devices", lambda *_: events.append("claim"))
    devices._claim_for_run(load_settings("kaggle"))
    assert events == ["child"] * 31 + ["claim"]
    answers.append("No jellyfish device found.")
    with pytest.raises(UserError, match="jellyfish"):
        devices._claim_for_run(load_settings("kaggle"))


@pytest.mark.parametrize(
    ("only", "judge", "checked"),
    [([1, 2, 3], "gemini", False), ([1, 2], "local", False), ([3], "local", True), ([3, 6], "gemini", True)],
)
def test_the_series_checks_only_for_notebooks_that_need_devices(checks, monkeypatch, only, judge, checked):
    monkeypatch.delitem(sys.modules, "jax._src.xla_bridge")
    settings = load_settings("kaggle", {"judge": judge})
    device_check.check_for_series(settings, only)
    device_check.check_before_paying(settings)
    assert len(checks) == checked


def test_a_notebook_alone_checks_before_paying_unless_it_holds_the_devices(checks, monkeypatch):
    jax.devices("cpu")
    device_check.check_before_paying(load_settings("gpu"))
    monkeypatch.delitem(sys.modules, "jax._src.xla_bridge")
    device_check.check_before_paying(load_settings("gpu", {"judge": "none"}))
    assert checks == []
    device_check.check_before_paying(load_settings("gpu"))
    assert len(checks) == 1


@pytest.mark.parametrize(
    ("accelerator", "judge_devices", "cached"), [("tpu", 4, False), ("tpu", 0, True), ("gpu", 4, True)]
)
def test_only_a_judge_on_later_tpu_chips_goes_without_the_cache(monkeypatch, accelerator, judge_devices, cached):
    claimed, events = devices.claim_devices("cpu", 8), []
    monkeypatch.setattr(devices, "_claim_for_run", lambda _: claimed)
    jax.jit(lambda x: x + 1)(1)  # JAX has now decided to use the cache.
    jax.monitoring.register_event_listener(listen := lambda event, **_: events.append(event))
    try:
        mesh = devices.judge_mesh(smoke(judge="local", accelerator=accelerator, judge_devices=judge_devices))
        jax.jit(lambda x: x + 2)(jax.device_put(1, devices.everywhere(mesh)))
    finally:
        jax.monitoring.unregister_event_listener(listen)
        jax.config.update("jax_enable_compilation_cache", True)
        compilation_cache.reset_cache()
    assert ("/jax/compilation_cache/compile_requests_use_cache" in events) == cached
