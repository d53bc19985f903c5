import math

import jax
import numpy as np
import pytest

from support.data.problems import generate
from support.errors import UserError
from support.model.loading import fresh_adapters, load_policy
from support.model.packing import Tree
from support.records import Result
from support.reward.setup import local_scorer
from support.settings import load_settings
from support.training import memory
from support.training.learner import Learner, Lesson
from support.training.rollouts import lessons_from, roll_out
from tests.helpers import own_logprobs, random_adapters, smoke

PROMPTS = generate(4, [1], 0, held_out=False)


def lesson(advantage, logprob=-5.6):
    return Lesson(
        Tree([2, 9, 8], [[20, 21, 4], [30, 4]]),
        [np.full(n, advantage) for n in (3, 2)],
        [np.full(n, logprob) for n in (3, 2)],
    )


def norm(gradient):
    return math.hypot(*(np.linalg.norm(np.ravel(each)) for each in gradient.values()))


def test_the_kl_term_pulls_towards_the_reference_and_only_that(policy):
    learner, adapters = Learner(policy, smoke()), random_adapters(policy.network)
    assert norm(learner.gradient(adapters, [lesson(1e-9)])[0]) > 1e-3
    assert norm(learner.gradient(adapters, [lesson(1e-9)], reference=adapters)[0]) < 1e-6


@pytest.mark.parametrize("overlap", ["on", "off"])
def test_one_loss_weighs_a_batch_by_its_ratio_up_to_the_clip_on_time_or_late(policy, overlap):
    adapters, tree = random_adapters(policy.network), lesson(0.0).tree
    now = [own_logprobs(policy, adapters, tree.prompt, branch) for branch in tree.branches]

    def update(ratio, clip):
        moved = Lesson(tree, lesson(1.0).advantages, [each - math.log(ratio) for each in now])
        learner = Learner(policy, smoke(beta=0, clip=clip, overlap_scoring=overlap))
        gradient, figures = learner.gradient(adapters, [moved])
        return norm(gradient), figures["clipped"], figures["logprob_gap"]

    size = update(1, 0.2)[0]
    assert update(0.5, 0.2) == pytest.approx((0.5 * size, 0, math.log(2)), rel=1e-3)
    assert update(1.5, 0.2) == pytest.approx((1.2 * size, 1, math.log(1.5)), rel=1e-3)
    assert update(1.5, 1.0) == pytest.approx((1.5 * size, 0, math.log(1.5)), rel=1e-3)


def test_completions_that_share_tokens_give_the_gradient_of_separate_ones(policy):
    branches, values = [[20, 21, 4], [20, 21, 4], [20, 22, 23, 4], [20, 21], [30, 4]], [1.0, 0.5, -2.0, -1.0, 0.3]
    advantages = [value + np.arange(len(branch)) / 10 for branch, value in zip(branches, values, strict=True)]
    sampled = [np.full(len(branch), -5.6) for branch in branches]
    apart = [Lesson(Tree([2, 9, 8], [b]), [a], [s]) for b, a, s in zip(branches, advantages, sampled, strict=True)]
    together = Lesson(Tree([2, 9, 8], branches), advantages, sampled)
    assert len(together.tree) == 3 + 8
    learner, adapters = Learner(policy, smoke()), random_adapters(policy.network)
    (found, figures), (wanted, wanted_figures) = (learner.gradient(adapters, each) for each in ([together], apart))
    assert figures == pytest.approx(wanted_figures, rel=1e-4)
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-5, err_msg=name)


def test_skipping_a_flat_group_keeps_its_place_in_the_mean(policy):
    learner, adapters = Learner(policy, smoke()), random_adapters(policy.network)
    alone, beside = (norm(learner.gradient(adapters, [*rest, lesson(-1.0)])[0]) for rest in ([], [lesson(0.0)]))
    assert beside == pytest.approx(alone / 2, rel=1e-4)


def test_more_rows_a_device_give_the_same_gradient(policy):
    adapters, lessons = random_adapters(policy.network), [lesson(-1.0), lesson(-0.5), lesson(-2.0)]
    one, two = (Learner(policy, smoke(rows_per_device=rows)).gradient(adapters, lessons)[0] for rows in (1, 2))
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=1e-5, err_msg=name)


def test_a_dropped_group_is_left_out(policy):
    settings = smoke()
    rollouts = roll_out(policy, fresh_adapters(policy.network, 0), PROMPTS, 0, settings)
    scored = local_scorer(settings).score([rollouts[1].group])
    (kept,) = lessons_from(rollouts, [Result(version="v", dropped="no verdict"), *scored], settings)
    assert kept.tree.prompt == rollouts[1].prompt_tokens


def test_in_bfloat16_at_3e_6_every_projection_moves_and_the_base_does_not():
    settings = smoke(dtype="bfloat16", max_grad_norm=0.1)
    policy = load_policy(settings)
    learner, base = Learner(policy, settings), jax.device_get(policy.weights)
    state = start = learner.start(fresh_adapters(policy.network, 0))
    rollouts = roll_out(policy, state.adapters, PROMPTS, 0, settings)
    lessons = lessons_from(rollouts, local_scorer(settings).score([each.group for each in rollouts]), settings)
    for _ in range(20):  # A's gradient grows with B, which starts at zero.
        state, _ = learner.update(state, lessons, 3e-6)
    assert len(state.adapters) == 12  # A and B of seven projections, of which k and v are one.
    for name, array in state.adapters.items():
        assert np.mean(np.array(array) != np.array(start.adapters[name])) > 0.95, name
    assert jax.tree.all(jax.tree.map(np.array_equal, base, jax.device_get(policy.weights)))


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
        memory.PUBLISHED["gemma-2-2b"], memory.AbstractMesh((2, 4), memory.AXES), load_settings("kaggle")
    )
    assert sum(math.prod(shape.shape) for shape in network.adapter_shapes.values()) == 79_233_024
