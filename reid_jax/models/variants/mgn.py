"""The Multiple Granularity Network (Wang et al., 2018), as fast-reid has it.

A ResNet ends in three branches. The first describes the whole image, the second also two stripes of it, and the third
also three. The embedding joins these eight parts.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reid_jax.arrays import Maps
from reid_jax.errors import ReidError
from reid_jax.models.backbones import Backbone, Parts, WeightedParts
from reid_jax.models.backbones.resnet import ResNet
from reid_jax.models.layers import Features
from reid_jax.models.pooling import GeneralisedMean

BRANCHES = ("b1.", "b2.", "b3.")
PART_NAMES = ("b1", "b2", "b3", "b21", "b22", "b31", "b32", "b33")  # "b21" is the second branch's first stripe.
PART_WIDTH = 256


class Branches(ResNet):
    """A ResNet with three copies of all after the first block of stage 3. Its map joins their channels."""

    @nn.compact
    def __call__(self, images: Maps, train: bool) -> Features:
        x = self.stem(images, train)
        x = self.blocks(x, train, 1, range(self.depths[0]))
        x = self.blocks(x, train, 2, range(self.depths[1]))
        x = self.blocks(x, train, 3, range(1))
        maps = []
        for branch in BRANCHES:
            y = self.blocks(x, train, 3, range(1, self.depths[2]), branch)
            maps.append(self.blocks(y, train, 4, range(self.depths[3]), branch))
        return Features(jnp.concatenate(maps, -1), extras=dict(zip(BRANCHES, maps, strict=True)))

    @nn.nowrap
    def adapt_weights(self, tensors: dict[str, np.ndarray], *sizes: object) -> dict[str, np.ndarray]:
        """Gives each branch a copy of a plain ResNet's later blocks."""
        adapted: dict[str, np.ndarray] = {}
        for name, tensor in ResNet.adapt_weights(self, tensors, *sizes).items():
            is_branched = name.startswith(("layer3.", "layer4.", "NL_3.")) and not name.startswith("layer3.0.")
            adapted |= {prefix + name: tensor for prefix in (BRANCHES if is_branched else [""])}
        return adapted


class PartPooling(nn.Module):
    """Pools each part by GeM, and reduces it to `PART_WIDTH`."""

    @nn.compact
    def __call__(self, features: Features) -> Float[Array, "B 8*part_width"]:
        first, second, third = (features.extras[branch] for branch in BRANCHES)
        parts = [first, second, third, *_stripes(second, 2), *_stripes(third, 3)]
        init = nn.initializers.variance_scaling(2.0, "fan_out", "normal")
        vectors = []
        for name, part in zip(PART_NAMES, parts, strict=True):
            pooled = GeneralisedMean(name=name)(part)
            vectors.append(nn.Dense(PART_WIDTH, use_bias=False, kernel_init=init, name=f"{name}.reduction")(pooled))
        return jnp.concatenate(vectors, -1)


def _stripes(x: Maps, count: int) -> list[Maps]:
    """The last is the shorter if `count` does not divide the height."""
    height = x.shape[1]
    step = -(-height // count)
    if step * (count - 1) >= height:
        raise ReidError(f"MGN cannot cut a map of {height} rows into {count} stripes. Raise data.height.")
    return jnp.split(x, list(range(step, height, step)), axis=1)


def identity_parts(embedding: Float[Array, "B D"]) -> WeightedParts:
    return [(1 / len(PART_NAMES), part) for part in jnp.split(embedding, len(PART_NAMES), axis=1)]


def triplet_parts(embedding: Float[Array, "B D"]) -> WeightedParts:
    """The three wholes, the two stripes together, and the three stripes together."""
    groups = jnp.split(embedding, [PART_WIDTH * parts for parts in (1, 2, 3, 5)], axis=1)
    return [(1 / len(groups), group) for group in groups]


def mgn(resnet: Backbone, options: Mapping[str, Any]) -> Backbone:
    if not (isinstance(resnet.build, partial) and resnet.build.func is ResNet):
        raise ReidError("MGN is built on a ResNet. Set model.backbone to one.")
    build = partial(Branches, *resnet.build.args, **resnet.build.keywords)
    return dataclasses.replace(resnet, build=build, pooling=PartPooling, parts=Parts(identity_parts, triplet_parts))
