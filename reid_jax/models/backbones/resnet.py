"""ResNet and its IBN variants, with the tensor names of torchvision, timm and IBN-Net."""

import re

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from reid_jax.models.convolutions import max_pool
from reid_jax.models.layers import Compute, Conv, Features
from reid_jax.models.style import instance_norm, mix_styles

IBN_A_STAGES, IBN_B_STAGES, MIXSTYLE_STAGES = (1, 2, 3), (1, 2), (1, 2)


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    compute: Compute
    ibn: str = "none"

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"], train: bool) -> Float[Array, "B h w c"]:
        if self.bottleneck:
            convolutions = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            convolutions = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, (features, size, stride) in enumerate(convolutions, 1):
            y = Conv(features, size, stride, name=f"conv{number}")(nn.relu(y) if number > 1 else y, train)
            if self.ibn == "a" and number == 1:
                norms = instance_norm("bn1.IN", self.compute), self.compute.batch_norm("bn1.BN", train)
                y = jnp.concatenate([norm(half) for norm, half in zip(norms, jnp.split(y, 2, -1), strict=True)], -1)
            else:
                y = self.compute.batch_norm(f"bn{number}", train)(y)
        if x.shape != y.shape:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample.0")(x, train)
            x = self.compute.batch_norm("downsample.1", train)(x)
        return nn.relu(instance_norm("IN", self.compute)(x + y) if self.ibn == "b" else x + y)


class ResNet(nn.Module):
    depths: tuple[int, ...]
    bottleneck: bool = False
    width: int = 64
    last_stride: int = 2
    ibn: str = "none"
    mixstyle: float = 0.0
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"], train: bool) -> Features:
        norm = instance_norm("bn1", self.compute) if self.ibn == "b" else self.compute.batch_norm("bn1", train)
        x = max_pool(nn.relu(norm(Conv(self.width, 7, 2, name="conv1")(images, train))))
        for stage, (depth, stride) in enumerate(zip(self.depths, (1, 2, 2, self.last_stride), strict=True), 1):
            for index in range(depth):
                has_ibn = stage in IBN_A_STAGES if self.ibn == "a" else stage in IBN_B_STAGES and index == depth - 1
                x = self.compute.block(Block)(
                    self.width * 2 ** (stage - 1),
                    stride if index == 0 else 1,
                    self.bottleneck,
                    self.compute,
                    self.ibn if has_ibn else "none",
                    name=f"layer{stage}.{index}",
                )(x, train)
            if train and self.mixstyle and stage in MIXSTYLE_STAGES:
                x = mix_styles(self.make_rng("batch"), x, self.mixstyle, self.compute.axis_name)
        return Features(x)

    @nn.nowrap
    def adapt_weights(self, tensors: dict[str, np.ndarray], *_sizes: object) -> dict[str, np.ndarray]:
        """Gives an IBN network a plain ResNet's weights: instance norms inherit a batch norm's, or start neutral."""
        if self.ibn == "none" or any(".IN." in name for name in tensors):
            return tensors
        adapted: dict[str, np.ndarray] = {}
        for name, tensor in tensors.items():
            first_norm = re.fullmatch(r"(layer(\d)\.\d+\.bn1)\.(\w+)", name)
            if self.ibn == "a" and first_norm and int(first_norm[2]) in IBN_A_STAGES:
                halves = dict(zip(("IN", "BN"), np.array_split(tensor, 2), strict=True))
                kinds = ["BN"] if "running" in name else ["IN", "BN"]
                adapted |= {f"{first_norm[1]}.{kind}.{first_norm[3]}": halves[kind] for kind in kinds}
            elif not (self.ibn == "b" and name.startswith("bn1.running")):
                adapted[name] = tensor
        for stage in IBN_B_STAGES if self.ibn == "b" else ():
            block, channels = f"layer{stage}.{self.depths[stage - 1] - 1}", self.width * 2 ** (stage - 1)
            ones = np.ones(4 * channels if self.bottleneck else channels, np.float32)
            adapted |= {f"{block}.IN.weight": ones, f"{block}.IN.bias": 0 * ones}
        return adapted
