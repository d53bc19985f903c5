"""TRL's GRPOTrainer, without gradient checkpointing. Runs in the peers' environment."""

import sys

from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from benchmarks.contenders import workload as w

work = w.Workload.given()
gate = w.Gate(work)
groups_a_pass, dtype = w.peer_options()
tokenizer = AutoTokenizer.from_pretrained(w.MODEL)
# TRL ends a row at the tokenizer's own stop token, so that is made the workload's.
tokenizer.eos_token = tokenizer.convert_ids_to_tokens(work.stop_tokens[-1])
config = GRPOConfig(
    output_dir=sys.argv[1],
    per_device_train_batch_size=groups_a_pass * work.generations,
    gradient_accumulation_steps=work.prompts_per_step // groups_a_pass,
    num_generations=work.generations,
    max_completion_length=work.max_new_tokens,
    temperature=work.temperature,
    beta=work.beta,
    loss_type="grpo",
    learning_rate=w.LEARNING_RATE,
    max_steps=w.MANY_STEPS,
    generation_kwargs={"eos_token_id": list(work.stop_tokens)},
    gradient_checkpointing=False,
    bf16=dtype == "bfloat16",
    use_cpu=True,
    save_strategy="no",
    report_to="none",
)
adapted = rf".*\.({'|'.join(map(str, range(w.LAYERS - work.lora_layers, w.LAYERS)))})\..*_proj"
trainer = GRPOTrainer(
    AutoModelForCausalLM.from_pretrained(w.MODEL, dtype=dtype),
    lambda completion_ids, **_: gate.rewards(list(map(len, completion_ids))),
    config,
    Dataset.from_dict({"prompt": work.prompts}),
    processing_class=tokenizer,
    peft_config=LoraConfig(r=w.RANK, lora_alpha=2 * w.RANK, target_modules=adapted),
)
trainer._generate = gate.timed("sample", trainer._generate)
trainer.train()
