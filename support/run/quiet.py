"""Silence what libraries print when nothing is wrong. Call it before they are imported."""

import logging
import os
import warnings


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
