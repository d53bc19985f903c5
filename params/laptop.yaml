# SmolLM2-135M on a CPU, with generated stories: no API key, no data download, no accelerator. GRPO alone teaches it.
profile: laptop
model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: mixed
data: generated
difficulties: [2, 3, 4]
prompt_count: 1000
heldout_count: 200
validation_count: 100
template: "{question}"
worked_example: true
max_prompt_tokens: 211
# Four steps take up to 80 tokens, and six up to 116.
max_new_tokens: 96
eval_max_new_tokens: 128
eval_batch: 100
# Many small steps learn more from a sample than a few large ones.
prompts_per_step: 6
generations: 6
temperature: 0.9
algorithm: max_rl
credit: step
steps: 104
lora_rank: 16
lora_alpha: 32
# With all 30, this rate is unstable.
lora_layers: 15
beta: 0
learning_rate: 4.0e-4
warmup_steps: 2
# The usual 0.9 remembers ten steps, and overshoots in so short a run.
adam_beta1: 0.5
warm_start_learning_rate: 1.0e-3
max_grad_norm: 1.0
remat: false
logit_chunk: 128
checkpoint_every: 13
eval_every: 26
checkpoints_kept: 5
reward_profile: short
