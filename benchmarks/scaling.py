"""`make bench-scaling`: what ten times the prompts, completion length or steps cost outside the model."""

import csv
import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import scratch_run, trainer_for
from benchmarks.loopback import loopback_gemini
from support.data.generated import generate
from support.data.mix import build_mix
from support.evaluation.audit import Audit, audit
from support.evaluation.plots import training_curves
from support.facts.layout import tagged
from support.grpo import token_advantages
from support.model.chat import Chat
from support.model.loading import load_policy
from support.records import Group, Prompt
from support.reward.scoring import replay
from support.reward.setup import local_scorer
from support.run.folder import RunFolder
from support.settings import load_settings
from support.training.prompts import save_mix

PROMPTS, SENTENCES, STEPS = 2_000, 40, 300
ROUNDS = 5
Job = Callable[[], Any]
TEXTS: dict[str, Callable[[int], str]] = {
    "true equations": lambda n: f"Then we have {n + 7} + 1 = {n + 8} pens.\n",
    "false equations, taken back at the end": lambda n: f"Then we have {n + 7} + 2 = {n} pens.\n",
    "one unbroken line": lambda n: f"and after pen number {n} comes another one, ",
    "a loop": lambda _: "Let me count the pens again. ",
}


def compare(name: str, once: Job, tenfold: Job) -> None:
    """The small job runs ten times over, so that both are timed for as long, and they take turns."""
    rounds = [(timeit.timeit(once, number=10) / 10, timeit.timeit(tenfold, number=1)) for _ in range(ROUNDS)]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(after / before for before, after in rounds)
    print(f"{name}: {1000 * small:.1f} ms, then {1000 * large:.1f} ms: {ratio:.1f} times", flush=True)


def preparing(overrides: dict[str, Any]) -> Job:
    chat = Chat.for_policy(load_settings("laptop"))  # Loading it is a fixed cost, which would flatter the ratio.

    def job() -> None:
        with scratch_run("laptop", overrides) as run:
            save_mix(run, build_mix(run.settings, lambda prompt: len(chat.ask(prompt))))
            run.prompts("train")

    return job


def own_file(folder: str, count: int) -> str:
    path = Path(folder, f"{count}.csv")
    with path.open("w", newline="") as file:
        rows = ((problem.prompt, problem.answer) for problem in generate(count, [1], 0, held_out=False))
        csv.writer(file).writerows([("question", "answer"), *rows])
    return str(path)


def data() -> None:
    sizes = (PROMPTS, 10 * PROMPTS)
    compare(f"{PROMPTS} generated prompts", *(preparing({"prompt_count": count}) for count in sizes))
    with tempfile.TemporaryDirectory() as folder:
        files = [own_file(folder, count) for count in sizes]
        compare(f"{PROMPTS} prompts from a file", *(preparing({"prompts_file": file}) for file in files))


def reward() -> None:
    """From tokens to advantages: decoding with spans, the facts, the rules and thought-level credit."""
    settings = load_settings("laptop", {"credit": "thought"})
    chat, scorer = Chat.for_policy(settings), local_scorer(settings)
    prompt = Prompt(prompt="Ann has 7 pens and gets 2 more. How many now?", answer="9")

    def crediting(sentence: Callable[[int], str], count: int) -> Job:
        tokens = chat.encode(tagged("".join(map(sentence, range(count))) + "Wait, it is 7 + 2 = 9.", "9"))

        def job() -> None:
            texts, spans = zip(*(chat.decode(tokens) for _ in range(settings.generations)), strict=True)
            (result,) = scorer.score([Group.of(prompt, list(texts))])
            token_advantages(texts, spans, result.scores, settings)

        return job

    for name, sentence in TEXTS.items():
        compare(
            f"A group with {SENTENCES} sentences of {name}",
            *(crediting(sentence, count) for count in (SENTENCES, 10 * SENTENCES)),
        )


def train(run: RunFolder) -> None:
    """A tiny model, so that the logs, the judge's client, the audit and the checkpoints are much of a step."""
    watcher, seconds, resident = Audit(run), [], []

    def on_step(metrics: dict[str, Any]) -> None:
        server.requests.clear()
        watcher.watch(metrics)
        seconds.append(timeit.default_timer())
        resident.append(psutil.Process().memory_info().rss / 1e6)

    with loopback_gemini() as server:
        trainer_for(run, load_policy(run.settings)).train(on_step)
    print(f"A run of {len(seconds)} steps")
    for end in range(STEPS, len(seconds) + 1, 3 * STEPS):
        start = end - STEPS
        pace, held = (seconds[end - 1] - seconds[start]) / (STEPS - 1), max(resident[start:end])
        print(f"Steps {start + 1}-{end}: {1000 * pace:.0f} ms a step, {held:.0f} MB resident", flush=True)


def logs() -> None:
    overrides = {"mesh_fsdp": 1, "mesh_tp": 1, "checkpoint_every": 25, "learning_rate": 1e-4}
    overrides |= {"judge": "gemini", "judge_requests_per_minute": 1e6}

    def reading(run: RunFolder) -> Job:
        scorer = local_scorer(run.settings.model_copy(update={"judge": "none"}))
        return lambda: (audit(run), training_curves(run.metrics()), list(replay(run.rollouts(), scorer)))

    with (
        scratch_run("smoke", overrides | {"steps": 10 * STEPS}) as long,
        scratch_run("smoke", overrides | {"steps": STEPS}) as short,
    ):
        train(long)
        train(short)
        compare(f"Audit, curves and replay of {STEPS} steps", reading(short), reading(long))


if __name__ == "__main__":
    data()
    reward()
    logs()
