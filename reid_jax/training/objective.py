"""The weighted sum of a run's losses."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from reid_jax import losses
from reid_jax.models.network import Outputs

Metrics = dict[str, Float[Array, ""]]
MARGIN_HEADS = {"circle": losses.circle_logits, "arcface": losses.arcface_logits}


@dataclasses.dataclass(frozen=True)
class Objective:
    head: str
    identity_weight: float
    smoothing: float
    scale: float
    class_margin: float
    triplet_weight: float
    triplet_margin: float
    centre_weight: float
    centre_rate: float
    capsule_weight: float

    def __call__(self, outputs: Outputs, labels: Int[Array, "B"], centres: Float[Array, "classes D"] | None) -> Metrics:
        """The weighted sum as "loss", beside its unweighted terms."""
        terms, metrics = {}, {}
        if (logits := outputs.logits) is not None:
            if self.head in MARGIN_HEADS:
                logits = MARGIN_HEADS[self.head](logits, labels, self.scale, self.class_margin)
            terms["identity"] = self.identity_weight, losses.smoothed_cross_entropy(logits, labels, self.smoothing)
        if self.triplet_weight:
            terms["triplet"] = (
                self.triplet_weight,
                losses.batch_hard_triplet(outputs.pooled, labels, self.triplet_margin),
            )
        if centres is not None:
            terms["centre"] = self.centre_weight, losses.centre_loss(outputs.pooled, labels, centres)
        if outputs.capsule_lengths is not None:
            terms["capsule"] = self.capsule_weight, losses.capsule_margin(outputs.capsule_lengths, labels)
        if (scores := outputs.capsule_lengths if outputs.logits is None else outputs.logits) is not None:
            votes = scores.reshape(len(labels), -1, scores.shape[-1]).sum(1)
            metrics["accuracy"] = (votes.argmax(1) == labels).mean()
        return metrics | weighted_sum(terms)


def weighted_sum(terms: Mapping[str, tuple[float, Any]]) -> Metrics:
    """Of each loss's weight and value: the sum as "loss", beside the values."""
    values = {f"{name}_loss": value for name, (_, value) in terms.items()}
    return values | {"loss": jnp.asarray(sum(weight * value for weight, value in terms.values()))}
