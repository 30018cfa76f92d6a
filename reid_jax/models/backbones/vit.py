"""ViT and DeiT at any input size, with timm's tensor names."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange, repeat
from jaxtyping import Array, Float

from reid_jax.errors import ReidError
from reid_jax.models.layers import Compute, Features

SMALL_NORMAL = nn.initializers.normal(0.02)


class Block(nn.Module):
    heads: int
    compute: Compute

    @nn.compact
    def __call__(self, x: Float[Array, "B T C"], train: bool) -> Float[Array, "B T C"]:
        width, dtype = x.shape[-1], self.compute.dtype

        def dense(features: int, name: str) -> nn.Dense:
            return nn.Dense(features, dtype=dtype, kernel_init=SMALL_NORMAL, name=name)

        y = dense(3 * width, "attn.qkv")(nn.LayerNorm(dtype=dtype, name="norm1")(x))
        query, key, value = rearrange(y, "b t (part head c) -> part b t head c", part=3, head=self.heads)
        x += dense(width, "attn.proj")(jax.nn.dot_product_attention(query, key, value).reshape(x.shape))
        y = dense(4 * width, "mlp.fc1")(nn.LayerNorm(dtype=dtype, name="norm2")(x))
        return x + dense(width, "mlp.fc2")(nn.gelu(y, approximate=False))


class PatchEmbedding(nn.Module):
    width: int
    size: int

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"]) -> Float[Array, "B h w C"]:
        kernel = self.param("kernel", SMALL_NORMAL, (self.size, self.size, 3, self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        rows, columns = (side // self.size for side in images.shape[1:3])
        if not rows * columns:
            raise ReidError(f"data.height and data.width must be at least one patch, {self.size} pixels.")
        whole_patches = images[:, : rows * self.size, : columns * self.size]
        patches = rearrange(whole_patches, "b (h y) (w x) c -> b h w (y x c)", h=rows, w=columns)
        return patches @ kernel.reshape(-1, self.width).astype(images.dtype) + bias.astype(images.dtype)


class VisionTransformer(nn.Module):
    width: int
    heads: int
    depth: int = 12
    patch_size: int = 16
    distilled: bool = False
    compute: Compute = Compute()

    @property
    def token_names(self) -> tuple[str, ...]:
        return ("cls_token", "dist_token") if self.distilled else ("cls_token",)

    @nn.compact
    def __call__(self, images: Float[Array, "B H W 3"], train: bool) -> Features:
        patches = PatchEmbedding(self.width, self.patch_size, name="patch_embed.proj")(images)
        tokens = [
            repeat(self.param(name, SMALL_NORMAL, (1, 1, self.width)), "1 1 c -> b 1 c", b=len(images))
            for name in self.token_names
        ]
        x = jnp.concatenate([*tokens, rearrange(patches, "b h w c -> b (h w) c")], axis=1)
        x = (x + self.param("pos_embed", SMALL_NORMAL, (1, *x.shape[1:]))).astype(self.compute.dtype)
        for index in range(self.depth):
            x = self.compute.block(Block)(self.heads, self.compute, name=f"blocks.{index}")(x, train)
        x = nn.LayerNorm(name="norm")(x)
        return Features(x[:, len(tokens) :].reshape(patches.shape), x[:, : len(tokens)].mean(1))

    @nn.nowrap
    def adapt_weights(
        self, tensors: dict[str, np.ndarray], source_size: tuple[int, int] | None, size: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        """Resamples position embeddings, as timm does, from `source_size` (None: a square) to `size`."""
        positions, token_count = tensors.get("pos_embed"), len(self.token_names)
        if positions is None or positions.ndim != 3:
            return tensors
        tokens, patches = positions[0, :token_count], positions[0, token_count:]
        grid = [side // self.patch_size for side in size]
        source_grid = [side // self.patch_size for side in source_size or ()] or [math.isqrt(len(patches))] * 2
        if source_grid == grid or math.prod(source_grid) != len(patches):
            return tensors  # Either nothing to do, or a mismatch that strict loading will name.
        resized = jax.image.resize(patches.reshape(*source_grid, -1), (*grid, patches.shape[-1]), "cubic")
        return tensors | {"pos_embed": np.concatenate([tokens, np.reshape(resized, (math.prod(grid), -1))])[None]}
