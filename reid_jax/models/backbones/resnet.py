"""ResNet, ResNeXt and Wide ResNet, with the tensor names of torchvision, timm, IBN-Net and fast-reid."""

import re

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from reid_jax.arrays import Maps
from reid_jax.models.conversion import to_state_dict
from reid_jax.models.layers import Compute, Features, Layers
from reid_jax.models.style import mix_styles
from reid_jax.ops.passes import shared_relu
from reid_jax.ops.pooling import global_average, max_pool

IBN_A_STAGES, IBN_B_STAGES, MIXSTYLE_STAGES = (1, 2, 3), (1, 2), (1, 2)
# By the depths of a network: how many of each stage's last blocks a non-local block follows.
NON_LOCAL_COUNTS: dict[tuple[int, ...], tuple[int, ...]] = {(3, 4, 6, 3): (0, 2, 3, 0), (3, 4, 23, 3): (0, 2, 9, 0)}


class Block(nn.Module):
    convolutions: tuple[tuple[int, int, int, int], ...]  # Features, size, stride and groups.
    compute: Compute
    ibn: str = "none"

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        layers = Layers(self.compute, train)
        y = x
        for number, convolution in enumerate(self.convolutions, 1):
            if self.ibn == "a" and number == 1:
                first, second = jnp.split(layers.conv(y, "conv1", *convolution), 2, -1)
                y = nn.relu(jnp.concatenate([layers.instance_norm(first, "bn1.IN"), layers.norm(second, "bn1.BN")], -1))
            else:
                is_last = number == len(self.convolutions)
                y = layers.conv_norm(y, f"conv{number}", f"bn{number}", *convolution, relu=not is_last)
        stride = max(stride for _, _, stride, _ in self.convolutions)
        if stride > 1 or x.shape != y.shape:
            x = layers.conv_norm(x, "downsample.0", "downsample.1", y.shape[-1], 1, stride)
        return shared_relu(layers.instance_norm(x + y, "IN") if self.ibn == "b" else x + y)


class NonLocal(nn.Module):
    """fast-reid's form, which has one inner channel and no softmax. It starts as the identity."""

    compute: Compute

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        layers = Layers(self.compute, train)
        query, key, value = (layers.conv(x, name, 1, use_bias=True) for name in ("theta", "phi", "g"))
        y = layers.conv(query * global_average(key * value), "W.0", x.shape[-1], use_bias=True)
        return x + layers.norm(y, "W.1", scale=0.0)


class ResNet(nn.Module):
    """With `groups` it is a ResNeXt. A bottleneck's inner convolutions are `widening` times as wide as usual.

    Some codebases' weights were trained without the `stem_relu`, or with a `stem_pool` of 2×2.
    """

    depths: tuple[int, ...]
    bottleneck: bool = False
    width: int = 64
    groups: int = 1
    widening: int = 1
    last_stride: int = 2
    ibn: str = "none"
    mixstyle: float = 0.0
    non_local: bool = False
    unpadded_stem_pool: bool = False
    stem_relu: bool = True
    stem_pool: int = 3
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, images: Maps, train: bool) -> Features:
        x = self.stem(images, train)
        for stage, depth in enumerate(self.depths, 1):
            x = self.blocks(x, train, stage, range(depth))
        return Features(x)

    @nn.nowrap
    def stem(self, images: Maps, train: bool) -> Maps:
        layers = Layers(self.compute, train)
        if self.ibn == "b":
            x = layers.instance_norm(layers.conv(images, "conv1", self.width, 7, 2), "bn1")
            x = nn.relu(x) if self.stem_relu else x
        else:
            x = layers.conv_norm(images, "conv1", "bn1", self.width, 7, 2, relu=self.stem_relu)
        if self.stem_pool == 2:
            return max_pool(x, size=2, padding=0)
        return max_pool(x, padding=0, round_up=True) if self.unpadded_stem_pool else max_pool(x)

    @nn.nowrap
    def blocks(self, x: Maps, train: bool, stage: int, indices: range, prefix: str = "") -> Maps:
        """Some blocks of a stage, which counts from 1. A `prefix` names a copy of them."""
        depth, stride = self.depths[stage - 1], (1, 2, 2, self.last_stride)[stage - 1]
        first_non_local = depth - (NON_LOCAL_COUNTS[self.depths][stage - 1] if self.non_local else 0)
        for index in indices:
            ibn = self._ibn_of_block(stage, is_last=index == depth - 1)
            convolutions = self._convolutions(self.width * 2 ** (stage - 1), stride if index == 0 else 1)
            name = f"{prefix}layer{stage}.{index}"
            x = self.compute.block(Block)(convolutions, self.compute, ibn, name=name)(x, train)
            if index >= first_non_local:
                x = NonLocal(self.compute, name=f"{prefix}NL_{stage}.{index - first_non_local}")(x, train)
        if train and self.mixstyle and stage in MIXSTYLE_STAGES:
            x = mix_styles(self.make_rng("batch"), x, self.mixstyle, self.compute)
        return x

    @nn.nowrap
    def _ibn_of_block(self, stage: int, is_last: bool) -> str:
        if self.ibn == "a" and stage in IBN_A_STAGES:
            return "a"
        if self.ibn == "b" and stage in IBN_B_STAGES and is_last:
            return "b"
        return "none"

    @nn.nowrap
    def _convolutions(self, width: int, stride: int) -> tuple[tuple[int, int, int, int], ...]:
        if not self.bottleneck:
            return (width, 3, stride, 1), (width, 3, 1, 1)
        inner = width * self.widening
        return (inner, 1, 1, 1), (inner, 3, stride, self.groups), (4 * width, 1, 1, 1)

    @nn.nowrap
    def adapt_weights(self, tensors: dict[str, np.ndarray], *_sizes: object) -> dict[str, np.ndarray]:
        """Gives an IBN network a plain ResNet's weights: instance norms inherit a batch norm's, or start neutral.

        Non-local blocks that the weights lack start as the identity.
        """
        if self.non_local and not any("NL_" in name for name in tensors):
            tensors = tensors | self._new_non_local_blocks()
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
        if self.ibn == "b":
            for stage in IBN_B_STAGES:
                block = f"layer{stage}.{self.depths[stage - 1] - 1}"
                width = self.width * 2 ** (stage - 1)
                channels = 4 * width if self.bottleneck else width
                adapted[f"{block}.IN.weight"] = np.ones(channels, np.float32)
                adapted[f"{block}.IN.bias"] = np.zeros(channels, np.float32)
        return adapted

    @nn.nowrap
    def _new_non_local_blocks(self) -> dict[str, np.ndarray]:
        tensors: dict[str, np.ndarray] = {}
        for stage, count in enumerate(NON_LOCAL_COUNTS[self.depths], 1):
            blank = np.zeros((1, 1, 1, 4 * self.width * 2 ** (stage - 1)), np.float32)
            for index in range(count):
                initialise = jax.jit(NonLocal(Compute(), parent=None).init, static_argnums=2)
                own = to_state_dict(initialise(jax.random.key(100 * stage + index), blank, False))
                tensors |= {f"NL_{stage}.{index}.{name}": np.asarray(tensor) for name, tensor in own.items()}
        return tensors
