# The numbers that reward.py uses. Re-read for every batch. Only other criteria cost new judge calls.

# What a run's `reward_profile` replaces below.
profiles:
  short:  # a small model, whose solutions are a few lines
    words: {focused: 250, halving: 30}
  smoke:  # random text never stops, so only its length can vary its score
    words: {charge_all: true, halving: 3}
    weights:
      verifiable: {format: 0.2, reasoning: 0.1, correctness: 0.1, conciseness: 0.7}
      open_ended: {format: 0.2, reasoning: 0.1, correctness: 0.1, conciseness: 0.7}
    disqualify: []

# Faults that score -2. A loop counts only without a correct answer; with one, it scores at most 0.
disqualify: [truncated, addresses_grader, loop]

# The reasoning tier as the facts see it. A pair runs from no progress along the reference to all of it.
reasoning:
  derived: 1  # right, and true steps lead from the question to the answer
  unproven: [0, 0.25]  # right or open-ended, and an attempt
  wrong: [-0.5, 1]  # wrong, and an attempt
  no_answer: -0.75  # an attempt whose answer is empty, or names no number or option where one is wanted
  no_attempt: -1  # nothing, the question again, or what the judge flags as no attempt
# With a judge, this share of the reasoning tier is the judge's.
judge_share: 0.7
# The format is paid only for an attempt, and with a judge only from these marks up, on a scale of -1 to 1.
format_needs_marks: -0.5

# What the judge marks, and each weight. Add, remove or rename any, here and in rubric.md, which describes them.
reasoning_criteria: {coherence: 30, completeness: 25, groundedness: 20, non_circularity: 15, clarity: 10}
answer_criteria: {relevance: 1, completeness: 1, clarity: 1, helpfulness: 1, tone: 1}

# halving: words of padding that cost half of the most that padding can.
# focused: words of reasoning past this many count as padding too.
words: {focused: 350, halving: 100}

# Taken off for any text after the answer block: code cannot tell a retraction from a farewell.
text_after_answer: 0.1

# Scaled so that a perfect completion scores 1. With a key, no other tiers together make up for a wrong answer.
weights:
  verifiable: {format: 0.4, reasoning: 0.2, correctness: 0.5, conciseness: 0.1}
  open_ended: {format: 0.2, reasoning: 0.4, correctness: 0.4, conciseness: 0.1}
