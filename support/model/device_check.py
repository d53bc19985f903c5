"""Check a run's accelerator before a judge is paid. A child process does it, because a claimed TPU is never let go."""

import os
import subprocess
import sys
from collections.abc import Collection

import tenacity

from support.errors import UserError
from support.settings import Settings

BUSY = r"(?is).*(already in use|busy)"
LONGEST_WAIT_SECONDS = 600
_IN_SERIES = "SYW_IN_SERIES"
_JUDGING, _ON_DEVICES = 3, {4, 5, 6}


@tenacity.retry(
    retry=tenacity.retry_if_exception_message(match=BUSY),
    stop=tenacity.stop_after_delay(LONGEST_WAIT_SECONDS),
    wait=tenacity.wait_fixed(10),
    before_sleep=lambda _: print("Waiting for another process to let the devices go.", flush=True),
    reraise=True,
)
def wait_for_devices(settings: Settings) -> None:
    """Raise UserError, with the remedy, unless the settings' devices can be claimed. They are free again afterwards.

    Busy ones are waited for. Each try is a new process, since a back end that has failed once may never start.
    """
    if settings.accelerator == "cpu":
        return
    wanted = settings.accelerator, str(settings.mesh_fsdp * settings.mesh_tp)
    child = subprocess.run([sys.executable, "-P", "-m", __name__, *wanted], capture_output=True, text=True)
    if child.returncode:
        last_words = (child.stderr.strip() or f"exit status {child.returncode}").splitlines()[-1]
        crash = f"JAX crashed while starting the {settings.accelerator.upper()} ({last_words}). Try a new session."
        raise UserError(child.stdout.strip() or crash)


def check_for_series(settings: Settings, notebooks: Collection[int]) -> None:
    """Check the devices if one of these notebooks needs them. The notebooks then make no check of their own."""
    os.environ[_IN_SERIES] = "1"
    # Notebook 01 may sample a batch too, but that comes before any paid call.
    if _ON_DEVICES & set(notebooks) or (_JUDGING in notebooks and "local" in (settings.judge, settings.eval_judge)):
        wait_for_devices(settings)


def check_before_paying(settings: Settings) -> None:
    """In a notebook that is run by itself, check the devices if a paid judge is about to be called."""
    paid = {settings.judge, settings.eval_judge} & {"gemini", "openai"} or settings.reward_url
    # A child could not claim what this kernel already holds.
    bridge = sys.modules.get("jax._src.xla_bridge")
    if paid and _IN_SERIES not in os.environ and not (bridge and bridge.backends_are_initialized()):
        wait_for_devices(settings)


if __name__ == "__main__":
    from support.model.devices import claim_devices

    try:
        claim_devices(sys.argv[1], int(sys.argv[2]))
    except UserError as error:
        print(error)
        sys.exit(1)
