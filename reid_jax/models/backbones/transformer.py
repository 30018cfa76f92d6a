"""The layers that ViT, Swin and ConvNeXt share. Their residual stream, and all that is added to it, is float32.

It has large offsets, which would cost bfloat16 the small differences between images.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.errors import ReidError
from reid_jax.models.layers import Compute, Dense

SMALL_NORMAL = nn.initializers.normal(0.02)


def gelu(x: Array) -> Array:
    """The library's goes through erfc, which takes a CPU twice as long."""
    return x * (0.5 * (1 + jax.lax.erf(x * 0.5**0.5)))


def quick_gelu(x: Array) -> Array:
    """OpenAI's approximation, which its CLIP was trained with."""
    return x * nn.sigmoid(1.702 * x)


def mlp(rows: Float[Array, "N C"], train: bool, activation: Callable[[Array], Array] = gelu) -> Float[Array, "N C"]:
    """Makes and applies the layers `mlp.fc1` and `mlp.fc2`, inside a module's `__call__`."""

    def activated(y: Array) -> Array:
        return activation(y.astype(jnp.float32)).astype(y.dtype)

    width = rows.shape[1]
    y = Dense(4 * width, SMALL_NORMAL, name="mlp.fc1")(rows)
    y = jax.checkpoint(activated)(y) if train else activated(y)  # Its gradient would keep three wide arrays.
    return Dense(width, SMALL_NORMAL, in_float32=True, name="mlp.fc2")(y)


def drop_path(
    block: nn.Module,
    compute: Compute,
    branch: Float[Array, "B ..."],
    rate: float,
    train: bool,
    key: Array | None = None,
) -> Float[Array, "B ..."]:
    """Stochastic depth: in training, each image skips a residual branch of `block` with probability `rate`."""
    if not (train and rate):
        return branch
    one_per_image = jnp.ones((len(branch),) + (1,) * (branch.ndim - 1))
    return branch * compute.dropout(block.make_rng("batch") if key is None else key, one_per_image, rate)


def rising_rates(last_rate: float, depth: int) -> list[float]:
    """Each block's rate of stochastic depth."""
    return np.linspace(0, last_rate, depth).tolist()


def patch_grid(size: tuple[int, ...], patch_size: int, stride: int) -> tuple[int, int]:
    """How many patches fit down and across an image."""
    rows, columns = ((side - patch_size) // stride + 1 for side in size)
    return rows, columns


class PatchEmbedding(nn.Module):
    """An unpadded convolution, as one product. Patches overlap if `stride` is less than `size`."""

    width: int
    size: int
    stride: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, images: Float[Array, "B H W C"]) -> Float[Array, "B h w width"]:
        kernel = self.param("kernel", SMALL_NORMAL, (self.size, self.size, images.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,)) if self.use_bias else jnp.zeros(())
        rows, columns = patch_grid(images.shape[1:3], self.size, self.stride)
        if min(rows, columns) < 1:
            raise ReidError("The images are too small for this backbone. Raise data.height and data.width.")
        side_by_side = self._without_overlap(self._without_overlap(images, rows, axis=1), columns, axis=2)
        patches = rearrange(side_by_side, "b (h y) (w x) c -> b h w (y x c)", h=rows, w=columns)
        return patches @ kernel.reshape(-1, self.width).astype(images.dtype) + bias.astype(images.dtype)

    @nn.nowrap
    def _without_overlap(self, images: Array, count: int, axis: int) -> Array:
        """Repeats the pixels that neighbouring patches share, and drops those beyond the last patch."""
        if self.stride == self.size:
            return jax.lax.slice_in_dim(images, 0, count * self.size, axis=axis)
        starts = range(0, count * self.stride, self.stride)
        return jnp.concatenate([jax.lax.slice_in_dim(images, at, at + self.size, axis=axis) for at in starts], axis)
