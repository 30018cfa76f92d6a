"""PCL-CLIP (Li and Gong, 2023): each image is drawn to its identity's centroid, and pushed from all others.

The centroids are a memory, which no gradient trains. It is rebuilt from the whole training set before each epoch, and
follows the batches in between. Nothing here needs CLIP: the loss suits any backbone.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reid_jax import losses
from reid_jax.data.labels import Labels
from reid_jax.models.layers import unit_length
from reid_jax.models.network import Outputs
from reid_jax.training.method import EpochChanges, EpochStart, Method
from reid_jax.training.terms import Loss, LossTerm, TermVariables

TERM = "memory"


@dataclasses.dataclass(frozen=True, eq=False)
class CentroidMemory(LossTerm):
    class_count: int
    temperature: float
    momentum: float

    def init(self, key: PRNGKeyArray, width: int) -> TermVariables:
        return TermVariables(state=jnp.zeros((self.class_count, width)))

    def __call__(self, variables: TermVariables, outputs: Outputs, labels: Labels) -> Loss:
        centroids, features = variables.state, unit_length(outputs.embedding)
        cosines = jnp.matmul(features, centroids.T, precision="highest")
        value = losses.smoothed_cross_entropy(cosines / self.temperature, labels.identity, smoothing=0.0)
        return Loss(value, state=self._moved(centroids, features, cosines, labels.identity))

    def _moved(
        self,
        centroids: Float[Array, "classes D"],
        features: Float[Array, "B D"],
        cosines: Float[Array, "B classes"],
        identities: Int[Array, "B"],
    ) -> Float[Array, "classes D"]:
        """Each centroid moves towards its hardest image in the batch, if the batch has any of its identity."""
        is_own = identities[:, None] == jnp.arange(self.class_count)
        hardest = jnp.where(is_own, cosines, jnp.inf).argmin(axis=0)
        moved = unit_length(self.momentum * centroids + (1 - self.momentum) * features[hardest])
        return jnp.where(is_own.any(axis=0)[:, None], moved, centroids)

    def rebuild(self, start: EpochStart) -> EpochChanges:
        embeddings = start.embed()
        sums = np.zeros((self.class_count, embeddings.shape[1]), np.float32)
        np.add.at(sums, start.labels.identity, np.asarray(unit_length(jnp.asarray(embeddings))))
        return EpochChanges(states={TERM: unit_length(jnp.asarray(sums))})


def centroid_memory(labels: Labels, weight: float, temperature: float, momentum: float) -> Method:
    term = CentroidMemory(labels.class_count, temperature, momentum, weight=weight)
    return Method({TERM: term}, before_epoch=term.rebuild, class_limit=labels.class_count)
