"""One step of re-identification training, as each device runs it."""

import dataclasses

import jax
import optax
from jaxtyping import Array, Float, Int

from reid_jax import losses, parallel
from reid_jax.arrays import Tree
from reid_jax.data.augment import Augmentation
from reid_jax.models.network import Network, Outputs
from reid_jax.training.optimizers import Optimizer

Metrics = dict[str, Float[Array, ""]]


@dataclasses.dataclass(frozen=True)
class Objective:
    identity_weight: float
    smoothing: float
    triplet_weight: float
    margin: float
    centre_weight: float
    centre_rate: float

    def __call__(self, outputs: Outputs, labels: Int[Array, "B"], centres: Float[Array, "classes D"] | None) -> Metrics:
        """The weighted sum as "loss", beside its unweighted terms."""
        terms, metrics = {}, {}
        if outputs.logits is not None:
            terms["identity"] = (
                self.identity_weight,
                losses.smoothed_cross_entropy(outputs.logits, labels, self.smoothing),
            )
            metrics["accuracy"] = (outputs.logits.argmax(1) == labels).mean()
        if self.triplet_weight:
            terms["triplet"] = (
                self.triplet_weight,
                losses.batch_hard_triplet(outputs.pooled, labels, self.margin),
            )
        if centres is not None:
            terms["centre"] = self.centre_weight, losses.centre_loss(outputs.pooled, labels, centres)
        metrics |= {f"{name}_loss": value for name, (_, value) in terms.items()}
        return metrics | {"loss": jax.numpy.asarray(sum(weight * value for weight, value in terms.values()))}


@dataclasses.dataclass(frozen=True)
class TrainStep:
    """Maps a state, {model, optimizer, centres}, and this device's share of a batch to the next state.

    Under weight averaging, "model" is the average, and "unaveraged" is what the optimiser moves.
    """

    network: Network
    augmentation: Augmentation
    objective: Objective
    optimizer: Optimizer
    frozen: bool = False

    def __call__(self, state: Tree, batch: Tree, settings: Tree) -> tuple[Tree, Metrics]:
        key = jax.random.fold_in(jax.random.key(settings["seed"]), settings["step"])
        pixels = jax.vmap(self.augmentation)(parallel.example_keys(key, len(batch["labels"])), batch["images"])
        rngs = {"batch": jax.random.fold_in(key, 2**31 - 1)}  # One for the whole batch, beyond any example's.
        current = state.get("unaveraged", state["model"])

        def loss(params: Tree, centres: Array | None) -> tuple[Array, tuple[Metrics, Tree]]:
            variables = current | {"params": params}
            outputs, statistics = self.network.apply(
                variables, pixels, True, self.frozen, rngs=rngs, mutable=["batch_stats"]
            )
            # Every device sees the whole batch, so mining does not depend on how it was split.
            outputs, labels = parallel.whole_batch((outputs, batch["labels"]))
            metrics = self.objective(outputs, labels, centres)
            return metrics["loss"], (metrics, statistics)

        params, centres = current["params"], state["centres"]
        gradients, (metrics, statistics) = jax.grad(loss, (0, 1), has_aux=True)(params, centres)
        gradients, centre_gradients = parallel.mean_over_devices(gradients)

        rate = settings["learning_rate"]
        params, optimizer_state = self.optimizer.update(params, gradients, state["optimizer"], rate, self.frozen)
        if centres is not None:  # They follow the unweighted gradient, at a fixed rate.
            centres -= self.objective.centre_rate / self.objective.centre_weight * centre_gradients
        models = {"model": current | statistics | {"params": params}}
        if "unaveraged" in state:
            average = optax.incremental_update(models["model"], state["model"], settings["share_of_average"])
            models = {"model": average, "unaveraged": models["model"]}
        return models | {"optimizer": optimizer_state, "centres": centres}, metrics | {"learning_rate": rate}
