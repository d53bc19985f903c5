# SmolLM2-135M on a CPU, with generated problems: no API key, no data download, no accelerator. GRPO alone teaches it.
profile: laptop
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: generated
difficulties: [1]
prompt_count: 1000
heldout_count: 200
validation_count: 50
template: "{question}"
worked_example: true
max_prompt_tokens: 128
# A tighter cap cuts off honest work, and the model learns to drop the tags to stay under it.
max_new_tokens: 40
eval_max_new_tokens: 64
eval_batch: 50
prompts_per_step: 12
generations: 6
# Hotter, a model this small spends its samples on nonsense.
temperature: 0.7
algorithm: max_rl
steps: 24
lora_rank: 16
lora_alpha: 32
lora_layers: 15
beta: 0
learning_rate: 3.0e-4
warmup_steps: 2
# The usual 0.9 remembers ten steps. In so short a run it overshoots, and trades addition for subtraction.
adam_beta1: 0.5
warm_start_learning_rate: 1.0e-3
max_grad_norm: 1.0
remat: false
logit_chunk: 128
merge_for_decoding: true
checkpoint_every: 6
eval_every: 6
checkpoints_kept: 5
reward_profile: short
