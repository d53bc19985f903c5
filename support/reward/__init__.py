"""The reward: versioned rules, group scoring, the HTTP service and its client, and other trainers."""
