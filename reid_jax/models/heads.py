"""Classifiers of identity. They serve training only, and work in float32."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from reid_jax.arrays import Maps
from reid_jax.models.layers import Compute, Layers, unit_length

TINY_NORMAL, SMALL_NORMAL = nn.initializers.normal(0.001), nn.initializers.normal(0.01)


class CosineClassifier(nn.Module):
    class_count: int

    @nn.compact
    def __call__(self, embedding: Float[Array, "B D"]) -> Float[Array, "B classes"]:
        kernel = self.param("kernel", SMALL_NORMAL, (embedding.shape[1], self.class_count))
        return cosines(embedding, kernel.T)


def cosines(features: Float[Array, "B D"], centres: Float[Array, "classes D"]) -> Float[Array, "B classes"]:
    return jnp.matmul(unit_length(features), unit_length(centres).T, precision="highest")


class PartClassifiers(nn.Module):
    """PCB's (Sun et al., 2018) as torchreid has them: one shared reduction, then a classifier for each stripe."""

    class_count: int
    compute: Compute

    @nn.compact
    def __call__(self, stripes: Float[Array, "B parts C"], train: bool) -> Float[Array, "B parts classes"]:
        if train:
            stripes = self.compute.dropout(self.make_rng("batch"), stripes, 0.5)
        reduced = nn.relu(Layers(self.compute, train).conv_norm(stripes[:, :, None], "conv", "norm", 256))
        classifiers = (
            nn.Dense(self.class_count, kernel_init=SMALL_NORMAL, name=str(p)) for p in range(stripes.shape[1])
        )
        return jnp.stack([classify(reduced[:, part, 0]) for part, classify in enumerate(classifiers)], axis=1)


class AuxiliaryClassifiers(nn.Module):
    """ReIDCaps's two (Huang et al., 2019): FSR, on features with dropout, and SEA, on gated features."""

    class_count: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "B 2 classes"]:
        pooled = x.mean((1, 2))
        squeezed = nn.relu(nn.Dense(pooled.shape[1] // 16, use_bias=False, name="squeeze")(pooled))
        views = {
            "sparse": self.compute.dropout(self.make_rng("batch"), pooled, 0.25) if train else pooled,
            "gated": pooled * nn.sigmoid(nn.Dense(pooled.shape[1], use_bias=False, name="excite")(squeezed)),
        }
        logits = [nn.Dense(self.class_count, kernel_init=TINY_NORMAL, name=name)(view) for name, view in views.items()]
        return jnp.stack(logits, axis=1)
