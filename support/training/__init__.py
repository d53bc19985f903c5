"""The training loop, its stream of scored batches, its learner, its schedule and the warm start."""
