"""Claim the devices that the settings expect, and lay them out as a mesh."""

import jax
import numpy as np
import tenacity
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from support.errors import UserError
from support.model.cache_folder import cache_folder
from support.settings import Settings

AXES = ("fsdp", "tp")
AnyMesh = Mesh | AbstractMesh


def claim_devices(accelerator: str, count: int) -> list[jax.Device]:
    """Start JAX and return `count` devices of this kind. Raises UserError if there are not that many.

    On a CPU they are virtual. An accelerator never falls back to the CPU.
    """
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
        raise UserError(
            f"JAX could not start {count} {accelerator.upper()} device(s): {error} "
            "Check the session's accelerator, shut down any other notebook that uses it, and restart this kernel."
        ) from None
    if len(devices) < count:
        raise UserError(
            f"These settings need {count} {accelerator.upper()} devices and JAX sees {len(devices)}. "
            "Choose the profile that matches this machine."
        )
    return devices[:count]


# Kaggle keeps a TPU claimed for up to 30 seconds after its process has ended.
@tenacity.retry(
    retry=tenacity.retry_if_exception_message(match=r"(?is).*(already in use|busy)"),
    stop=tenacity.stop_after_attempt(10),
    wait=tenacity.wait_fixed(5),
    reraise=True,
)
def _start_backend(accelerator: str) -> list[jax.Device]:
    if accelerator == "tpu" and not jax._src.xla_bridge.backends_are_initialized():
        # Named outright, a TPU that cannot start raises, and the next attempt starts afresh.
        jax.config.update("jax_platforms", "tpu,cpu")
    return jax.devices(accelerator)


def make_mesh(devices: list[jax.Device], fsdp: int, tp: int) -> Mesh:
    # Not jax.make_mesh, whose default Explicit axes Tunix's models cannot run under.
    return Mesh(np.array(devices).reshape(fsdp, tp), AXES)


def _claim_for_run(settings: Settings) -> list[jax.Device]:
    return claim_devices(settings.accelerator, settings.mesh_fsdp * settings.mesh_tp)


def policy_mesh(settings: Settings) -> Mesh:
    fsdp, tp = settings.policy_mesh_shape
    return make_mesh(_claim_for_run(settings)[: fsdp * tp], fsdp, tp)


def judge_mesh(settings: Settings) -> Mesh:
    """A mesh of the run's last `judge_devices` devices, or of the policy's first if the judge has none of its own."""
    devices = _claim_for_run(settings)
    chosen = devices[-settings.judge_devices :] if settings.judge_devices else devices[:1]
    return make_mesh(chosen, 1, len(chosen))


def by_rows(mesh: AnyMesh) -> NamedSharding:
    """The sharding that splits an array's first axis over `fsdp`."""
    return NamedSharding(mesh, PartitionSpec("fsdp"))


def everywhere(mesh: AnyMesh) -> NamedSharding:
    """The sharding that replicates an array on every device."""
    return NamedSharding(mesh, PartitionSpec())
