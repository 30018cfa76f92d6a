"""ResNet, with the tensor names of torchvision and timm."""

import flax.linen as nn
from jaxtyping import Array, Float

from reid_jax.models.layers import Compute, Conv, Features


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"], train: bool) -> Float[Array, "B h w c"]:
        if self.bottleneck:
            convolutions = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            convolutions = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, (features, size, stride) in enumerate(convolutions, 1):
            y = Conv(features, size, stride, name=f"conv{number}")(nn.relu(y) if number > 1 else y)
            y = self.compute.batch_norm(f"bn{number}", train)(y)
        if x.shape != y.shape:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample.0")(x)
            x = self.compute.batch_norm("downsample.1", train)(x)
        return nn.relu(x + y)


class ResNet(nn.Module):
    depths: tuple[int, ...]
    bottleneck: bool = False
    width: int = 64
    last_stride: int = 2
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"], train: bool) -> Features:
        x = Conv(self.width, 7, 2, name="conv1")(images)
        x = nn.relu(self.compute.batch_norm("bn1", train)(x))
        x = nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
        for stage, (depth, stride) in enumerate(zip(self.depths, (1, 2, 2, self.last_stride), strict=True)):
            for index in range(depth):
                x = self.compute.block(Block)(
                    self.width * 2**stage,
                    stride if index == 0 else 1,
                    self.bottleneck,
                    self.compute,
                    name=f"layer{stage + 1}.{index}",
                )(x, train)
        return Features(x)
