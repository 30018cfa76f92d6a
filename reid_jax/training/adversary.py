"""CAL's rival (Gu et al., 2022): a classifier of clothes, which the backbone learns to confuse."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reid_jax import losses
from reid_jax.arrays import Tree
from reid_jax.models.heads import cosines
from reid_jax.training.objective import Metrics
from reid_jax.training.optimizers import Optimizer

SCALE = 16.0


@dataclasses.dataclass(frozen=True, eq=False)
class ClothesAdversary:
    """`owners` has each outfit's class. The classifier has an optimiser of its own, at a fixed rate."""

    weight: float
    owners: Int[np.ndarray, "outfits"]
    optimizer: Optimizer
    learning_rate: float

    def new_state(self, key: PRNGKeyArray, width: int) -> Tree:
        params = {"clothes": {"kernel": 0.01 * jax.random.normal(key, (len(self.owners), width))}}
        return {"params": params, "optimizer": self.optimizer.init(params)}

    def __call__(
        self, state: Tree, embedding: Float[Array, "B D"], labels: Int[Array, "B"], outfits: Int[Array, "B"]
    ) -> tuple[Tree, Metrics]:
        """Trains the classifier for a step, and then gives the backbone its weighted "loss" against it."""

        def logits(params: Tree, features: Float[Array, "B D"]) -> Float[Array, "B outfits"]:
            return SCALE * cosines(features, params["clothes"]["kernel"])

        def own_loss(params: Tree) -> Array:
            return losses.smoothed_cross_entropy(logits(params, jax.lax.stop_gradient(embedding)), outfits, 0.0)

        clothes_loss, gradients = jax.value_and_grad(own_loss)(state["params"])
        params, optimizer = self.optimizer.update(state["params"], gradients, state["optimizer"], self.learning_rate)
        loss = losses.clothes_adversarial(logits(params, embedding), outfits, labels[:, None] == self.owners)
        metrics = {"clothes_loss": clothes_loss, "adversarial_loss": loss, "loss": self.weight * loss}
        return {"params": params, "optimizer": optimizer}, metrics
