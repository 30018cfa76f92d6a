"""The re-identification network: backbone, pooling, neck and classifier."""

import dataclasses
from typing import NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from reid_jax.arrays import Tree
from reid_jax.data.images import Resize
from reid_jax.models.backbones import find_backbone
from reid_jax.models.layers import Compute, Features
from reid_jax.runtime import on_cpu

POOLINGS = ("default", "average", "gem")
NECKS = ("bnneck", "none")


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """From an image file to a backbone's input. `mean` and `std` apply to RGB from 0 to 1."""

    height: int
    width: int
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def resize(self) -> Resize:
        return Resize(self.height, self.width, self.interpolation)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network again. "default" pooling is a ViT's token, or else the average."""

    backbone: str
    last_stride: int = 1
    pooling: str = "default"
    neck: str = "bnneck"
    class_count: int = 0
    ibn: str = "none"
    mixstyle: float = 0.0

    def build_backbone(self, compute: Compute) -> nn.Module:
        backbone = find_backbone(self.backbone)
        options = {option: getattr(self, option) for option in backbone.options}
        return backbone.build(compute=compute, name="backbone", **options)


class Outputs(NamedTuple):
    """Float32. Metric losses take `pooled`; the classifier and retrieval take `embedding`."""

    pooled: Float[Array, "B D"]
    embedding: Float[Array, "B D"]
    logits: Float[Array, "B classes"] | None


class GeneralisedMean(nn.Module):
    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B C"]:
        power = self.param("power", nn.initializers.constant(3.0), (1,))
        return (jnp.maximum(x, 1e-6) ** power).mean((1, 2)) ** (1 / power)


class Network(nn.Module):
    architecture: Architecture
    preprocessing: Preprocessing
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, pixels: Real[Array, "B H W 3"], train: bool = False, frozen: bool = False) -> Outputs:
        """`pixels` are RGB from 0 to 255. A `frozen` backbone gets no gradient and keeps its batch statistics."""
        images = (pixels / 255 - jnp.array(self.preprocessing.mean)) / jnp.array(self.preprocessing.std)
        backbone = self.architecture.build_backbone(self.compute)
        # GPUs would otherwise round float32 to TF32.
        with jax.default_matmul_precision("highest" if self.compute.dtype == jnp.float32 and not on_cpu() else None):
            features = backbone(images.astype(self.compute.dtype), train and not frozen)
        embedding = pooled = self._pool(jax.lax.stop_gradient(features) if frozen else features)
        if self.architecture.neck == "bnneck":
            in_float32 = dataclasses.replace(self.compute, dtype=jnp.float32)
            embedding = in_float32.batch_norm("neck", train, use_bias=False)(pooled)
        if not self.architecture.class_count:
            return Outputs(pooled, embedding, None)
        classifier = nn.Dense(
            self.architecture.class_count,
            use_bias=False,
            kernel_init=nn.initializers.normal(0.001),
            name="classifier",
        )
        return Outputs(pooled, embedding, classifier(embedding))

    @nn.nowrap
    def _pool(self, features: Features) -> Float[Array, "B C"]:
        if self.architecture.pooling == "gem":
            return GeneralisedMean(name="pooling")(features.map.astype(jnp.float32))
        if self.architecture.pooling == "default" and features.token is not None:
            return features.token.astype(jnp.float32)
        return features.map.astype(jnp.float32).mean((1, 2))

    @nn.nowrap
    def initialise(self, seed: int | Array) -> Tree:
        """Random variables. Jit this, or give it to `jax.eval_shape`."""
        # The default generator takes seconds to compile for a ResNet.
        key = jax.random.key(seed, impl="unsafe_rbg")
        return self.init(key, jnp.zeros((1, *self.preprocessing.resize.shape)))

    @nn.nowrap
    def embed(self, variables: Tree, pixels: Real[Array, "B H W 3"]) -> Float[Array, "B D"]:
        return cast(Outputs, self.apply(variables, pixels)).embedding

    @property
    def embedding_width(self) -> int:
        pixels = jnp.zeros((1, *self.preprocessing.resize.shape))
        return jax.eval_shape(lambda: self.embed(self.initialise(0), pixels)).shape[1]
