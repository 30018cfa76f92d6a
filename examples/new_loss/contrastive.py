"""The supervised contrastive loss (Khosla et al., 2020)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reid_jax.models.layers import unit_length
from reid_jax.models.network import Outputs


def contrastive(outputs: Outputs, labels: Int[Array, "B"], temperature: float = 0.1) -> Float[Array, ""]:
    features = unit_length(outputs.embedding)
    is_other = ~jnp.eye(len(labels), dtype=bool)
    log_shares = jax.nn.log_softmax(features @ features.T / temperature, where=is_other)
    is_match = (labels[:, None] == labels) & is_other
    return -jnp.mean(log_shares, where=is_match)
