"""Claim the devices that the settings expect, and lay them out as a mesh."""

import importlib.util
import os
import re
import resource
import sys

import jax
import numpy as np
import tenacity
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from support.errors import UserError
from support.model.device_check import BUSY, wait_for_devices
from support.model.tiny import cache_folder
from support.settings import Settings

AXES = ("fsdp", "tp")
AnyMesh = Mesh | AbstractMesh
_IF_BUSY = "Shut down the other notebook or program that uses it, and try again."
_IF_ABSENT = {
    "cpu": "Restart this kernel.",
    "tpu": "Choose a TPU as the session's accelerator. If it is chosen, start a new session: a host may give none.",
    "gpu": "Check that `nvidia-smi` lists a GPU with free memory, or choose the profile that matches this machine.",
}


def claim_devices(accelerator: str, count: int) -> list[jax.Device]:
    """Start JAX and return `count` devices of this kind. Raises UserError if there are not that many.

    On a CPU they are virtual. An accelerator never falls back to the CPU.
    """
    _require_library(accelerator)
    jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
    # With a limit, JAX also locks the cache, so two notebooks never read each other's half-written entry.
    jax.config.update("jax_compilation_cache_max_size", 4 << 30)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    try:
        if accelerator == "cpu":
            # On a TPU host, starting the TPU back end would lock out the notebook that needs it.
            jax.config.update("jax_platforms", "cpu")
            if count > max(jax.config.values["jax_num_cpu_devices"], 1):
                jax.config.update("jax_num_cpu_devices", count)
        devices = _start_backend(accelerator)
    except RuntimeError as error:
        remedy = _IF_BUSY if re.match(BUSY, str(error)) else _IF_ABSENT[accelerator]
        raise UserError(f"JAX could not start {count} {accelerator.upper()} device(s): {error} {remedy}") from None
    if len(devices) < count:
        raise UserError(
            f"These settings need {count} {accelerator.upper()} devices and JAX sees {len(devices)}. "
            "Choose the profile that matches this machine."
        )
    return devices[:count]


def make_mesh(devices: list[jax.Device], fsdp: int, tp: int) -> Mesh:
    # Not jax.make_mesh, whose default Explicit axes Tunix's models cannot run under.
    return Mesh(np.array(devices).reshape(fsdp, tp), AXES)


def policy_mesh(settings: Settings) -> Mesh:
    """A mesh of the run's first devices."""
    fsdp, tp = settings.policy_mesh_shape
    return make_mesh(_claim_for_run(settings)[: fsdp * tp], fsdp, tp)


def judge_mesh(settings: Settings) -> Mesh:
    """A mesh of the run's last `judge_devices` devices, or of the policy's first if the judge has none of its own.

    On TPU chips that leave out the first, this process stops using the compilation cache.
    """
    devices = _claim_for_run(settings)
    chosen = devices[-settings.judge_devices :] if settings.judge_devices else devices[:1]
    if settings.accelerator == "tpu" and devices[0] not in chosen:
        # A cached program can halt such chips (jax-ml/jax#38004). JAX has one switch a process, and reads it once.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
    return make_mesh(chosen, 1, len(chosen))


def by_rows(mesh: AnyMesh) -> NamedSharding:
    """The sharding that splits an array's first axis over `fsdp`."""
    return NamedSharding(mesh, PartitionSpec("fsdp"))


def everywhere(mesh: AnyMesh) -> NamedSharding:
    """The sharding that replicates an array on every device."""
    return NamedSharding(mesh, PartitionSpec())


def describe_hardware(mesh: AnyMesh) -> dict[str, str]:
    """The mesh's `devices`, and the `peak_memory` that this process has used on them, in words."""
    devices = list(mesh.devices.flat)
    if counts := [stats for device in devices if (stats := device.memory_stats())]:
        peak = max(stats["peak_bytes_in_use"] for stats in counts)
        memory = f"{peak / 2**30:.1f} GiB a device, of {counts[0]['bytes_limit'] / 2**30:.1f}"
    else:  # A CPU keeps no count of its own.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        memory = f"{peak / 2**30:.1f} GiB for the whole process"
    return {"devices": f"{len(devices)} x {devices[0].device_kind}", "peak_memory": memory}


def _claim_for_run(settings: Settings) -> list[jax.Device]:
    if settings.accelerator == "tpu" and not jax._src.xla_bridge.backends_are_initialized():
        wait_for_devices(settings)  # The notebook before this one may still hold them.
    return claim_devices(settings.accelerator, settings.mesh_fsdp * settings.mesh_tp)


def _require_library(accelerator: str) -> None:
    """Raise UserError if JAX's library for this accelerator is not installed. A plain install has neither."""
    if accelerator == "tpu" and not (importlib.util.find_spec("libtpu") or os.environ.get("TPU_LIBRARY_PATH")):
        missing = f"libtpu is not installed. On a TPU machine, run `pip install 'jax[tpu]=={jax.__version__}'`"
    elif accelerator == "gpu" and not importlib.util.find_spec("jax_plugins"):
        missing = f"JAX is installed without CUDA. Run `make gpu`, or `pip install 'jax[cuda12]=={jax.__version__}'`"
    else:
        return
    kind = accelerator.upper()
    raise UserError(f"These settings need a {kind}, and {missing}. Without a {kind}, choose another profile.")


# Kaggle can keep a TPU claimed for 30 seconds after its process has ended, be that only the one that waited for it.
@tenacity.retry(
    retry=tenacity.retry_if_exception_message(match=BUSY),
    stop=tenacity.stop_after_attempt(10),
    wait=tenacity.wait_fixed(5),
    reraise=True,
)
def _start_backend(accelerator: str) -> list[jax.Device]:
    if accelerator == "tpu" and not jax._src.xla_bridge.backends_are_initialized():
        # Named outright, a TPU that cannot start raises, and the next attempt starts afresh.
        jax.config.update("jax_platforms", "tpu,cpu")
    return jax.devices(accelerator)
