# Gemma 2 2B-IT on a Kaggle TPU v5e-8, inside its nine hours.
profile: kaggle
model: kaggle:google/gemma-2/transformers/gemma-2-2b-it/2
dtype: bfloat16
data: mix
prompt_count: 5000
open_ended_share: 0.7
max_prompt_tokens: 512
max_new_tokens: 1024
lora_rank: 64
lora_alpha: 128
generations: 4
temperature: 0.9
algorithm: max_rl
beta: 0.04
clip: 0.2
learning_rate: 3.0e-6
max_grad_norm: 0.1
epochs: 1
credit: outcome
judge: gemini
# Two batches may be with the judge at once.
judge_concurrency: 16
spending_cap: 20
accelerator: tpu
mesh_fsdp: 2
mesh_tp: 4
chip_memory_gib: 16
prompts_per_step: 8
eval_batch: 32
time_limit_hours: 9
reserve_minutes: 40
checkpoint_every: 25
# With judge: local, these four chips hold the judge and the policy keeps the other four.
judge_devices: 4
local_judge_model: kaggle:google/gemma-3/transformers/gemma-3-12b-it/1
