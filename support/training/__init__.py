"""GRPO: credit, the update, the loop, its time budget and its checkpoints."""
