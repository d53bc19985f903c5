# Gemma 2 2B-IT on a Kaggle TPU v5e-8, inside its nine hours.
profile: kaggle
includes: base/gemma.yaml
model: kaggle:google/gemma-2/transformers/gemma-2-2b-it/2
# Two batches may be with the judge at once.
judge_concurrency: 16
accelerator: tpu
mesh_fsdp: 2
mesh_tp: 4
chip_memory_gib: 16
prompts_per_step: 8
eval_batch: 32
# One pass would leave most of the session unused.
epochs: auto
time_limit_hours: 9
reserve_minutes: 60
checkpoint_every: 25
# With judge: local, these four chips hold the judge and the policy keeps the other four.
judge_devices: 4
local_judge_model: kaggle:google/gemma-3/transformers/gemma-3-12b-it/1
