"""Kaggle's and Colab's secret stores. The launcher runs this file outside the package, so it imports none of it."""

import os
from collections.abc import Callable

SECRETS = ("GEMINI_API_KEY", "JUDGE_API_KEY", "REWARD_TOKEN", "HF_TOKEN", "KAGGLE_API_TOKEN")


def _store() -> Callable[[str], str] | None:
    # Kaggle's image is built on Colab's, so it is looked for first.
    if "KAGGLE_KERNEL_RUN_TYPE" in os.environ:
        from kaggle_secrets import UserSecretsClient

        return UserSecretsClient().get_secret
    if "COLAB_RELEASE_TAG" in os.environ:
        from google.colab import userdata

        return userdata.get
    return None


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
