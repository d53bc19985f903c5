# The recipe for Gemma 2 2B-IT. `kaggle`, `colab` and `gpu` include it, and add their devices and time.
model: google/gemma-2-2b-it
dtype: bfloat16
data: mix
prompt_count: 5000
open_ended_share: 0.7
# Of these, 493 have a gold answer. That puts the 95% interval of a change in correctness near 4 points either way.
heldout_count: 704
heldout_open_ended_share: 0.3
validation_count: 128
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
# The default is no better than chance, and Gemma 3 12B needs chips of its own.
local_judge_model: ""
spending_cap: 20
