import math

import jax
import numpy as np
import pytest

from support.data.generated import generate
from support.errors import UserError
from support.grpo import grpo_advantages, grpo_loss, padded, tokens_of
from support.model.families import PUBLISHED
from support.model.loading import fresh_adapters, load_policy
from support.model.logprobs import next_token_logits
from support.records import Result
from support.reward.setup import local_scorer
from support.settings import load_settings
from support.training import memory
from support.training.learner import Learner, _trees_with_signal
from support.training.loop import roll_out, scored_only
from tests.helpers import own_logprobs, random_adapters, rollout_of, smoke

PROMPTS = generate(4, [1], 0, held_out=False)


GROUP = rollout_of([2, 9, 8], [[20, 21, 4], [30, 4]])


def flat(*values):
    """The same advantage for every token of GROUP, once for each value."""
    return padded([[value] * n for value in values for n in (3, 2)], 16)


def norm(gradient):
    return math.hypot(*(np.linalg.norm(np.ravel(each)) for each in gradient.values()))


def test_the_kl_term_pulls_towards_the_reference_and_only_that(policy):
    learner, adapters = Learner(policy, smoke()), random_adapters(policy.network)
    assert norm(learner.gradient(adapters, [GROUP], flat(1e-9))[0]) > 1e-3
    assert norm(learner.gradient(adapters, [GROUP], flat(1e-9), reference=adapters)[0]) < 1e-6


@pytest.mark.parametrize("overlap", ["on", "off"])
def test_one_loss_weighs_a_batch_by_its_ratio_up_to_the_clip_on_time_or_late(policy, overlap):
    adapters, completions = random_adapters(policy.network), [each.tokens for each in GROUP.samples]
    now = [own_logprobs(policy, adapters, GROUP.prompt_tokens, tokens) for tokens in completions]

    def update(ratio, clip):
        moved = rollout_of(GROUP.prompt_tokens, completions, [each - math.log(ratio) for each in now])
        learner = Learner(policy, smoke(beta=0, clip=clip, overlap_scoring=overlap))
        gradient, figures = learner.gradient(adapters, [moved], flat(1.0))
        return norm(gradient), figures["clipped"], figures["logprob_gap"]

    size = update(1, 0.2)[0]
    assert update(0.5, 0.2) == pytest.approx((0.5 * size, 0, math.log(2)), rel=1e-3)
    assert update(1.5, 0.2) == pytest.approx((1.2 * size, 1, math.log(1.5)), rel=1e-3)
    assert update(1.5, 1.0) == pytest.approx((1.5 * size, 0, math.log(1.5)), rel=1e-3)


def assert_close(found, wanted):
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-5, err_msg=name)


def test_completions_that_share_tokens_give_the_gradient_of_separate_ones(policy):
    rows, values = [[20, 21, 4], [20, 21, 4], [20, 22, 23, 4], [20, 21], [30, 4]], [1.0, 0.5, -2.0, -1.0, 0.3]
    advantages = padded([value + np.arange(len(row)) / 10 for row, value in zip(rows, values, strict=True)], 16)
    together, apart = [rollout_of([2, 9, 8], rows)], [rollout_of([2, 9, 8], [row]) for row in rows]
    learner, adapters = Learner(policy, smoke()), random_adapters(policy.network)
    found, wanted = (learner.gradient(adapters, each, advantages) for each in (together, apart))
    assert found[1] == pytest.approx(wanted[1], rel=1e-4)
    assert_close(found[0], wanted[0])


def test_skipping_a_flat_group_keeps_its_place_in_the_mean(policy):
    learner, adapters = Learner(policy, smoke()), random_adapters(policy.network)
    alone = learner.gradient(adapters, [GROUP], flat(-1.0))[0]
    beside, figures = learner.gradient(adapters, [GROUP] * 2, flat(0.0, -1.0))
    assert (norm(beside), figures["no_signal"]) == pytest.approx((norm(alone) / 2, 0.5), rel=1e-4)


def test_more_rows_a_device_give_the_same_gradient(policy):
    step = random_adapters(policy.network), [GROUP] * 3, flat(-1.0, -0.5, -2.0)
    assert_close(*(Learner(policy, smoke(rows_per_device=rows)).gradient(*step)[0] for rows in (1, 2)))


def test_a_loss_that_averages_over_the_step_is_exact_however_many_passes_it_takes(policy):
    def loss(logprobs, tokens, settings):
        by_sequence = jax.numpy.exp((logprobs - tokens.sampled_logprobs).sum(1) / tokens.mask.sum(1))
        return -(by_sequence * tokens.advantages[:, 0]).mean() + (logprobs * tokens.mask).sum() / tokens.mask.sum()

    learner, adapters = Learner(policy, smoke(beta=0)), random_adapters(policy.network)
    learner.widths = [16]  # A group a row, so five groups take three passes.
    groups = [rollout_of([2, 9, 8 + n], [[20 + n] * (2 + n), [30, 4, 5, 6, 7 + n]]) for n in range(5)]
    advantages = padded([[n - 4] * len(s.tokens) for n, s in enumerate(s for g in groups for s in g.samples)], 16)
    tokens = tokens_of(groups, advantages, learner.settings)

    def whole(adapters):
        return loss(jax.numpy.concatenate([learner.logprobs(adapters, group) for group in groups]), tokens, None)

    (value, wanted), (found, figures) = (
        jax.value_and_grad(whole)(adapters),
        learner.gradient(adapters, groups, advantages, loss),
    )
    assert (figures["loss"], "clipped" in figures) == (pytest.approx(float(value), rel=1e-5), False)
    assert_close(found, wanted)


def test_packed_log_probabilities_equal_those_from_plain_logits(policy):
    adapters, tokens = random_adapters(policy.network), GROUP.samples[0].tokens
    logits = next_token_logits(policy, adapters, GROUP.prompt_tokens + tokens[:-1], last=3)
    wanted = np.array(jax.nn.log_softmax(logits / 0.9))[range(3), tokens]
    np.testing.assert_allclose(Learner(policy, smoke()).logprobs(adapters, GROUP)[0], [*wanted, *[0] * 13], atol=1e-4)


def test_a_dropped_group_is_left_out(policy):
    settings = smoke()
    rollouts = roll_out(policy, fresh_adapters(policy.network, 0), PROMPTS, 0, settings)
    scored = local_scorer(settings).score([rollouts[1].group])
    batch = scored_only(rollouts, [Result(version="v", dropped="no verdict"), *scored], settings)
    assert (batch.rollouts, batch.scores) == ([rollouts[1]], [scored[0].scores])


def test_in_bfloat16_at_3e_6_every_projection_moves():
    settings = smoke(dtype="bfloat16", max_grad_norm=0.1)
    policy = load_policy(settings)
    learner = Learner(policy, settings)
    state = start = learner.start(fresh_adapters(policy.network, 0))
    rollouts = roll_out(policy, state.adapters, PROMPTS, 0, settings)
    batch = scored_only(rollouts, local_scorer(settings).score([each.group for each in rollouts]), settings)
    for _ in range(20):  # A's gradient grows with B, which starts at zero.
        state, _ = learner.update(state, rollouts, batch.per_token(grpo_advantages(batch)), grpo_loss, 3e-6)
    assert len(state.adapters) == 12  # A and B of seven projections, of which k and v are one.
    for name, array in state.adapters.items():
        assert np.mean(np.array(array) != np.array(start.adapters[name])) > 0.95, name


@pytest.mark.parametrize(
    ("profile", "judge"), [("kaggle", "gemini"), ("kaggle", "local"), ("colab", "gemini"), ("gpu", "gemini")]
)
def test_full_size_steps_fit(profile, judge):
    settings = load_settings(profile, {"judge": judge, "warm_start_steps": 1})
    budget = memory.memory_budget(settings)
    budget.check()
    fsdp, tp = settings.policy_mesh_shape
    assert budget.phases["train"]["weights"] == pytest.approx(2_614_341_888 * 2 / tp / 2**30, rel=1e-3)
    cache = settings.prompts_per_step * settings.row_tokens * 106_496 / (fsdp * tp) / 2**30
    assert budget.phases["decode"]["KV cache"] == pytest.approx(cache, rel=0.06)
    assert ("judge" in budget.phases) == (judge == "local")


@pytest.mark.parametrize(
    ("profile", "change"),
    [
        ("kaggle", {"remat": False}),
        ("colab", {"remat": False}),
        ("colab", {"logit_chunk": 0}),
        ("gpu", {"logit_chunk": 0}),
    ],
)
def test_the_check_fails_without_remat_or_chunks(profile, change):
    with pytest.raises(UserError, match="GiB a chip"):
        memory.memory_budget(load_settings(profile, change)).check()


def test_the_recipe_has_its_published_parameter_count():
    network = memory.policy_network(
        PUBLISHED["gemma-2-2b"], memory.AbstractMesh((2, 4), memory.AXES), load_settings("kaggle")
    )
    assert sum(math.prod(shape.shape) for shape in network.adapter_shapes.values()) == 79_233_024


def test_tokens_after_the_last_advantage_are_not_run_and_the_gradient_is_the_same(policy):
    learner, adapters = Learner(policy, smoke(beta=0)), random_adapters(policy.network)
    group = rollout_of([2, 9, 8], [[20, 21, 22, 4], [30, 4], [20, 23, 4]])
    advantages = padded([[1, -1], [], [0, 2]], 16)
    (tree,) = _trees_with_signal([group], advantages, learner.settings).values()
    assert tree.completions == [[20, 21], [], [20, 23]]
    whole = learner.gradient(adapters, [group], advantages + 1e-12)[0]
    assert_close(learner.gradient(adapters, [group], advantages)[0], whole)
