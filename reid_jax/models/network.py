"""The re-identification network: backbone, pooling, neck and, in training, a method's heads."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float, Real

from reid_jax.arrays import Inputs, Tree
from reid_jax.data.images import Resize
from reid_jax.data.labels import UNKNOWN
from reid_jax.data.modalities import blank_inputs, image_of, mirrored
from reid_jax.errors import ReidError
from reid_jax.models.backbones import Backbone, find_backbone
from reid_jax.models.fusion import LateFusion
from reid_jax.models.heads import Head
from reid_jax.models.layers import Compute, Features, Layers, unit_length
from reid_jax.models.pooling import GeneralisedMean, stripes
from reid_jax.models.variants import VARIANTS
from reid_jax.ops.pooling import global_average
from reid_jax.runtime.hardware import CompilerOptions, compiler_options, compute_dtype, on_cpu
from reid_jax.utils import user_code

POOLINGS = ("default", "average", "gem", "max+average", "stripes")
NECKS = ("bnneck", "dense", "linear", "none")
# The name prefixes of the top-level modules that an embedding needs. Any other module is a head.
EMBEDDING_MODULES = ("backbone", "pooling", "keypoints", "neck")
KEYPOINT_WIDTHS = (128, 256)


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

    def normalised(self, pixels: Real[Array, "B H W 3"]) -> Float[Array, "B H W 3"]:
        # Whole rows at a time, since three channels are too few to vectorise.
        mean, std = (np.tile(values, pixels.shape[2]) for values in (self.mean, self.std))
        rows = pixels.reshape(*pixels.shape[:2], -1).astype(jnp.float32)
        return (rows * (1 / (255 * std)).astype(np.float32) - (mean / std).astype(np.float32)).reshape(pixels.shape)


@dataclasses.dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network again. The config's `model` section explains the fields."""

    backbone: str
    last_stride: int = 1
    pooling: str = "default"
    neck: str = "bnneck"
    ibn: str = "none"
    mixstyle: float = 0.0
    non_local: bool = False
    unpadded_stem_pool: bool = False
    last_relu: bool = True
    parts: int = 4
    head: str = "linear"  # It changes no embedding, but is part of a model's stored identifier.
    modalities: tuple[str, ...] = ("rgb",)
    modality_weights: tuple[float, ...] = ()
    cameras: tuple[str, ...] = ()  # Those of training, for a backbone that takes the camera.
    variant: str = "none"
    options: tuple[tuple[str, Any], ...] = ()  # The backbone's own, by name.
    neck_width: int = 512
    flip: bool = False

    @property
    def definition(self) -> Backbone:
        """The backbone, as its variant has changed it."""
        return VARIANTS[self.variant](find_backbone(self.backbone), dict(self.options))

    @property
    def image_modalities(self) -> tuple[str, ...]:
        return tuple(modality for modality in self.modalities if modality != "keypoints")

    @property
    def side_inputs(self) -> tuple[str, ...]:
        return self.definition.side_inputs

    def dtype(self, precision: str, train: bool) -> jnp.dtype:
        """The dtype that the backbone computes in. "auto" avoids bfloat16 where it could be inexact or slow."""
        may_be_inexact = not train and self.definition.embeds_in_float32
        may_be_slow = on_cpu() and user_code.is_reference(self.backbone)  # Only our own layers are tuned for it.
        return compute_dtype("float32" if precision == "auto" and (may_be_inexact or may_be_slow) else precision)

    def build_backbone(self, compute: Compute) -> nn.Module:
        backbone = self.definition
        options = {name: getattr(self, name) for name in backbone.options} | dict(self.options)
        if "camera" in backbone.side_inputs:
            options["camera_count"] = len(self.cameras)
        build = functools.partial(backbone.build, compute=compute, **options)
        if len(self.image_modalities) > 1 and not self.modality_weights:
            return LateFusion(build, self.image_modalities, name="backbone")
        return build(name="backbone")


def option_pairs(options: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    """A backbone's options in a form that can be hashed, as `Architecture` holds them."""

    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    return frozen(sorted(options.items()))


class Outputs(NamedTuple):
    """What the network gives for a batch, in float32.

    Attributes:
        pooled: The feature before the neck, for metric losses.
        embedding: The feature after it, for retrieval.
        logits: Of the classifier, if there is one. Some heads have several.
        extras: The other outputs of the heads, by name.
    """

    pooled: Float[Array, "B D"]
    embedding: Float[Array, "B D"]
    logits: Float[Array, "B *classifiers classes"] | None = None
    extras: dict[str, Array] = {}  # noqa: RUF012 (never changed in place)


class Network(nn.Module):
    architecture: Architecture
    preprocessing: Preprocessing
    compute: Compute = Compute()
    heads: tuple[tuple[str, Callable[..., Head]], ...] = ()  # Each one's name, and what builds it.

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool = False, frozen: bool = False) -> Outputs:
        """Runs the backbone, pooling, neck and heads. A `frozen` backbone gets no gradient and keeps its statistics."""
        with self.compute.full_precision():
            return self._outputs(inputs, train, frozen)

    @nn.nowrap
    def _outputs(self, inputs: Inputs, train: bool, frozen: bool) -> Outputs:
        architecture = self.architecture
        layers = Layers(self.compute, train)
        images = [
            self.preprocessing.normalised(image_of(inputs, modality)) for modality in architecture.image_modalities
        ]
        backbone = architecture.build_backbone(self.compute)
        if "camera" in architecture.side_inputs and "camera" not in inputs:
            inputs = inputs | {"camera": jnp.full_like(inputs["pixels"][:, 0, 0, 0], UNKNOWN, jnp.int32)}
        side_inputs = {name: inputs[name] for name in architecture.side_inputs}
        features = backbone(jnp.concatenate(images, -1).astype(self.compute.dtype), train and not frozen, **side_inputs)
        if not isinstance(features, Features) or features.map.ndim != 4:
            raise ReidError("A backbone must return reid_jax.models.layers.Features, with a [B, H, W, C] map.")
        features = jax.tree.map(jnp.float32, jax.lax.stop_gradient(features) if frozen else features)

        pooled = self._pool(features)
        if "keypoints" in architecture.modalities and "keypoints" not in side_inputs:  # Late fusion.
            pose = inputs["keypoints"].reshape(pooled.shape[0], -1)
            for number, width in enumerate(KEYPOINT_WIDTHS, 1):
                pose = layers.dense_unit(pose, f"keypoints{number}", width)
            pooled = jnp.concatenate([pooled, pose], -1)
        embedding = pooled
        if architecture.neck == "bnneck":
            embedding = layers.norm(pooled, "neck", use_bias=False)
        elif architecture.neck == "dense":
            embedding = pooled = layers.dense_unit(pooled, "neck", architecture.neck_width)
        elif architecture.neck == "linear":
            embedding = layers.dense_unit(pooled, "neck", architecture.neck_width, relu=False)

        extras: dict[str, Array] = {}
        for name, build in self.heads:
            if name.startswith(EMBEDDING_MODULES):
                raise ReidError(f"A head cannot be called '{name}', like a part of the embedding. Rename it.")
            head_outputs = build(compute=self.compute, name=name)(features, embedding, train)
            if not isinstance(head_outputs, dict) or head_outputs.keys() & extras.keys():
                raise ReidError(f"The head '{name}' must return a dict of arrays, under names that no other head has.")
            extras |= head_outputs
        logits = extras.pop("logits", None)
        return Outputs(pooled, embedding, logits, extras)

    @nn.nowrap
    def _pool(self, features: Features) -> Float[Array, "B D"]:
        match self.architecture.pooling:
            case "default" if own_pooling := self.architecture.definition.pooling:
                return own_pooling(name="pooling")(features)
            case "gem":
                return GeneralisedMean(name="pooling")(features.map)
            case "max+average":
                return jnp.concatenate([features.map.max((1, 2)), features.map.mean((1, 2))], -1)
            case "stripes":
                return rearrange(unit_length(stripes(features.map, self.architecture.parts)), "b p c -> b (c p)")
            case "default" if features.token is not None:
                return features.token
        return global_average(features.map)[:, 0, 0]

    @nn.nowrap
    def blank_inputs(self, count: int = 1) -> Inputs:
        return blank_inputs(count, self.preprocessing.height, self.preprocessing.width)

    @nn.nowrap
    def initialise(self, seed: int | Array) -> Tree:
        """Random variables. Jit this, or give it to `jax.eval_shape`."""
        # The default generator takes seconds to compile for a ResNet.
        return self.init(jax.random.key(seed, impl="unsafe_rbg"), self.blank_inputs())

    @nn.nowrap
    def embed(self, variables: Tree, inputs: Inputs) -> Float[Array, "B D"]:
        views = [inputs, mirrored(inputs)] if self.architecture.flip else [inputs]
        first, *others = (cast(Outputs, self.apply(variables, view)).embedding for view in views)
        return sum(others, first)

    @property
    def compiler_options(self) -> CompilerOptions:
        name = self.architecture.backbone
        return compiler_options(self.compute.dtype, find_backbone(name).convolves, user_code.is_reference(name))

    @property
    def embedding_width(self) -> int:
        return _embedding_width(self.architecture, self.preprocessing)


@functools.cache
def _embedding_width(architecture: Architecture, preprocessing: Preprocessing) -> int:
    network = Network(architecture, preprocessing)
    outputs, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), network.blank_inputs())
    return outputs.embedding.shape[1]
