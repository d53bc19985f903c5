"""Kaggle's and Colab's secret stores and Pythons. It runs before our dependencies are there, so it imports none."""

import importlib.metadata
import logging
import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

SECRETS = (
    *("GEMINI_API_KEY", "JUDGE_API_KEY", "JUDGE_URL", "EVAL_JUDGE_URL", "JUDGE_EXTRA_BODY", "REWARD_TOKEN"),
    *("HF_TOKEN", "KAGGLE_API_TOKEN", "WANDB_API_KEY"),
)
# What runs the host's notebook. Colab's kernel cannot start under our IPython.
_KERNEL_PACKAGES = re.compile(r"ipy|jupyter|nb|(comm|debugpy|matplotlib-inline|pyzmq|tornado|traitlets)==")
_HOST_PINS = ("UV_CONSTRAINT", "UV_BUILD_CONSTRAINT", "TPU_LIBRARY_PATH")


def _store() -> Callable[[str], str] | None:
    # Kaggle's image is built on Colab's, so it is looked for first.
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        from kaggle_secrets import UserSecretsClient

        return UserSecretsClient().get_secret
    if "COLAB_RELEASE_TAG" in os.environ:
        from google.colab import userdata

        return userdata.get
    return None


def _accelerator_library() -> list[str]:
    if {"ISTPUVM", "TPU_ACCELERATOR_TYPE"} & set(os.environ):
        return ["jax[tpu]"]
    return ["jax[cuda12]"] if Path("/dev/nvidiactl").exists() else []


def finish_install() -> None:
    """Install what this package needs into the kernel's Python. If that changed anything, ask for a restart.

    The host keeps its own Jupyter and IPython.
    """

    def installed() -> set[tuple[str, str]]:
        return {(each.name, each.version) for each in importlib.metadata.distributions()}

    for name in _HOST_PINS:  # uv and JAX would prefer the host's versions to ours.
        os.environ.pop(name, None)
    pins = importlib.metadata.requires("show-your-work") or []
    needed = [each for each in pins if "extra ==" not in each and not _KERNEL_PACKAGES.match(each)]
    before, install = installed(), [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", sys.executable]
    subprocess.run([*install, *needed, *_accelerator_library()], check=True)
    if installed() != before:
        raise RuntimeError("Installed. Restart the session, so that the new versions load, and run all again.")


def load_secrets() -> list[str]:
    """Copy the host's secrets into the environment, and name those that are set.

    Each host has its own errors for a secret that is not attached, and Kaggle's looks like a network
    fault. Whatever needs a missing secret says so later.
    """
    for name in SECRETS:
        try:
            if not os.environ.get(name) and (read := _store()):
                os.environ[name] = read(name)
        except Exception:
            continue
    return [name for name in SECRETS if os.environ.get(name)]


def quieten() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.filterwarnings("ignore", message="IProgress not found")
    warnings.filterwarnings("ignore", message="coroutine .* was never awaited")  # Orbax's, after an interrupt.
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    logging.getLogger("absl").setLevel(logging.ERROR)
    # It warns of any setting that a notebook does not list, and logs the errors that it also raises.
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
