"""Runs in the peers' environment.

`save` writes random checkpoints, `logits` computes with transformers and PEFT, and `trl` takes a real GRPO step.
"""

import json
import sys

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer


def save(jobs_file):
    torch.manual_seed(0)
    for folder, config in json.load(open(jobs_file)).items():  # noqa: PTH123, SIM115
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
        with torch.no_grad():
            for parameter in model.parameters():  # Fresh norms and biases would hide being left out.
                parameter += 0.15 * torch.randn_like(parameter)
        model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="20KB")


def logits(jobs_file, out_file):
    from peft import PeftModel

    found = {}
    for name, job in json.load(open(jobs_file)).items():  # noqa: PTH123, SIM115
        model = AutoModelForCausalLM.from_pretrained(job["model"], dtype=torch.float32, attn_implementation="eager")
        if "adapter" in job:
            model = PeftModel.from_pretrained(model, job["adapter"])
        with torch.no_grad():
            found[name] = model(torch.tensor(job["tokens"])).logits.numpy()
        for index, prompt in enumerate(job.get("prompts", [])):
            options = {"max_new_tokens": job["new_tokens"], "do_sample": False, "eos_token_id": None}
            found[f"{name} {index}"] = model.generate(torch.tensor([prompt]), **options)[0, len(prompt) :].numpy()
    np.savez(out_file, **found)


def trl(folder, scratch):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    from support.reward.adapters import trl_reward
    from support.reward.setup import local_scorer
    from support.settings import load_settings

    tokenizer = AutoTokenizer.from_pretrained(folder)
    reward = trl_reward(local_scorer(load_settings("smoke")), [tokenizer.eos_token_id])
    rows = [
        {"prompt": [{"role": "user", "content": text}], "answer": key}
        for text, key in (("1 + 1?", "2"), ("2 + 2?", "4"))
    ]
    config = GRPOConfig(
        scratch, per_device_train_batch_size=8, num_generations=4, max_completion_length=48, max_steps=1,
        shuffle_dataset=False, use_cpu=True, bf16=False, report_to="none", save_strategy="no",
    )  # fmt: skip
    trainer = GRPOTrainer(
        AutoModelForCausalLM.from_pretrained(folder),
        reward,
        config,
        Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    trainer.train()
    print(json.dumps(list(trainer._logs["advantages"])))


{"save": save, "logits": logits, "trl": trl}[sys.argv[1]](*sys.argv[2:])
