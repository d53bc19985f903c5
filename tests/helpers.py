import functools
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

from support.clock import Clock
from support.records import Group
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.run_folder import RunFolder
from support.settings import load_settings

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("show-your-work"))


def smoke(**overrides):
    return load_settings("smoke", {name: str(v) if isinstance(v, Path) else v for name, v in overrides.items()})


def command(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


@functools.cache
def shipped_rules():
    return LiveRules(ROOT / "params/reward")


def scores(prompt, *completions, judge=None):
    return LocalScorer(shipped_rules(), judge).score([Group.of(prompt, list(completions))])[0].scores


class SimulatedClock(Clock):
    def __init__(self):
        self.time, self.sleeps, self._lock = 0.0, [], threading.Lock()
        super().__init__()

    def now(self):
        return self.time

    def sleep(self, seconds):
        with self._lock:
            self.sleeps.append(seconds)
            self.time += seconds


def trainer_for(policy, folder, clock=None, **overrides):
    from support.reward.setup import make_scorer
    from support.training.loop import Trainer

    run, clock = RunFolder.open(smoke(run_dir=folder, **overrides)), clock or Clock()
    return Trainer(run, policy, make_scorer(run.settings, run.judge_cache, run.reward_versions, clock), clock)


def random_adapters(network, seed=1, scale=0.1):
    """With B at zero, a path that skipped LoRA would pass every test."""
    import jax

    rng = np.random.default_rng(seed)
    return {
        name: jax.device_put(rng.normal(0, scale, shape.shape).astype(np.float32), shape.sharding)
        for name, shape in network.adapter_shapes.items()
    }


def logits_of(network, weights, adapters, tokens):
    import jax
    import jax.numpy as jnp

    rows, width = tokens.shape
    positions = jnp.broadcast_to(jnp.arange(width), (rows, width))
    mask = jnp.broadcast_to(jnp.tri(width, dtype=bool), (rows, width, width))
    hidden, _ = network.hidden(weights, adapters and network.by_layer(adapters), tokens, positions, mask)
    return np.asarray(jax.jit(network.logits)(weights.ends, hidden))


def own_logprobs(policy, adapters, prompt, row):
    import jax

    tokens = np.array([(prompt + row + [0] * 32)[:32]] * 2)
    logprobs = jax.nn.log_softmax(logits_of(policy.network, policy.weights, adapters, tokens)[0] / 0.9)
    return np.array(logprobs)[len(prompt) - 1 + np.arange(len(row)), row]
