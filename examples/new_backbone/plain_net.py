"""A plain stack of convolutions."""

import flax.linen as nn
from jaxtyping import Array, Float

from reid_jax.models.layers import Compute, Features, Layers


class PlainNet(nn.Module):
    compute: Compute

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"], train: bool) -> Features:
        layers, x = Layers(self.compute, train), images
        for number, (width, stride) in enumerate([(16, 2), (32, 2), (64, 2), (128, 1)]):
            x = layers.unit(x, f"stage{number}", width, size=3, stride=stride)
        return Features(x)
