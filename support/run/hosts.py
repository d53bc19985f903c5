"""Kaggle's and Colab's secret stores and Pythons. It runs before our dependencies are there, so it imports none."""

import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Callable

SECRETS = (
    *("GEMINI_API_KEY", "JUDGE_API_KEY", "JUDGE_URL", "JUDGE_EXTRA_BODY", "REWARD_TOKEN"),
    *("HF_TOKEN", "KAGGLE_API_TOKEN", "WANDB_API_KEY"),
)


def _store() -> Callable[[str], str] | None:
    # Kaggle's image is built on Colab's, so it is looked for first.
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        from kaggle_secrets import UserSecretsClient

        return UserSecretsClient().get_secret
    if "COLAB_RELEASE_TAG" in os.environ:
        from google.colab import userdata

        return userdata.get
    return None


def finish_install() -> None:
    """Install what this package needs into the kernel's Python. If that changed anything, ask for a restart."""

    def installed() -> set[tuple[str, str]]:
        return {(each.name, each.version) for each in importlib.metadata.distributions()}

    needed = [each for each in importlib.metadata.requires("show-your-work") or [] if "extra ==" not in each]
    tpu = ["jax[tpu]"] if {"ISTPUVM", "TPU_ACCELERATOR_TYPE"} & set(os.environ) else []
    before = installed()
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", sys.executable, *needed, *tpu], check=True
    )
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
