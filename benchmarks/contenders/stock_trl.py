"""TRL's GRPOTrainer, in float32 and without gradient checkpointing. Runs in the peers' environment."""

import sys

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from benchmarks.contenders import workload as w

gate, work = w.Gate(), w.WORKLOADS[sys.argv[1]]
tokenizer = AutoTokenizer.from_pretrained(w.MODEL)
# TRL ends a row at the tokenizer's own stop token, so that is made the workload's.
tokenizer.eos_token = tokenizer.convert_ids_to_tokens(work.stop_tokens[-1])
config = GRPOConfig(
    output_dir=sys.argv[2],
    per_device_train_batch_size=w.PROMPTS * w.GENERATIONS,
    num_generations=w.GENERATIONS,
    max_completion_length=w.NEW_TOKENS,
    temperature=w.TEMPERATURE,
    beta=w.BETA,
    loss_type="grpo",
    learning_rate=w.LEARNING_RATE,
    max_steps=w.MANY_STEPS,
    generation_kwargs={"eos_token_id": list(work.stop_tokens)},
    gradient_checkpointing=False,
    bf16=False,
    use_cpu=True,
    save_strategy="no",
    report_to="none",
)
trainer = GRPOTrainer(
    AutoModelForCausalLM.from_pretrained(w.MODEL, dtype=torch.float32),
    lambda completion_ids, **_: gate.rewards(list(map(len, completion_ids))),
    config,
    Dataset.from_dict({"prompt": work.prompts(tokenizer.encode)}),
    processing_class=tokenizer,
    peft_config=LoraConfig(r=w.RANK, lora_alpha=2 * w.RANK, target_modules="all-linear"),
)
trainer._generate = gate.timed("sample", trainer._generate)
trainer.train()
