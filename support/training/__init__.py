"""Training. A step reads in `loop`, `learner` and `support.grpo`; `session` and the rest surround the steps."""
