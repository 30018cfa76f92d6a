"""TransReID (He et al., 2021): a ViT that is told the camera, and that also describes four shuffled parts of the image.

Its overlapping patches are any ViT's `patch_stride`.
"""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from jaxtyping import Array, Float, Int

from reid_jax.data.labels import UNKNOWN
from reid_jax.errors import ReidError
from reid_jax.models.backbones import Backbone, Parts, WeightedParts
from reid_jax.models.backbones.transformer import SMALL_NORMAL
from reid_jax.models.backbones.vit import Tokens, VisionTransformer
from reid_jax.models.layers import Features

PARTS = 4
JIGSAW = "jigsaw."  # The prefix of the parts' own copy of the last block and norm.


class TransReid(VisionTransformer):
    """Its token is the class token, and then each part's token divided by `PARTS`.

    Attributes:
        camera_weight: The factor of the side information embedding (SIE). 0 leaves it out.
        camera_on_patches: Without it, only the class token is told the camera, as in CLIP-ReID.
        jigsaw: Whether it has the jigsaw patch module (JPM), which makes the parts.
        shift: By how many places the patches rotate before they are shuffled. The authors' SHIFT_NUM is 1 more.
    """

    camera_weight: float = 3.0
    camera_on_patches: bool = True
    jigsaw: bool = True
    shift: int = 4
    camera_count: int = 0

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"], train: bool, camera: Int[Array, "B"] | None = None) -> Features:
        x, grid = self.tokens(images)
        if camera is not None:
            side_information = self._side_information(camera)
            x = x + side_information if self.camera_on_patches else x.at[:, :1].add(side_information)
        x = self.early_blocks(x, train)
        patches, token = self.last_block(x, train)
        token = self.with_projection(token)
        if self.jigsaw:
            token = jnp.concatenate([token, self._part_tokens(x, train) / PARTS], -1)
        return Features(patches.reshape(-1, *grid, self.width), token)

    @nn.nowrap
    def _side_information(self, camera: Int[Array, "B"]) -> Float[Array, "B 1 C"]:
        """The camera's embedding. One that is unknown, or was not trained on, gets the mean of them all."""
        table = self.param("sie_embed", SMALL_NORMAL, (self.camera_count, 1, self.width))[:, 0]
        shares = jnp.where((camera == UNKNOWN)[:, None], 1 / self.camera_count, nn.one_hot(camera, self.camera_count))
        return self.camera_weight * (shares[..., None] * table).sum(1, keepdims=True)

    @nn.nowrap
    def _part_tokens(self, x: Tokens, train: bool) -> Float[Array, "B parts*C"]:
        """Each part's patches follow a copy of the class token through the jigsaw block."""
        class_token, patches = jnp.split(x, [len(self.token_names)], axis=1)
        groups = patches[:, jigsaw_groups(patches.shape[1], self.shift)]
        groups = jnp.concatenate([repeat(class_token, "b t c -> b p t c", p=PARTS), groups], axis=2)
        _, tokens = self.last_block(rearrange(groups, "b p t c -> (b p) t c"), train, JIGSAW)
        return rearrange(tokens, "(b p) c -> b (p c)", p=PARTS)

    @nn.nowrap
    def adapt_weights(
        self, tensors: dict[str, np.ndarray], source_size: tuple[int, int] | None, size: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        """Gives a plain ViT's weights a copy of the last block and norm, and random camera embeddings."""
        tensors = VisionTransformer.adapt_weights(self, tensors, source_size, size)
        for name in list(tensors):
            if self.jigsaw and name.startswith((f"blocks.{self.depth - 1}.", "norm.")):
                tensors.setdefault(JIGSAW + name, tensors[name])
        if self.camera_count:
            tensors.setdefault(
                "sie_embed", np.random.default_rng(0).normal(0, 0.02, (self.camera_count, 1, self.width))
            )
        return tensors


def jigsaw_groups(patch_count: int, shift: int) -> Int[np.ndarray, "parts patches"]:
    """Rotates the patches, interleaves their two halves, and cuts them into equal runs. The order never varies."""
    if patch_count < PARTS:
        raise ReidError(f"TransReID needs at least {PARTS} patches. Raise data.height and data.width.")
    order = np.roll(np.arange(patch_count), -shift)
    if patch_count % 2:
        order = np.append(order, order[-2])
    order = order.reshape(2, -1).T.ravel()
    return order[: patch_count - patch_count % PARTS].reshape(PARTS, -1)


def weighted_parts(width: int, embedding: Float[Array, "B D"]) -> WeightedParts:
    """The class token counts as much as the four parts together."""
    token, parts = jnp.split(embedding, [embedding.shape[1] - PARTS * width], axis=1)
    return [(0.5, token)] + [(0.5 / PARTS, part * PARTS) for part in jnp.split(parts, PARTS, axis=1)]


def whole(embedding: Float[Array, "B D"]) -> WeightedParts:
    return [(1.0, embedding)]


def transreid(vit: Backbone, options: Mapping[str, Any]) -> Backbone:
    if not (isinstance(vit.build, partial) and vit.build.func is VisionTransformer):
        raise ReidError("TransReID is built on a ViT, DeiT, DINOv2 or CLIP. Set model.backbone to one of those.")
    # Without the jigsaw it has one part, which still gets a BNNeck for its classifier alone.
    parts = partial(weighted_parts, vit.build.args[0]) if options.get("jigsaw", TransReid.jigsaw) else whole
    return dataclasses.replace(
        vit,
        build=partial(TransReid, *vit.build.args, **vit.build.keywords),
        own_options=(*(vit.own_options or ()), "camera_weight", "camera_on_patches", "jigsaw", "shift"),
        side_inputs=("camera",) if options.get("camera_weight", TransReid.camera_weight) else (),
        camera_tensor="sie_embed",
        parts=Parts(identity=parts, triplet=parts),
    )
