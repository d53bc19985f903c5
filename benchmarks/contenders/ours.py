"""Our own training loop, logs and all, with the benchmark's prompts and rewards."""

import sys
import tempfile

import jax

from benchmarks.contenders import workload as w
from benchmarks.harness import trainer_for
from support.data.mix import Mix
from support.data.prepare import save_mix
from support.model.loading import load_policy
from support.records import Group, Prompt, Result
from support.run_folder import RunFolder
from support.settings import load_settings
from support.training import loop

gate, work = w.Gate(), w.WORKLOADS[sys.argv[1]]
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: gate.phases.update(["compilations"] if event.endswith("backend_compile_duration") else [])
)
overrides = {
    "run_dir": tempfile.mkdtemp(dir=sys.argv[2]),
    "max_prompt_tokens": work.prompt_tokens,
    "max_new_tokens": w.NEW_TOKENS,
    "prompts_per_step": w.PROMPTS,
    "generations": w.GENERATIONS,
    "lora_rank": w.RANK,
    "lora_layers": 0,
    "warm_start_steps": 0,
    "beta": w.BETA,
    "temperature": w.TEMPERATURE,
    "learning_rate": w.LEARNING_RATE,
    "steps": w.MANY_STEPS,
    "credit": "outcome",
    "checkpoint_every": w.MANY_STEPS,
}
settings = load_settings("laptop", overrides)
run, policy = RunFolder.open(settings), load_policy(settings)
# The other contenders are given plain text, so the chat format is taken off here too.
policy.chat.ask = lambda prompt: policy.chat.encode(prompt.prompt)
policy.chat.opening, policy.chat.stop_tokens = (), work.stop_tokens
save_mix(run, Mix(train=[Prompt(prompt=text, answer="1") for text in work.prompts(policy.chat.encode)]))
trainer = trainer_for(run, policy)
real_score = trainer.scorer.score


def score(groups: list[Group]) -> list[Result]:
    results = real_score(groups)
    lengths = [len(each.tokens) for batch in trainer.progress.pending for group in batch for each in group.samples]
    rewards = iter(gate.rewards(lengths)) if lengths else None
    return [
        result.model_copy(update={"scores": [s.model_copy(update={"reward": next(rewards)}) for s in result.scores]})
        if rewards
        else result
        for result in results
    ]


trainer.scorer.score = score
loop.roll_out = gate.timed("sample", loop.roll_out)
trainer.train()
