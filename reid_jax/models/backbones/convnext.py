"""ConvNeXt (Liu et al., 2022), with timm's tensor names."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp

from reid_jax.arrays import Maps
from reid_jax.models.backbones import transformer
from reid_jax.models.backbones.transformer import PatchEmbedding
from reid_jax.models.layers import Compute, Conv, Features

LayerNorm = partial(nn.LayerNorm, 1e-6)


class Block(nn.Module):
    compute: Compute
    drop_path: float

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        width, dtype = x.shape[-1], self.compute.dtype
        y = Conv(width, 7, groups=width, use_bias=True, name="conv_dw")(x.astype(dtype))
        y = transformer.mlp(LayerNorm(dtype=dtype, name="norm")(y.reshape(-1, width)), train)
        y *= self.param("gamma", nn.initializers.constant(1e-6), (width,))
        return x + transformer.drop_path(self, self.compute, y.reshape(x.shape), self.drop_path, train)


class ConvNeXt(nn.Module):
    """Each stage is twice as wide as the one before. `drop_path` is the last block's rate of stochastic depth."""

    depths: tuple[int, ...]
    width: int
    drop_path: float = 0.0
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, images: Maps, train: bool) -> Features:
        x = PatchEmbedding(self.width, 4, 4, name="stem.0")(images)
        x = LayerNorm(name="stem.1")(x)
        rates = iter(transformer.rising_rates(self.drop_path, sum(self.depths)))
        for stage, depth in enumerate(self.depths):
            if stage:
                x = LayerNorm(dtype=self.compute.dtype, name=f"stages.{stage}.downsample.0")(x)
                x = PatchEmbedding(2 * x.shape[-1], 2, 2, name=f"stages.{stage}.downsample.1")(x).astype(jnp.float32)
            for index in range(depth):
                block = self.compute.block(Block)(self.compute, next(rates), name=f"stages.{stage}.blocks.{index}")
                x = block(x, train)
        return Features(x, LayerNorm(name="head.norm")(x.mean((1, 2))))
