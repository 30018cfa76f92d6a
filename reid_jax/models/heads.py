"""Heads: layers after the backbone that serve only the losses, and are left out of a trained model's embedding."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from reid_jax.models.backbones import Parts
from reid_jax.models.layers import Compute, Features, Layers, unit_length

TINY_NORMAL = nn.initializers.normal(0.001)
SMALL_NORMAL = nn.initializers.normal(0.01)


class Head(nn.Module, kw_only=True):
    """The base of every head. It works in float32, and `compute` gives it dropout and batch norm over all devices."""

    compute: Compute = Compute()

    def __call__(self, features: Features, embedding: Float[Array, "B D"], train: bool) -> dict[str, Array]:
        """Arrays with a row for each image. "logits" becomes `Outputs.logits`, and the rest `Outputs.extras`."""
        raise NotImplementedError


class LinearClassifier(Head):
    class_count: int

    @nn.compact
    def __call__(self, features: Features, embedding: Float[Array, "B D"], train: bool) -> dict[str, Array]:
        kernel = self.param("kernel", TINY_NORMAL, (embedding.shape[1], self.class_count))
        return {"logits": embedding @ kernel}


class ClassifierPerPart(Head):
    """Gives each part of the embedding a `classifier` and, `with_necks`, a BNNeck. Logits are [B, parts, classes]."""

    class_count: int
    classifier: Callable[..., Head]
    parts: Parts
    with_necks: bool

    @nn.compact
    def __call__(self, features: Features, embedding: Float[Array, "B D"], train: bool) -> dict[str, Array]:
        logits = []
        for number, (_, part) in enumerate(self.parts.identity(embedding)):
            if self.with_necks:
                part = Layers(self.compute, train).norm(part, f"neck{number}", use_bias=False)
            classifier = self.classifier(self.class_count, compute=self.compute, name=str(number))
            logits.append(classifier(features, part, train)["logits"])
        return {"logits": jnp.stack(logits, axis=1)}


def cosines(features: Float[Array, "B D"], centres: Float[Array, "classes D"]) -> Float[Array, "B classes"]:
    return jnp.matmul(unit_length(features), unit_length(centres).T, precision="highest")
