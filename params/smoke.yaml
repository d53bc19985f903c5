# A tiny random Gemma 2 on eight virtual devices, laid out as in `kaggle`. It learns nothing.
# It has no bfloat16, judge, overlap or mix: `make proofs` rehearses those with `kaggle` itself, made small.
profile: smoke
model: tiny-gemma2
mesh_fsdp: 2
mesh_tp: 4
data: generated
difficulties: [1]
prompt_count: 16
heldout_count: 4
validation_count: 2
template: "{question}"
max_prompt_tokens: 192
max_new_tokens: 16
eval_batch: 2
prompts_per_step: 2
steps: 4
lora_rank: 4
lora_alpha: 8
learning_rate: 1.0e-2
warmup_steps: 1
logit_chunk: 16
checkpoint_every: 2
eval_every: 2
reward_profile: smoke
local_judge_model: tiny-gemma2
judge_devices: 4
