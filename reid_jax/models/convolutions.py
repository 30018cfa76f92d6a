"""Convolution and pooling, in whichever equal form XLA runs fastest. All pad equally on every side."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.runtime import on_cpu

Maps = Float[Array, "B H W C"]
Kernel = Float[Array, "k k C F"]
# Winograd's F(4, 3) evaluates polynomials at these points and at infinity. They round less than 0, ±1, ±2.
POINTS = (0, 1, -1, 0.5, -2)
TILE = 4


def convolve(x: Maps, kernel: Kernel, stride: int, train: bool) -> Maps:
    size, (height, width, channels) = len(kernel), x.shape[1:]
    if not on_cpu():
        return direct(x, kernel, stride)
    # XLA's CPU convolution is 3 times slower than a product at 1×1, and 100 times on narrow maps.
    if size == 1 or width < 3 * stride:
        return as_product(x, kernel, stride)
    # Winograd's is up to 3 times faster on small, deep maps. It loses a digit, which only training can afford.
    if train and (size, stride) == (3, 1) and x.dtype == jnp.float32 and max(height * width, 128) <= channels:
        return winograd(x, kernel)
    return direct(x, kernel, stride)


def direct(x: Maps, kernel: Kernel, stride: int) -> Maps:
    padding = [(len(kernel) // 2, len(kernel) // 2)] * 2
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def as_product(x: Maps, kernel: Kernel, stride: int) -> Maps:
    size, pad, (height, width) = len(kernel), len(kernel) // 2, x.shape[1:3]
    padded = jnp.pad(x, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    shifts = [padded[:, i : i + height : stride, j : j + width : stride] for i in range(size) for j in range(size)]
    patches = jnp.concatenate(shifts, axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(patches.shape[-1], -1)
    return product.reshape(*patches.shape[:3], -1)


def winograd(x: Maps, kernel: Float[Array, "3 3 C F"]) -> Maps:
    """A 3×3 convolution in a quarter of the multiplications. Each transform is one product over the whole map."""
    count, height, width, channels = x.shape
    (rows_in, rows_out), (columns_in, columns_out) = _side_transforms(height), _side_transforms(width)
    into_tiles = np.einsum("ash,btw->absthw", rows_in, columns_in).reshape(-1, height * width).astype(np.float32)
    out_of_tiles = np.einsum("has,wbt->hwabst", rows_out, columns_out).reshape(height * width, -1).astype(np.float32)
    into_points = np.kron(_powers(3), _powers(3)).astype(np.float32)

    tiles = (into_tiles @ rearrange(x, "b h w c -> (h w) (b c)")).reshape(len(into_points), -1, channels)
    kernels = (into_points @ kernel.reshape(9, -1)).reshape(len(into_points), channels, -1)
    maps = out_of_tiles @ (tiles @ kernels).reshape(len(into_tiles), -1)
    return rearrange(maps, "(h w) (b c) -> b h w c", h=height, b=count)


def _powers(count: int) -> Float[np.ndarray, "6 count"]:
    """Evaluates a polynomial of `count` coefficients at `POINTS` and at infinity."""
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


def _side_transforms(length: int) -> tuple[Float[np.ndarray, "6 tiles length"], Float[np.ndarray, "length 6 tiles"]]:
    tile_count, span = math.ceil(length / TILE), TILE + 2
    inward, outward = (
        np.zeros((span, tile_count, tile_count * TILE + 2)),
        np.zeros((tile_count * TILE, span, tile_count)),
    )
    for tile in range(tile_count):
        inward[:, tile, tile * TILE : tile * TILE + span] = np.linalg.inv(_powers(span)).T
        outward[tile * TILE : (tile + 1) * TILE, :, tile] = _powers(TILE).T
    return inward[:, :, 1 : length + 1], outward[:length]


def max_pool(x: Maps) -> Maps:
    """3×3 with stride 2."""
    if not on_cpu():
        return nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
    # On the CPU, the gradient of maxima of slices is 5 times faster than that of a window.
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    rows = functools.reduce(jnp.maximum, (padded[:, i : i + x.shape[1] : 2] for i in range(3)))
    return functools.reduce(jnp.maximum, (rows[:, :, j : j + x.shape[2] : 2] for j in range(3)))
