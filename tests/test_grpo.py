import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.facts.layout import tagged
from support.grpo import Tokens, grpo_loss, outcome_advantages, token_advantages, token_weights
from support.records import Completion, Step
from support.reward.examples import PENS, THOUGHTS
from support.sections import TrainingSettings
from tests.helpers import scores

THOUGHT = TrainingSettings(credit="thought", credit_alpha=0.7)
solutions = st.tuples(st.booleans(), st.lists(st.booleans(), min_size=1, max_size=7), st.floats(-1, 1))


def by_character(texts):
    return [[(at, at + 1) for at in range(len(text))] + [(len(text), len(text))] for text in texts]


def labelled(correct, marks, reward):
    text = tagged("\n".join(f"Step {'x' * n} follows." for n in range(len(marks))), "18" if correct else "3")
    (score,) = scores(PENS, text)
    names = ("sound", "flawed") if correct else ("uncertain", "carried")
    steps = [Step(start=s.start, end=s.end, label=names[mark]) for s, mark in zip(score.steps, marks, strict=True)]
    return text, score.model_copy(update={"steps": steps, "reward": reward})


@given(st.lists(solutions, min_size=2, max_size=5))
def test_the_papers_two_propositions(group):
    texts, scored = zip(*(labelled(*solution) for solution in group), strict=True)
    accuracy = np.mean([correct for correct, _, _ in group])
    outcomes = outcome_advantages([score.reward for score in scored], accuracy, THOUGHT)
    found = token_advantages(texts, by_character(texts), scored, THOUGHT)
    for text, score, a, tokens in zip(texts, scored, outcomes, found, strict=True):
        table = {"sound": a, "flawed": a - 0.7 * accuracy, "carried": min(a, 0), "uncertain": 0}
        for step in score.steps:
            assert tokens[step.start : step.end] == pytest.approx(table[step.label], abs=1e-9)
        assert tokens[text.index("</answer>") - 1] == (a if score.facts.correct else min(a, 0))
        tags = [*range(11), *range(text.index("</reasoning>"), text.index("<answer>") + 8), *range(-10, 0)]
        assert set(tokens[tags]) == {a}


def test_the_ablations():
    text, score = labelled(True, [False, True, True, True], 1.0)

    def at_steps(**change):
        tokens = token_advantages([text] * 2, by_character([text] * 2), [score] * 2, THOUGHT.model_copy(update=change))[
            0
        ]
        return [tokens[step.start] for step in score.steps]

    assert at_steps() == pytest.approx([0, -0.7, -0.7, -0.7])
    assert at_steps(scale_by_accuracy=False) == pytest.approx([0, -1, -1, -1])
    assert at_steps(merge_thoughts=False) == pytest.approx([-1.4, -2.1, -1.4, -0.7])
    assert at_steps(credit="outcome") == [0, 0, 0, 0]


def test_a_broken_completion_keeps_its_penalty_on_every_token():
    wrong = THOUGHTS.completions[2].text
    looping = Completion(text="<reasoning>" + "So there are 9 + 4 = 13 pens in all. " * 8, truncated=True)
    completions = [THOUGHTS.completions[0], looping, Completion(text=wrong + "<answer>")]
    texts = [each.text for each in completions]
    _, cut_off, malformed = token_advantages(texts, by_character(texts), scores(PENS, *completions), THOUGHT)
    assert len(set(cut_off)) == len(set(malformed)) == 1
    assert cut_off[0] < malformed[0] < 0


def test_a_token_that_straddles_a_tag_counts_as_the_tag():
    text, score = labelled(True, [True], 1.0)
    spans = [(0, 12), (12, 20), (20, len(text))]
    assert token_advantages([text] * 2, [spans] * 2, [score] * 2, THOUGHT)[0] == pytest.approx([0, -0.7, 0])


def test_outcome_advantages():
    assert outcome_advantages([1, 0, -1], 0, TrainingSettings(algorithm="grpo")) == pytest.approx([1, 0, -1], abs=1e-5)
    assert outcome_advantages([0.2, 0], 0.5, TrainingSettings(algorithm="dr_grpo")) == pytest.approx([0.1, -0.1])
    assert not outcome_advantages([0.5, 0.54], 1, TrainingSettings()).any()


def test_max_rl_weighs_a_rare_success_most_and_leaves_all_wrong_groups_their_size():
    settings = TrainingSettings(algorithm="max_rl")
    assert outcome_advantages([1, 0, 0, 0], 0.25, settings) == pytest.approx([3, -1, -1, -1])
    assert outcome_advantages([1, 1, 1, 0], 0.75, settings) == pytest.approx([1 / 3, 1 / 3, 1 / 3, -1])
    assert outcome_advantages([-0.2, -0.4], 0, settings) == pytest.approx([0.1, -0.1])
    assert outcome_advantages([0.3, 0.2, 0.1], None, settings) == pytest.approx([1, 0, -1], abs=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "wanted"),
    [("grpo", [[1 / 2, 0, 0, 0], [1 / 4, 1 / 4, 0, 0]]), ("max_rl", [[1 / 8, 0, 0, 0], [1 / 8, 1 / 8, 0, 0]])],
)
def test_token_weights(algorithm, wanted):
    np.testing.assert_allclose(token_weights([1, 2], TrainingSettings(algorithm=algorithm, max_new_tokens=4)), wanted)


@pytest.mark.parametrize("advantage", [1.0, -1.0])
def test_a_tokens_gradient_is_its_ratio_up_to_the_clip_and_never_zero(advantage):
    logprobs, ratios = np.full((1, 4), -3.0), np.array([[0.1, 1, 1.1, 1e30]])
    tokens = Tokens(np.ones((1, 4)), np.ones((1, 4)), np.full((1, 4), advantage), logprobs - np.log(ratios), logprobs)
    gradient, figures = jax.grad(grpo_loss, has_aux=True)(logprobs, tokens, TrainingSettings(clip=0.2, beta=0.04))
    np.testing.assert_allclose(gradient, -advantage * np.array([[0.1, 1, 1.1, 1.2]]), rtol=1e-5)
    assert figures["clipped"].tolist() == [[False, False, False, True]]
