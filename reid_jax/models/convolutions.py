"""Convolution, in whichever equal form XLA runs fastest."""

import functools
import itertools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.errors import ReidError
from reid_jax.runtime import forms

Maps = Float[Array, "B H W C"]
Kernel = Float[Array, "h w C/groups F"]
Padding: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
"""Above and below, then left and right."""
# Winograd's F(4, 3) evaluates polynomials at these points and at infinity. They round less than 0, ±1, ±2.
POINTS = (0, 1, -1, 0.5, -2)
TILE = 4
MERGED_GROUP_WIDTH = 64
THIN = 4


def convolve(x: Maps, kernel: Kernel, stride: int, padding: Padding, train: bool) -> Maps:
    """The kernel's depth sets the number of groups."""
    size, (height, width, channels) = kernel.shape[:2], x.shape[1:]
    require_room(x, size, padding)
    if forms() != "cpu":
        return direct(x, kernel, stride, padding)
    # XLA's CPU convolution is 20 to 40 times slower with groups, 3 times at 1×1, and 100 times on narrow maps.
    if kernel.shape[2] < channels:
        if kernel.shape[2:] == (1, channels):
            return depthwise(x, kernel, stride, padding)
        return jnp.concatenate([convolve(*part, stride, padding, False) for part in merged_groups(x, kernel)], -1)
    if size == (1, 1) or width < size[1] * stride or height < size[0] or math.prod(kernel.shape[:3]) <= 32:
        return as_product(x, kernel, stride, padding)
    if channels <= THIN or (kernel.shape[3] <= THIN and stride == 1):
        return thin(x, kernel, stride, padding)
    # Winograd's is up to 3 times faster on small, deep maps. It loses a digit, which only training can afford.
    is_deep = max(height * width, 128) <= channels
    if train and is_deep and (size, stride, padding) == ((3, 3), 1, ((1, 1), (1, 1))) and x.dtype == jnp.float32:
        return winograd(x, kernel)
    return direct(x, kernel, stride, padding)


def transposed(x: Maps, kernel: Float[Array, "3 3 C F"]) -> Float[Array, "B 2*H 2*W F"]:
    """A transposed convolution of stride 2, cut as TensorFlow's SAME is. No product is spent on inserted zeros."""
    # Even outputs get tap 2 from the input before and tap 0 from their own; odd ones get tap 1.
    phases = ((slice(2, None, -2), (1, 0)), (slice(1, 2), (0, 0)))
    parts = [
        convolve(x, kernel[rows, columns], 1, (above, left), False)
        for (rows, above), (columns, left) in itertools.product(phases, phases)
    ]
    return rearrange(jnp.stack(parts), "(i j) b h w c -> b (h i) (w j) c", i=2)


def require_room(x: Maps, size: tuple[int, ...], padding: Padding) -> None:
    if any(side + sum(pads) < window for side, pads, window in zip(x.shape[1:3], padding, size, strict=True)):
        raise ReidError("The images are too small for this network: its maps run out. Raise their height and width.")


def direct(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    layout, groups = ("NHWC", "HWIO", "NHWC"), x.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, feature_group_count=groups
    )


def shifts(x: Maps, size: tuple[int, ...], stride: int, padding: Padding) -> list[Maps]:
    """What each position of a kernel sees, row by row."""
    padded = jnp.pad(x, ((0, 0), *padding, (0, 0)))
    rows, columns = (side - window + 1 for side, window in zip(padded.shape[1:3], size, strict=True))
    return [padded[:, i : i + rows : stride, j : j + columns : stride] for i, j in np.ndindex(size)]


def as_product(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    patches = jnp.concatenate(shifts(x, kernel.shape[:2], stride, padding), axis=-1)
    product = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(patches.shape[-1], -1)
    return product.reshape(*patches.shape[:3], -1)


def _thin_backward(stride: int, padding: Padding, saved: tuple[Maps, Kernel], outer: Maps) -> tuple[Maps, Kernel]:
    """The kernel's gradient as one product with patches of the thin side, which is 2 to 30 times faster."""
    x, kernel = saved
    size = kernel.shape[:2]
    [inner] = jax.linear_transpose(lambda x: direct(x, kernel, stride, padding), x)(outer)
    if x.shape[-1] <= THIN:
        return inner, _outer_sum(outer, _patches(x, size, stride, padding)).transpose(1, 2, 3, 0)
    rows, columns = ((n - 1 - before, n - 1 - after) for n, (before, after) in zip(size, padding, strict=True))
    return inner, _outer_sum(x, _patches(outer, size, 1, (rows, columns))).transpose(1, 2, 0, 3)[::-1, ::-1]


def _outer_sum(x: Maps, patches: Float[Array, "B H W i j F"]) -> Float[Array, "C i j F"]:
    # Image by image, XLA does not transpose the patches first.
    left, right = rearrange(x, "b h w c -> b (h w) c"), rearrange(patches, "b h w i j f -> b (h w) (i j f)")
    return jnp.einsum("bnc,bnp->bcp", left, right).sum(0).reshape(-1, *patches.shape[3:])


def _patches(x: Maps, size: tuple[int, ...], stride: int, padding: Padding) -> Float[Array, "B h w i j C"]:
    padded, channels = jnp.pad(x, ((0, 0), *padding, (0, 0))), x.shape[-1]
    counts = [(side - window) // stride + 1 for side, window in zip(padded.shape[1:3], size, strict=True)]
    corners = jnp.moveaxis(jnp.indices(counts), 0, -1) * jnp.array([stride, stride * channels])
    # With its channels folded in, each row of a patch is one run of memory.
    rows = jax.lax.gather(
        padded.reshape(*padded.shape[:2], -1),
        corners,
        jax.lax.GatherDimensionNumbers((0, 3, 4), (), (1, 2)),
        (len(x), size[0], size[1] * channels),
        mode="promise_in_bounds",
    )
    return rows.reshape(len(x), *counts, *size, channels)


thin = jax.custom_vjp(direct, nondiff_argnums=(2, 3))
thin.defvjp(lambda x, kernel, *rest: (direct(x, kernel, *rest), (x, kernel)), _thin_backward)


def merged_groups(x: Maps, kernel: Kernel) -> list[tuple[Maps, Kernel]]:
    """A grouped convolution as a few dense ones, whose kernels are block-diagonal."""
    channels, (depth, features) = x.shape[-1], kernel.shape[2:]
    groups = channels // depth
    merged = math.gcd(groups, max(MERGED_GROUP_WIDTH // depth, 1))
    is_own = np.arange(merged * depth)[:, None] // depth == np.arange(features) // (features // groups) % merged
    dense = jnp.tile(kernel, (1, 1, merged, 1)) * is_own
    return list(zip(jnp.split(x, groups // merged, -1), jnp.split(dense, groups // merged, -1), strict=True))


def _weighted_shifts(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    pairs = zip(shifts(x, kernel.shape[:2], stride, padding), kernel.reshape(-1, x.shape[-1]), strict=True)
    return functools.reduce(jnp.add, (shift * weights for shift, weights in pairs))


def _depthwise_backward(stride: int, padding: Padding, saved: tuple[Maps, Kernel], outer: Maps) -> tuple[Maps, Kernel]:
    x, kernel = saved
    size = kernel.shape[:2]
    edges = [
        (window - 1 - before, side + before - stride * (length - 1) - 1, stride - 1)
        for window, (before, _), side, length in zip(size, padding, x.shape[1:3], outer.shape[1:3], strict=True)
    ]
    spread = jax.lax.pad(outer, jnp.zeros((), outer.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    by_position = channel_sums([shift * outer for shift in shifts(x, size, stride, padding)], first_axis=2)
    return (
        _weighted_shifts(spread, kernel[::-1, ::-1], 1, ((0, 0), (0, 0))),
        jnp.stack(by_position).reshape(kernel.shape).astype(kernel.dtype),
    )


depthwise = jax.custom_vjp(_weighted_shifts, nondiff_argnums=(2, 3))
depthwise.defvjp(lambda x, kernel, *rest: (_weighted_shifts(x, kernel, *rest), (x, kernel)), _depthwise_backward)


def channel_sums(terms: list[Float[Array, "B ... C"]], first_axis: int = 0) -> list[Float[Array, "C"]]:
    """In float32 and in one pass. Apart, the CPU would write out each term first."""
    axes = (
        (first_axis,) if forms() == "cpu" else range(terms[0].ndim - 1)
    )  # The CPU vectorises only such a partial pass.
    sums = jax.lax.reduce(
        [term.astype(jnp.float32) for term in terms],
        [np.float32(0)] * len(terms),
        lambda left, right: jax.tree.map(jnp.add, left, right),
        axes,
    )
    return [partial.reshape(-1, partial.shape[-1]).sum(0) for partial in sums]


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
