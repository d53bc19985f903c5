# Gemma 2 2B-IT on Colab's one TPU v5e chip. A free session may last only about 90 minutes.
profile: colab
includes: base/gemma.yaml
accelerator: tpu
chip_memory_gib: 16
prompts_per_step: 4
eval_batch: 16
# 314 with a gold answer, for an interval near 5 points either way.
heldout_count: 448
validation_count: 48
time_limit_hours: 1.5
reserve_minutes: 25
checkpoint_every: 20
