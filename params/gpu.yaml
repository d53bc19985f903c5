# Gemma 2 2B-IT on one GPU of 24 GB or more. JAX takes three quarters of a card unless told otherwise.
profile: gpu
includes: base/gemma.yaml
accelerator: gpu
chip_memory_gib: 18
prompts_per_step: 4
eval_batch: 16
checkpoint_every: 25
