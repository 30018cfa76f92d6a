"""Attention, by cuDNN's fused kernel where it can run. That one never writes the scores to memory."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.ops.passes import computed_once, float32_product, row_major
from reid_jax.runtime import hardware

Heads = Float[Array, "B T heads c"]


def padded_for_attention(tokens: Float[Array, "B T C"], dtype: Any, head_width: int) -> Float[Array, "B t C"]:
    """Pads the tokens to an even count where cuDNN's kernel will run, since it trains on no other."""
    if _is_fused(dtype, head_width) and tokens.shape[1] % 2:
        return jnp.pad(tokens, ((0, 0), (0, 1), (0, 0)))
    return tokens


def attention(query: Heads, key: Heads, value: Heads, token_count: int) -> Heads:
    """Scaled dot-product attention. Nothing attends to the tokens after the first `token_count`."""
    if hardware.uses_onednn(query.dtype):
        return _in_bfloat16(query, key, value)
    if query.dtype == jnp.bfloat16 and hardware.implementation() == "gpu" and not hardware.has_fast_bfloat16():
        # Before the A100, XLA refuses the bfloat16 product that the library's attention asks for.
        query, key, value = (heads.astype(jnp.float32) for heads in (query, key, value))
        return attention(query, key, value, token_count).astype(jnp.bfloat16)
    lengths = None
    if key.shape[1] > token_count:  # A mask would cost a gradient of its own.
        lengths = jnp.full(len(query), token_count, jnp.int32)
        is_real = np.arange(key.shape[1]) < token_count
        # This drops the padding's gradients, which cuDNN need not write.
        key, value = (jnp.where(is_real[:, None, None], heads, 0) for heads in (key, value))
    kernel: Any = "cudnn" if _is_fused(query.dtype, query.shape[-1]) else "xla"
    y = jax.nn.dot_product_attention(query, key, value, key_value_seq_lengths=lengths, implementation=kernel)
    # The GPU's compiler can fail if it may fuse a transposition of XLA's result into the next product.
    return row_major(y) if kernel == "xla" else y


def biased_attention(
    query: Float[Array, "... T c"], key: Float[Array, "... T c"], value: Float[Array, "... T c"], bias: Array
) -> Float[Array, "... T c"]:
    """Attention among a few tokens, such as a window's. `bias` is added to the [..., T, T] scores."""
    scores = float32_product("...qc,...kc->...qk", query, key) * query.shape[-1] ** -0.5 + bias
    return jax.nn.softmax(scores).astype(value.dtype) @ value


def _in_bfloat16(query: Heads, key: Heads, value: Heads) -> Heads:
    """Attention for a CPU. The softmax divides after the last product, where there are fewer values to divide."""
    scores = float32_product("bqhc,bkhc->bhqk", query, key) * query.shape[-1] ** -0.5
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores.max(-1, keepdims=True)))
    weights = computed_once(weights.astype(value.dtype))
    sums = jnp.einsum("bhqk,bkhc->bhqc", weights, value)
    averages = sums / weights.astype(jnp.float32).sum(-1, keepdims=True)
    return rearrange(averages.astype(value.dtype), "b h q c -> b q h c")


def _is_fused(dtype: jnp.dtype, head_width: int) -> bool:
    fits = dtype == jnp.bfloat16 and head_width % 8 == 0 and head_width <= 128
    return fits and hardware.implementation() == "gpu" and hardware.cuda_capability() >= 8
