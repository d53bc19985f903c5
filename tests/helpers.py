import contextlib
import functools
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import uvicorn

from support.records import Group, Prompt, Rollout, Sample
from support.reward import service
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.settings import load_settings

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("show-your-work"))
# The one that people copy.
(COUNTDOWN_CHECK,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-task.md").read_text(), re.DOTALL)


def smoke(**overrides):
    return load_settings("smoke", {name: str(v) if isinstance(v, Path) else v for name, v in overrides.items()})


def command(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


@functools.cache
def shipped_rules():
    return LiveRules(ROOT / "params/reward")


def scores(prompt, *completions, judge=None):
    return LocalScorer(shipped_rules(), judge).score([Group.of(prompt, list(completions))])[0].scores


@contextlib.contextmanager
def serving(scorer, token=""):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(service.make_app(scorer, token), log_level="error"))
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            web.should_exit = True
            thread.join()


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


def trainer_for(policy, folder, clock=None, functions=None, **overrides):
    """It does not validate unless `eval_every` is given."""
    from support.reward.setup import make_scorer
    from support.training.loop import Trainer

    run, clock = RunFolder.open(smoke(run_dir=folder, **{"eval_every": 0} | overrides)), clock or Clock()
    scorer = make_scorer(run.settings, run.judge_cache, run.reward_versions, clock)
    return Trainer(run, policy, scorer, clock, **functions or {})


class Crash(Exception):
    pass


def crash_at(step):
    def on_step(metrics):
        if metrics["step"] == step:
            raise Crash

    return on_step


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rollout_of(prompt, completions, logprobs=None):
    logprobs = logprobs or [[-5.6] * len(tokens) for tokens in completions]
    samples = [Sample(tokens, list(values), True) for tokens, values in zip(completions, logprobs, strict=True)]
    return Rollout(Group.of(Prompt(prompt="?"), [""] * len(samples)), prompt, samples, [])


def same(first, second):
    import jax

    return jax.tree.all(jax.tree.map(np.array_equal, jax.device_get(first), jax.device_get(second)))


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
    return np.asarray(jax.jit(network.logits)(weights.non_layer, hidden))


def own_logprobs(policy, adapters, prompt, row):
    import jax

    tokens = np.array([(prompt + row + [0] * 32)[:32]] * 2)
    logprobs = jax.nn.log_softmax(logits_of(policy.network, policy.weights, adapters, tokens)[0] / 0.9)
    return np.array(logprobs)[len(prompt) - 1 + np.arange(len(row)), row]
