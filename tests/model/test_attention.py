import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tunix.models import reference_attention

from support.model import tunix_fixes
from support.model.families import Rope
from support.model.tunix_fixes import Attention, LayerCache, Segment

tunix_kernel = tunix_fixes._attention.get()


def inputs(tokens, heads, kv_heads, spread=2):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, spread, (2, tokens, n, 8)).astype(np.float32) for n in (heads, kv_heads, kv_heads)]
    mask = np.tri(tokens, dtype=bool) & (rng.random((2, tokens, tokens)) < 0.7) | np.eye(tokens, dtype=bool)
    return arrays, mask


@pytest.mark.parametrize(
    ("tokens", "heads", "kv_heads", "cap"), [(1, 4, 2, None), (3, 2, 2, None), (259, 6, 2, 3.0), (650, 4, 1, None)]
)
def test_outputs_and_gradients_equal_tunixs(tokens, heads, kv_heads, cap):
    arrays, mask = inputs(tokens, heads, kv_heads)

    def through(kernel):
        run = functools.partial(kernel, scale=0.3, attn_mask=mask, logits_soft_cap=cap)
        output, pull_back = jax.vjp(jax.jit(run), *arrays)
        return output, *pull_back(arrays[0])

    for found, wanted in zip(through(Attention(None).__call__), through(tunix_kernel), strict=True):
        np.testing.assert_allclose(found, wanted, atol=5e-5, rtol=1e-4)


def test_reading_in_parts_through_the_cache_changes_nothing():
    arrays, mask = inputs(10, 4, 2)
    empty = jnp.zeros((2, 2, 10, 8))
    attention = Attention(LayerCache((Segment(empty, empty),), jnp.int32(0)))
    parts = [
        attention(*(array[:, part] for array in arrays), scale=0.3, attn_mask=mask[:, part])
        for part in (slice(6), slice(6, 7), slice(7, 10))
    ]
    np.testing.assert_allclose(np.concatenate(parts, 1), tunix_kernel(*arrays, scale=0.3, attn_mask=mask), atol=1e-5)


def test_a_segment_that_rows_share_is_as_good_as_a_copy_for_each():
    (query, keys, values), mask = inputs(10, 4, 2)
    keys[1, :6], values[1, :6] = keys[0, :6], values[0, :6]
    mask[1, 7, :6] = False
    attention = Attention(LayerCache((Segment(*(each[:1, :6].swapaxes(1, 2) for each in (keys, values))),)))
    found = attention(query[:, 6:], keys[:, 6:], values[:, 6:], scale=0.3, attn_mask=mask[:, 6:])
    np.testing.assert_allclose(found, tunix_kernel(query, keys, values, scale=0.3, attn_mask=mask)[:, 6:], atol=1e-5)


def test_a_cpu_rounds_what_it_multiplies_by_bfloat16_and_never_widens_the_weights():
    x, weights = np.full((4, 32), 1 + 2**-10, np.float32), jnp.ones((32, 16), jnp.bfloat16)
    product = jax.jit(lambda x, weights: jnp.einsum("td,df->tf", x, weights))(x, weights)
    assert (product.dtype, product[0, 0]) == (jnp.float32, 32)


def test_huge_scores_stay_finite_in_bfloat16():
    arrays, mask = inputs(8, 4, 2, spread=300)
    output = Attention(None)(*(jnp.asarray(array, jnp.bfloat16) for array in arrays), scale=1.0, attn_mask=mask)
    assert output.dtype == jnp.bfloat16
    assert jnp.isfinite(output).all()


def test_stock_tunix_keeps_its_own_kernel():
    arrays, mask = inputs(4, 2, 2)
    with tunix_fixes.tracing_with(Rope(1), lambda *_, **__: "ours"):
        assert reference_attention.reference_attention(*arrays) == "ours"
    np.testing.assert_array_equal(
        reference_attention.reference_attention(*arrays, attn_mask=mask), tunix_kernel(*arrays, attn_mask=mask)
    )
