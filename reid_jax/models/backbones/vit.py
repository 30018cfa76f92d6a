"""ViT, DeiT, DINOv2 and CLIP's image tower at any input size, with timm's tensor names."""

import math
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.errors import ReidError
from reid_jax.models.backbones import transformer
from reid_jax.models.backbones.transformer import SMALL_NORMAL, PatchEmbedding, patch_grid
from reid_jax.models.backbones.vit_names import with_timm_names
from reid_jax.models.layers import Compute, Dense, Features
from reid_jax.ops.attention import attention, padded_for_attention
from reid_jax.runtime.hardware import implementation

type Tokens = Float[Array, "B T C"]
LAYER_NORM_EPSILONS = {"plain": 1e-6, "dinov2": 1e-6, "clip": 1e-5}
CLIP_PROJECTION_WIDTH = 512


class Block(nn.Module):
    """A transformer block. Tokens after the first `token_count` are padding."""

    heads: int
    token_count: int
    variant: str
    compute: Compute
    drop_path: float = 0.0

    @nn.compact
    def __call__(
        self, x: Tokens, train: bool, kept: int | None = None, keys: tuple[Array | None, ...] = (None, None)
    ) -> Tokens:
        """Only the first `kept` tokens are returned, and so computed. `keys` fix the two branches' stochastic depth."""
        batch, _, width = x.shape

        def norm(name: str) -> nn.LayerNorm:
            return nn.LayerNorm(LAYER_NORM_EPSILONS[self.variant], dtype=self.compute.dtype, name=name)

        def scaled(branch: Array, name: str, key: Array | None) -> Array:
            if self.variant == "dinov2":
                branch *= self.param(name, nn.initializers.ones, (width,))
            by_image = branch.reshape(batch, -1, width)
            return transformer.drop_path(self, self.compute, by_image, self.drop_path, train, key).reshape(branch.shape)

        rows = x.reshape(-1, width)  # With three axes, a GPU transposes the tokens between one layer and the next.
        y = Dense(3 * width, SMALL_NORMAL, name="attn.qkv")(norm("norm1")(rows))
        query, key, value = (part.reshape(*x.shape[:2], self.heads, -1) for part in jnp.split(y, 3, -1))
        if kept:
            x, query = x[:, :kept], query[:, :kept]
            rows = x.reshape(-1, width)
        y = attention(query, key, value, self.token_count).reshape(rows.shape)
        rows += scaled(Dense(width, SMALL_NORMAL, in_float32=True, name="attn.proj")(y), "ls1.gamma", keys[0])
        activation = transformer.quick_gelu if self.variant == "clip" else transformer.gelu
        rows += scaled(transformer.mlp(norm("norm2")(rows), train, activation), "ls2.gamma", keys[1])
        return rows.reshape(x.shape)


class VisionTransformer(nn.Module):
    """A ViT. A subclass can arrange its three parts anew: `tokens`, `early_blocks` and `last_block`.

    Attributes:
        modality_weights: For early fusion. The input then has three channels for each weight. Each modality has its
            own patch embedding, and the blocks get their weighted sum.
        patch_stride: Below `patch_size`, patches overlap. 0 is `patch_size`.
        drop_path: The last block's rate of stochastic depth. It rises from 0 at the first.
        projection: Appends CLIP's projection of the class token to that token.
    """

    width: int
    heads: int
    depth: int = 12
    patch_size: int = 16
    distilled: bool = False
    variant: str = "plain"
    modality_weights: tuple[float, ...] = ()
    patch_stride: int = 0
    drop_path: float = 0.0
    projection: bool = False
    compute: Compute = Compute()

    @property
    def token_names(self) -> tuple[str, ...]:
        return ("cls_token", "dist_token") if self.distilled else ("cls_token",)

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"], train: bool) -> Features:
        x, grid = self.tokens(images)
        patches, token = self.last_block(self.early_blocks(x, train), train)
        return Features(patches.reshape(-1, *grid, self.width), self.with_projection(token))

    @nn.nowrap
    def tokens(self, images: Float[Array, "B H W 3"]) -> tuple[Tokens, tuple[int, ...]]:
        """The class token and the patches, with their positions added. Also the shape of the patches' grid."""
        if self.patch_stride > self.patch_size:
            raise ReidError(f"model.options.patch_stride would skip pixels. Make it at most {self.patch_size}.")
        weights = self.modality_weights or (1.0,)
        stride = self.patch_stride or self.patch_size
        embed = partial(PatchEmbedding, self.width, self.patch_size, stride, use_bias=self.variant != "clip")
        embedded = [
            weight * embed(name=_patch_embedding_name(number))(modality)
            for number, (weight, modality) in enumerate(zip(weights, jnp.split(images, len(weights), -1), strict=True))
        ]
        patches = sum(embedded[1:], embedded[0])
        tokens = [
            jnp.broadcast_to(self.param(name, SMALL_NORMAL, (1, 1, self.width)), (images.shape[0], 1, self.width))
            for name in self.token_names
        ]
        x = jnp.concatenate([*tokens, rearrange(patches, "b h w c -> b (h w) c")], axis=1)
        return x + self.param("pos_embed", SMALL_NORMAL, (1, *x.shape[1:])), patches.shape[1:3]

    @nn.nowrap
    def early_blocks(self, x: Tokens, train: bool) -> Tokens:
        """All but the last."""
        if self.variant == "clip":
            x = nn.LayerNorm(LAYER_NORM_EPSILONS[self.variant], name="norm_pre")(x)
        count = x.shape[1]
        x = self._padded(x)
        for index, rate in enumerate(transformer.rising_rates(self.drop_path, self.depth)[:-1]):
            block = self.compute.block(Block)
            x = block(self.heads, count, self.variant, self.compute, rate, name=f"blocks.{index}")(x, train)
        return x[:, :count]

    @nn.nowrap
    def last_block(self, x: Tokens, train: bool, prefix: str = "") -> tuple[Tokens, Float[Array, "B C"]]:
        """The patches and the class token, after the last block and norm. A `prefix` names a copy of those layers."""
        count, leading = x.shape[1], len(self.token_names)
        x = self._padded(x)
        name = f"{prefix}blocks.{self.depth - 1}"
        block = Block(self.heads, count, self.variant, self.compute, self.drop_path, name=name)
        norm = nn.LayerNorm(LAYER_NORM_EPSILONS[self.variant], name=f"{prefix}norm")
        # Both calls below must skip the same branches.
        keys = tuple(self.make_rng("batch") if train and self.drop_path else None for _ in range(2))
        outputs = norm(block(x, train, keys=keys)[:, :count])
        # Most heads read only the class token. If it is computed apart, XLA drops most of the block.
        summaries = norm(block(x, train, leading, keys)) if implementation() == "cpu" else outputs[:, :leading]
        return outputs[:, leading:], summaries.mean(1)

    @nn.nowrap
    def with_projection(self, token: Float[Array, "B C"]) -> Float[Array, "B D"]:
        if not self.projection:
            return token
        projection = self.param("final_projection", SMALL_NORMAL, (self.width, CLIP_PROJECTION_WIDTH))
        return jnp.concatenate([token, token @ projection], -1)

    @nn.nowrap
    def _padded(self, x: Tokens) -> Tokens:
        return padded_for_attention(x, self.compute.dtype, self.width // self.heads)

    @nn.nowrap
    def adapt_weights(
        self, tensors: dict[str, np.ndarray], source_size: tuple[int, int] | None, size: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        """Gives each modality the patch embedding, and resamples positions from `source_size` (None: a square)."""
        tensors = with_timm_names(tensors)
        if not self.projection:
            tensors.pop("final_projection", None)
        for name in [name for name in tensors if name.startswith(_patch_embedding_name(0))]:
            for number in range(1, len(self.modality_weights)):
                tensors.setdefault(name.replace(_patch_embedding_name(0), _patch_embedding_name(number)), tensors[name])
        if "pos_embed" in tensors and tensors["pos_embed"].ndim == 3:
            tensors["pos_embed"] = self._resampled(tensors["pos_embed"], source_size, size)
        return tensors

    @nn.nowrap
    def _resampled(
        self, positions: Float[np.ndarray, "1 T C"], source_size: tuple[int, int] | None, size: tuple[int, int]
    ) -> Float[np.ndarray, "1 t C"]:
        tokens, patches = np.split(positions[0], [len(self.token_names)])
        stride = self.patch_stride or self.patch_size
        grid = patch_grid(size, self.patch_size, stride)
        source_grids = [(math.isqrt(len(patches)),) * 2]
        if source_size:  # The source's patches overlapped as these do, or not at all.
            source_grids = [patch_grid(source_size, self.patch_size, step) for step in (stride, self.patch_size)]
        source_grid = next((shape for shape in source_grids if math.prod(shape) == len(patches)), grid)
        if source_grid == grid:
            return positions  # Either nothing to do, or a mismatch that strict loading will name.
        resized = jax.image.resize(patches.reshape(*source_grid, -1), (*grid, patches.shape[-1]), "cubic")
        return np.concatenate([tokens, np.reshape(resized, (math.prod(grid), -1))])[None]


def _patch_embedding_name(modality: int) -> str:
    return f"patch_embed{modality or ''}.proj"
