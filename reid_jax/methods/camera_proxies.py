"""Camera-aware proxies (after Wang et al., 2021): a memory of how each identity looks to each camera.

An image must be nearer to every proxy of its own identity than to anybody else's. That pulls it across cameras, which
is what a test asks for. A proxy is filled when a batch first shows it, so unlike a classifier the memory needs no
learning, and unlike PCL-CLIP's it needs no pass over the training set. Without cameras, each identity has one proxy.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from reid_jax import losses
from reid_jax.data.labels import Labels
from reid_jax.models.layers import unit_length
from reid_jax.models.network import Outputs
from reid_jax.training.method import Method
from reid_jax.training.terms import FunctionTerm, Loss, LossTerm, Scalar, TermVariables


@dataclasses.dataclass(frozen=True, eq=False)
class CameraProxies(LossTerm):
    proxy_of: Int[np.ndarray, "images"]  # Each training image's proxy.
    owners: Int[np.ndarray, "proxies"]  # Each proxy's identity.
    temperature: float
    momentum: float

    def init(self, key: PRNGKeyArray, width: int) -> TermVariables:
        return TermVariables(state=jnp.zeros((len(self.owners), width)))

    def __call__(self, variables: TermVariables, outputs: Outputs, labels: Labels) -> Loss:
        proxies, features = variables.state, unit_length(outputs.embedding)
        is_filled = (proxies != 0).any(axis=1)
        is_own = labels.identity[:, None] == self.owners
        logits = features @ proxies.T / self.temperature
        value = losses.each_positive_first(logits, is_own & is_filled, ~is_own & is_filled)

        # Images that share a proxy all write the same row, so the order of the writes does not matter.
        rows = jnp.asarray(self.proxy_of)[labels.row]
        seen = unit_length((rows[:, None] == rows) @ features)
        moved = unit_length(self.momentum * proxies[rows] + (1 - self.momentum) * seen)
        return Loss(value, state=proxies.at[rows].set(moved))


def camera_proxies(labels: Labels, weight: float, temperature: float, momentum: float) -> Method:
    pairs, proxy_of = np.unique(np.column_stack([labels.identity, labels.camera]), axis=0, return_inverse=True)
    term = CameraProxies(proxy_of, pairs[:, 0], temperature, momentum, weight=weight)
    return Method({"proxies": term}, needs_true_identities=True)


def contrastive_loss(weight: float, temperature: float) -> Method:
    """The same loss among the images of a batch. It also serves while the proxies are still empty."""

    def loss(outputs: Outputs, identities: Int[Array, "B"]) -> Scalar:
        features = unit_length(outputs.embedding)
        same = identities[:, None] == identities
        is_other_image = ~jnp.eye(len(identities), dtype=bool)
        return losses.each_positive_first(features @ features.T / temperature, same & is_other_image, ~same)

    return Method({"contrastive": FunctionTerm(loss, weight=weight)})
