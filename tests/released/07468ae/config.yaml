# The numbers that reward.py uses. Re-read for every batch; a change here costs no judge calls.

# What a run's `reward_profile` replaces below.
profiles:
  short:  # one to four sums
    words: {minimum: 4, focused: 40, halving: 30}
  smoke:  # random text never stops, so it needs rules under which it still gets varied scores
    words: {minimum: 0, focused: 1, halving: 1}
    weights:
      verifiable: {format: 0.2, reasoning: 0.2, correctness: 0.2, conciseness: 0.5}
      open_ended: {format: 0.2, reasoning: 0.2, correctness: 0.2, conciseness: 0.5}
    disqualify: []

# Faults that score -2. A loop counts only without a correct answer; with one, it scores at most 0.
disqualify: [truncated, addresses_grader, loop]

# The reasoning tier as the facts see it.
work: {sound: 1, unchecked: 0, invented: -0.6, copied: -0.8, empty: -1, "false": -1}
# With a judge, this share of the reasoning tier is the judge's.
judge_share: 0.7
# The format is paid only from this reasoning tier up.
format_needs_reasoning: -0.25

reasoning_criteria: {coherence: 30, completeness: 25, groundedness: 20, non_circularity: 15, clarity: 10}
answer_criteria: {relevance: 1, completeness: 1, clarity: 1, helpfulness: 1, tone: 1}

# minimum: distinct words of reasoning. focused: words in all, past which the tier falls quickly,
# closing half of its distance to -1 with every `halving` words.
words: {minimum: 12, focused: 350, halving: 200}

# Scaled so that a perfect completion scores 1. With a key, correctness outweighs all else together.
weights:
  verifiable: {format: 0.2, reasoning: 0.22, correctness: 0.6, conciseness: 0.08}
  open_ended: {format: 0.2, reasoning: 0.4, correctness: 0.4, conciseness: 0.1}
