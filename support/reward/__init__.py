"""The reward: measured facts, versioned rules, group scoring and its HTTP service."""
