# SmolLM2-135M on a CPU, with generated problems: no key, no data download, no accelerator.
profile: laptop
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: generated
difficulties: [1]
prompt_count: 1000
heldout_count: 200
template: "{question}"
worked_example: true
max_prompt_tokens: 128
max_new_tokens: 40
eval_max_new_tokens: 64
eval_batch: 100
prompts_per_step: 4
# A model this small learns to choose its operation from worked solutions, and not from a few minutes of GRPO.
warm_start_steps: 10
warm_start_learning_rate: 1.0e-3
steps: 16
lora_rank: 16
lora_alpha: 32
lora_layers: 15
beta: 0.02
# Among wrong answers, the tiers favour the one that attempts least. This leaves such groups without a signal.
noise_floor: 0.5
learning_rate: 1.5e-4
warmup_steps: 2
max_grad_norm: 1.0
remat: false
logit_chunk: 64
rows_per_device: 2
merge_for_decoding: true
checkpoint_every: 8
reward_profile: short
