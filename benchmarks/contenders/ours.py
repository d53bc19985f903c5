"""Our own training loop, logs and all, with the benchmark's prompts and rewards."""

import sys
import tempfile
from typing import Any

import jax
from transformers import AutoTokenizer

from benchmarks.contenders import workload as w
from benchmarks.harness import trainer_for
from support.data.mix import Mix
from support.model.chat import shared_length
from support.model.loading import load_policy
from support.records import Group, Prompt, Result, Rollout
from support.run.folder import RunFolder
from support.settings import load_settings
from support.training import loop
from support.training.prompts import save_mix

work = w.Workload.given()
gate = w.Gate(work)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: gate.phases.update(["compilations"] if event.endswith("backend_compile_duration") else [])
)
tokenizer = AutoTokenizer.from_pretrained(w.MODEL)
asked = [tokenizer.encode(text) for text in work.prompts]
prefix = tuple(asked[0][: shared_length(asked)])
overrides = {
    "run_dir": tempfile.mkdtemp(dir=sys.argv[1]),
    "max_prompt_tokens": work.prompt_tokens,
    "max_new_tokens": work.max_new_tokens,
    "prompts_per_step": work.prompts_per_step,
    "generations": work.generations,
    "lora_rank": w.RANK,
    "lora_layers": work.lora_layers,
    "beta": work.beta,
    "temperature": work.temperature,
    "learning_rate": w.LEARNING_RATE,
    "steps": w.MANY_STEPS,
    "credit": "outcome",
    "checkpoint_every": w.MANY_STEPS,
}
if not prefix:  # Narrow rows make attention cheaper, and there is no prefix for each to repeat.
    overrides |= {"rows_per_device": 2, "logit_chunk": 64}
settings = load_settings("laptop", overrides | {"validation_count": 0})
run, policy = RunFolder.open(settings), load_policy(settings)
# The other contenders are given plain text, so the chat format is taken off here too.
policy.chat.ask = lambda prompt: tokenizer.encode(prompt.prompt)
policy.chat.prefix, policy.chat.stop_tokens = prefix, tuple(work.stop_tokens)
save_mix(run, Mix(train=[Prompt(prompt=text, answer="1") for text in work.prompts]))
trainer = trainer_for(run, policy)
real_score, timed_roll_out, lengths = trainer.scorer.score, gate.timed("sample", loop.roll_out), list[int]()


def roll_out(*arguments: Any) -> list[Rollout]:
    rollouts = timed_roll_out(*arguments)
    lengths[:] = [len(each.tokens) for rollout in rollouts for each in rollout.samples]
    return rollouts


def score(groups: list[Group]) -> list[Result]:
    results = real_score(groups)
    rewards = iter(gate.rewards(lengths)) if lengths else None
    return [
        result.model_copy(update={"scores": [s.model_copy(update={"reward": next(rewards)}) for s in result.scores]})
        if rewards
        else result
        for result in results
    ]


trainer.scorer.score = score
loop.roll_out = roll_out
trainer.train()
