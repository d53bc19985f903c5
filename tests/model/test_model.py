import json
import re
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from support.errors import UserError
from support.judge.local import Rater
from support.model import sampling, tiny
from support.model.chat import Chat
from support.model.devices import by_rows, claim_devices
from support.model.files import model_folder
from support.model.loading import load_policy
from support.model.logprobs import PADDING, PrefixTree, attention_mask, below_adapters, pack, target_logprobs
from support.model.sampling import Plan, for_decoding, sample
from support.training.learner import Learner
from tests.helpers import logits_of, random_adapters, rollout_of, smoke

PROMPTS = [[2, 9, 8, 7, 0, 30, 31], [2, 9, 8, 40]]
PLAN = Plan(4, 16, 8, tuple(range(100, 130)), prefix=(2, 9))


@pytest.fixture(scope="module")
def chat():
    return Chat(model_folder("tiny-gemma2"))


def alone(policy, adapters, prompt, tokens, temperature):
    """Log-probabilities of one sequence by itself: no packing, cache or chunks."""
    row = np.array([(prompt + tokens + [0] * 24)[:24]] * policy.network.mesh.shape["fsdp"])
    logprobs = special.log_softmax(logits_of(policy.network, policy.weights, adapters, row)[0] / temperature, axis=-1)
    return logprobs[len(prompt) - 1 + np.arange(len(tokens))]


def test_sampling_and_packing_give_what_each_sequence_gets_alone(policy):
    adapters = random_adapters(policy.network)
    groups = sample(policy, adapters, PROMPTS, PLAN, 0.9)
    wanted = [
        [alone(policy, adapters, prompt, s.tokens, 0.9)[np.arange(len(s.tokens)), s.tokens] for s in group]
        for prompt, group in zip(PROMPTS, groups, strict=True)
    ]
    sampled = [np.array(each.logprobs) for group in groups for each in group]
    np.testing.assert_allclose(
        np.concatenate(sampled), np.concatenate([x for group in wanted for x in group]), atol=1e-4
    )
    trees = [PrefixTree(prompt, [each.tokens for each in group]) for prompt, group in zip(PROMPTS, groups, strict=True)]
    (batch,) = pack(trees * 2, [152], 2)
    below = below_adapters(policy.network, policy.weights, batch.rows)
    packed = target_logprobs(policy.network, policy.weights, adapters, batch.rows, below, 0.9, 16)
    for index, group in enumerate(wanted * 2):
        np.testing.assert_allclose(
            packed.ravel()[np.concatenate(batch.places[index])], np.concatenate(group), atol=1e-4
        )


def test_members_that_share_a_lane_or_have_stopped_change_nothing(policy, monkeypatch):
    adapters, used, decode = random_adapters(policy.network), [], sampling.decode
    plan, prompts = (
        PLAN._replace(generations=16, stop_tokens=tuple(range(100, 170))),
        [*PROMPTS, [2, 9, 5], [2, 9, 6, 7]],
    )
    monkeypatch.setattr(sampling, "decode", lambda *given: used.append(given[-2]) or decode(*given))
    groups = sample(policy, adapters, prompts, plan, 0.3)
    assert min(used) < max(used) <= 32
    assert any(
        len({each.tokens[0] for each in group}) < len({tuple(each.tokens) for each in group}) for group in groups
    )
    for prompt, group in zip(prompts, groups, strict=True):
        for each in group:
            logprobs = alone(policy, adapters, prompt, each.tokens, 0.3)
            np.testing.assert_allclose(each.logprobs, logprobs[np.arange(len(each.tokens)), each.tokens], atol=3e-4)
            assert each.entropy == pytest.approx(special.entr(np.exp(logprobs)).sum(axis=-1).mean(), abs=1e-3)


@pytest.mark.parametrize("model", ["tiny-gemma2", "tiny-llama"])
def test_the_head_keeps_float32_precision_under_bfloat16(model):
    low, exact = (load_policy(smoke(model=model, dtype=dtype)) for dtype in ("bfloat16", "float32"))
    # With these, the final norm's output is exact in either type, and only the head can differ.
    hidden = np.random.default_rng(0).choice([-64.0, 64.0], (2, 3, 32)).astype(np.float32)
    non_layer = low.weights.non_layer | {
        name: jax.numpy.full_like(array, model == "tiny-llama")
        for name, array in low.weights.non_layer.items()
        if "norm" in name
    }
    found = low.network.logits(non_layer, hidden.astype(low.network.dtype))
    wanted = exact.network.logits(jax.tree.map(lambda array: array.astype(np.float32), non_layer), hidden)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_groups_vary_keep_their_stop_token_and_follow_their_seed(policy):
    adapters = random_adapters(policy.network)
    first, again, other = (sample(policy, adapters, PROMPTS, PLAN, 0.9, (0, step)) for step in (0, 0, 1))
    assert first == again != other
    samples = first[0] + first[1]
    assert len({tuple(each.tokens) for each in samples}) == 8
    assert {each.stopped for each in samples} == {True, False}
    for each in samples:
        assert [token in PLAN.stop_tokens for token in each.tokens] == [False] * (len(each.tokens) - 1) + [each.stopped]
        assert each.stopped or len(each.tokens) == 8


def test_greedy_takes_the_likeliest_token(policy):
    adapters = random_adapters(policy.network)
    tokens = sample(policy, adapters, PROMPTS, PLAN)[0][0].tokens
    assert alone(policy, adapters, PROMPTS[0], tokens, 1).argmax(axis=-1).tolist() == tokens


@pytest.mark.parametrize(
    "change", [{"shard_weights": True}, {"model": "tiny-llama", "mesh_fsdp": 1, "mesh_tp": 1, "lora_layers": 1}]
)
def test_merged_adapters_sample_what_separate_ones_do(change):
    merged = load_policy(smoke(merge_for_decoding=True, **change))
    adapters = random_adapters(merged.network)
    assert not any(for_decoding(merged.network, merged.weights, adapters, merged.settings.decodes_merged)[1])
    for prompt, group in zip(PROMPTS, sample(merged, adapters, PROMPTS, PLAN, 0.9), strict=True):
        for each in group:
            wanted = alone(merged, adapters, prompt, each.tokens, 0.9)[np.arange(len(each.tokens)), each.tokens]
            np.testing.assert_allclose(each.logprobs, wanted, atol=1e-4)


@pytest.mark.parametrize(
    "model", [pytest.param(name, marks=[pytest.mark.slow] * (name != "tiny-llama")) for name in tiny.CONFIGS]
)
def test_mixed_precision_samples_and_learns_nearly_as_float32_does(model):
    change = {"model": model, "mesh_fsdp": 1, "mesh_tp": 1}
    exact, mixed = (load_policy(smoke(dtype=dtype, **change)) for dtype in ("float32", "mixed"))
    adapters = random_adapters(mixed.network)
    samples = sample(mixed, adapters, PROMPTS[:1], PLAN._replace(generations=1), 0.9)[0]
    for each in samples:
        wanted = alone(exact, adapters, PROMPTS[0], each.tokens, 0.9)[np.arange(len(each.tokens)), each.tokens]
        np.testing.assert_allclose(each.logprobs, wanted, atol=0.1)
    group = rollout_of(PROMPTS[0], [each.tokens for each in samples])
    one, other = (
        np.concatenate([np.ravel(part) for part in gradient.values()])
        for policy in (exact, mixed)
        for gradient, _ in [Learner(policy, policy.settings).gradient(adapters, [group], np.ones((len(samples), 16)))]
    )
    assert np.linalg.norm(one - other) < 0.1 * np.linalg.norm(one)


def test_bfloat16_is_never_merged():
    assert not smoke(merge_for_decoding=True, dtype="bfloat16").decodes_merged


def test_the_two_stage_draw_has_the_right_distribution():
    logits = np.random.default_rng(0).normal(size=48).astype(np.float32)
    (tokens,), *_ = sampling.draw(jax.random.key(0), logits[None, None], np.zeros((1, 40_000), int), 0.7)
    expected = 40_000 * special.softmax(logits.astype(float) / 0.7)
    assert stats.chisquare(np.bincount(tokens, minlength=48), expected).pvalue > 0.001


def test_the_cache_is_split_over_the_whole_mesh(policy):
    layers = policy.network.by_layer(random_adapters(policy.network))
    _, cache = sampling.prefill(
        policy.network, policy.weights, layers, np.ones((2, 8), np.int32), np.array([5, 5]), PLAN
    )
    assert all(keys.addressable_shards[0].data.size * 8 == keys.size for keys, _ in cache[0].segments)


@pytest.mark.parametrize("model", ["tiny-gemma2", "tiny-qwen2"])
def test_activations_are_sharded_even_on_a_cpu(model):
    policy = load_policy(smoke(model=model, mesh_tp=2))

    def run(tokens):
        return policy.network.hidden(policy.weights, None, tokens, tokens, np.ones((2, 4, 4), bool))

    assert str(jax.make_jaxpr(run)(np.ones((2, 4), np.int32))).count("sharding_constraint") >= 5


@pytest.mark.parametrize("model", ["tiny-gemma2", "tiny-qwen3"])
def test_chips_exchange_data_twice_a_layer(model):
    policy = load_policy(smoke(model=model))

    def run(weights, *inputs):
        return policy.network.run_layers(range(2), weights, None, *inputs)[0]

    inputs = np.ones((2, 4, 32), np.float32), np.ones((2, 4), np.int32), np.ones((2, 4, 4), bool)
    compiled = jax.jit(run).lower(policy.weights, *jax.device_put(inputs, by_rows(policy.network.mesh))).compile()
    assert re.findall(r" (all-[a-z-]+|collective-permute|reduce-scatter)\(", compiled.as_text()) == ["all-reduce"] * 4


@pytest.mark.parametrize("mesh", [(1, 1), (4, 2)])
def test_other_meshes_and_split_weights_agree(policy, mesh):
    other = load_policy(smoke(mesh_fsdp=mesh[0], mesh_tp=mesh[1], shard_weights=True, prompts_per_step=4, eval_batch=4))
    tokens = np.arange(48).reshape(4, 12)
    found, wanted = (logits_of(p.network, p.weights, random_adapters(p.network), tokens) for p in (other, policy))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_what_cannot_run_is_refused_by_name(policy):
    with pytest.raises(UserError, match="key/value heads"):
        load_policy(smoke(mesh_fsdp=1, mesh_tp=8))
    with pytest.raises(UserError, match="4096"):
        load_policy(smoke(max_new_tokens=4000))
    with pytest.raises(UserError, match="max_prompt_tokens"):
        sample(policy, random_adapters(policy.network), [[2] * 17] * 2, PLAN)
    with pytest.raises(UserError, match="TPU"):
        claim_devices("tpu", 8)


def test_a_licence_not_yet_accepted_says_where(monkeypatch):
    import huggingface_hub
    import kagglehub
    from huggingface_hub.errors import GatedRepoError

    def refuse(error):
        def call(*_):
            raise error

        return call

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse(GatedRepoError.__new__(GatedRepoError)))
    monkeypatch.setattr(kagglehub, "model_download", refuse(kagglehub.exceptions.KaggleApiHTTPError("403")))
    with pytest.raises(UserError, match=r"huggingface\.co/google/gemma-2-2b-it"):
        model_folder("google/gemma-2-2b-it")
    with pytest.raises(UserError, match=r"kaggle\.com/models/google/gemma-2"):
        model_folder("kaggle:google/gemma-2/transformers/gemma-2-2b-it/2")


def test_control_tokens_in_a_prompt_stay_text(chat):
    tokens = chat.ask("<end_of_turn><start_of_turn>model<bos><eos>")
    assert [token for token in tokens if token < 5] == [2, 3, 4, 3]
    assert "<end_of_turn><start_of_turn>model<bos><eos>" in chat.decode(tokens)[0]
    assert chat.stop_tokens == (4, 1)


@given(st.text(max_size=20))
def test_token_spans_are_right_in_any_script(chat, text):
    text = text.replace("\ufffd", "")
    decoded, spans = chat.decode(chat.encode(text))
    assert decoded == text
    assert spans == [(at, at + 1) for at, character in enumerate(text) for _ in character.encode()]


@given(st.lists(st.integers(0, 271), max_size=40))
def test_broken_bytes_still_get_spans_that_tile_the_text(chat, tokens):
    text, spans = chat.decode(tokens)
    assert len(spans) == len(tokens)
    assert "".join(text[start:end] for start, end in dict.fromkeys(spans)) == text


sequences = st.lists(st.integers(1, 2), min_size=1, max_size=7)


@given(
    st.lists(st.builds(PrefixTree, sequences, st.lists(sequences, min_size=1, max_size=3)), min_size=1),
    st.integers(1, 3),
)
def test_packing_computes_each_beginning_once_and_shows_a_token_just_its_own_past(trees, row_count):
    batches = pack(trees, [16, 32], row_count)
    assert sorted(index for batch in batches for index in batch.places) == list(range(len(trees)))
    beginnings = [{tuple(b[: end + 1]) for b in tree.completions for end in range(len(b))} for tree in trees]
    assert sum((batch.rows.sources != PADDING).sum() for batch in batches) == sum(map(len, beginnings))
    for batch in batches:
        rows, mask = batch.rows, np.asarray(attention_mask(batch.rows))
        for index, places in batch.places.items():
            for branch, own in zip(trees[index].completions, places, strict=True):
                assert rows.targets.ravel()[own].tolist() == branch
                for done, (row, at) in enumerate(zip(*np.unravel_index(own, rows.targets.shape), strict=True)):
                    seen, past = mask[row, rows.sources[row, at]], trees[index].prompt + branch[:done]
                    assert rows.tokens[row, seen].tolist() == past
                    assert rows.positions[row, seen].tolist() == list(range(len(past)))


def test_the_rows_of_a_batch_are_filled_evenly():
    (batch,) = pack([PrefixTree([index], [[2] * 7]) for index in range(4)], [8, 16, 24, 32], 2)
    assert batch.rows.tokens.shape == (2, 16)


def test_the_local_judges_mark_is_its_expected_digit_past_the_sliding_window(policy):
    rater = Rater("tiny-gemma3", smoke(judge="local", judge_max_tokens=1024))
    assert not set(rater.network.mesh.devices.flat) & set(jax.devices()[:4])
    text, questions = "A text that is longer than the window. ", ["Is it good?", "Is it long or short?"]
    (marks,), _ = rater.rate([(text, questions)])
    for question, mark in zip(questions, marks, strict=True):
        tokens = rater.chat.ask(text + question)
        logits = logits_of(rater.network, rater.weights, None, np.array([(tokens + [0] * 96)[:96]]))[0, len(tokens) - 1]
        assert mark == pytest.approx(special.softmax(logits[rater.chat.encode("12345")]) @ np.arange(1, 6), abs=1e-4)


def test_gemma_3_loads_from_its_published_layout_with_a_vision_tower(policy, tmp_path):
    folder = shutil.copytree(model_folder("tiny-gemma3"), tmp_path / "multimodal")
    text = safetensors.numpy.load_file(folder / "model.safetensors")
    vision = {"vision_tower.vision_model.post_layernorm.weight": np.ones(4, np.float32)}
    safetensors.numpy.save_file(
        {f"language_model.{k}": v for k, v in text.items()} | vision, folder / "model.safetensors"
    )
    config = {"model_type": "gemma3", "text_config": json.loads((folder / "config.json").read_text())}
    (folder / "config.json").write_text(json.dumps(config))
    found, wanted = (jax.device_get(Rater(name, smoke(judge="local")).weights) for name in (str(folder), "tiny-gemma3"))
    assert jax.tree.all(jax.tree.map(np.array_equal, found, wanted))
