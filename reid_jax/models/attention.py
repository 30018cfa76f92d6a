"""Attention, by cuDNN's fused kernel where it can run. That one never writes the scores to memory."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reid_jax import runtime

Heads = Float[Array, "B T heads c"]


def padded_for_attention(tokens: Float[Array, "B T C"], head_width: int) -> Float[Array, "B t C"]:
    """cuDNN trains only on an even count."""
    if _is_fused(tokens.dtype, head_width) and tokens.shape[1] % 2:
        return jnp.pad(tokens, ((0, 0), (0, 1), (0, 0)))
    return tokens


def attention(query: Heads, key: Heads, value: Heads, token_count: int) -> Heads:
    """Nothing attends to the tokens after the first `token_count`."""
    length = query.shape[1]
    mask = np.tile(np.arange(length) < token_count, (1, 1, length, 1)) if length > token_count else None
    is_fused = _is_fused(query.dtype, query.shape[-1])
    return jax.nn.dot_product_attention(query, key, value, mask=mask, implementation="cudnn" if is_fused else "xla")


def _is_fused(dtype: jnp.dtype, head_width: int) -> bool:
    fits = dtype == jnp.bfloat16 and head_width % 8 == 0 and head_width <= 128
    return fits and runtime.forms() == "gpu" and runtime.cuda_capability() >= 8
