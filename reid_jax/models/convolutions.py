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
        return jnp.concatenate([convolve(*part, stride, padding, train) for part in merged_groups(x, kernel)], -1)
    if size == (1, 1) or width < size[1] * stride or height < size[0] or math.prod(kernel.shape[:3]) <= 32:
        return as_product(x, kernel, stride, padding)
    if channels <= THIN or (kernel.shape[3] <= THIN and stride == 1):
        return thin(x, kernel, stride, padding)
    if train and (size, stride) == ((3, 3), 1) and x.dtype == jnp.float32 and _suits_winograd(x, kernel):
        return winograd(x, kernel, padding)
    if train and (stride > 1 or (32 <= channels <= kernel.shape[3] and height * width <= 2048)):
        return as_product(x, kernel, stride, padding)  # Its gradients are up to twice as fast.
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
    rows = product(patches.reshape(-1, patches.shape[-1]), kernel.reshape(patches.shape[-1], -1))
    return rows.reshape(*patches.shape[:3], -1)


def _product_backward(saved: tuple[Array, Array], outer: Float[Array, "... N F"]) -> tuple[Array, Array]:
    """XLA's fast product takes no transposed left side, so the narrower operand is turned over first."""
    x, weights = saved
    narrow, wide = (x, outer) if (is_narrow := x.shape[-1] <= outer.shape[-1]) else (outer, x)
    # A product with the identity turns it faster than a transposition, into which XLA draws the layers before.
    is_slim = narrow.ndim == 2 and narrow.shape[1] <= 256
    turned = jnp.einsum("cd,nd->cn", jnp.eye(narrow.shape[1], dtype=x.dtype), narrow) if is_slim else narrow.mT
    gradient = jax.lax.optimization_barrier(jax.lax.optimization_barrier(turned) @ wide)  # Or XLA would undo that.
    return outer @ weights.mT, gradient if is_narrow else gradient.mT


product = jax.custom_vjp(lambda x, weights: x @ weights)
product.defvjp(lambda x, weights: (x @ weights, (x, weights)), _product_backward)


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


def _suits_winograd(x: Maps, kernel: Kernel) -> bool:
    """Its transforms cost more as maps grow. Only training's batches are large enough to share the kernel's."""
    (height, width, channels), features = x.shape[1:], kernel.shape[3]
    return (1.5 * height + 2.25 * width) * (channels + features) <= 5.5 * channels * features


def winograd(x: Maps, kernel: Float[Array, "3 3 C F"], padding: Padding) -> Maps:
    """A 3×3 convolution in a quarter of the multiplications. Each transform is one product along a whole side."""
    count, height, width, channels = x.shape
    (rows_in, rows_out), (columns_in, columns_out) = map(_side_transforms, (height, width), padding)
    into_points, span = np.kron(_powers(3), _powers(3)), TILE + 2

    tiles = _along_rows(columns_in, _along_rows(rows_in, x.reshape(count, height, -1)).reshape(-1, width, channels))
    tiles = rearrange(tiles, "(n i s) (j t) c -> (i j) (n s t) c", n=count, i=span, j=span)
    tiles = product(tiles, _along_rows(into_points, kernel.reshape(1, 9, -1)).reshape(span**2, channels, -1))
    tiles = rearrange(tiles, "(i j) (n s t) c -> (n i s) (j t) c", n=count, i=span, s=len(rows_in) // span)
    maps = _along_rows(rows_out, _along_rows(columns_out, tiles).reshape(count, len(rows_in), -1))
    return maps.reshape(count, len(rows_out), len(columns_out), -1)


def _along_rows(matrix: Float[np.ndarray, "m k"], stack: Float[Array, "N k n"]) -> Float[Array, "N m n"]:
    def apply(matrix: np.ndarray, stack: Array) -> Array:
        return jnp.broadcast_to(matrix.astype(np.float32), (len(stack), *matrix.shape)) @ stack

    # The gradient gets a transposed constant, since a transposed operand would take XLA's slow product.
    return jax.custom_gradient(lambda x: (apply(matrix, x), functools.partial(apply, matrix.T)))(stack)


def _powers(count: int) -> Float[np.ndarray, "6 count"]:
    """Evaluates a polynomial of `count` coefficients at `POINTS` and at infinity."""
    return np.vstack([np.vander(POINTS, count, increasing=True), np.eye(count)[-1]])


def _side_transforms(length: int, padding: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """From one side's pixels to its 6 points of each tile, and from those to the output's pixels."""
    outputs, span = length + sum(padding) - 2, TILE + 2
    tile_count = math.ceil(outputs / TILE)
    inward, outward = (
        np.zeros((span, tile_count, tile_count * TILE + 2)),
        np.zeros((tile_count * TILE, span, tile_count)),
    )
    for tile in range(tile_count):
        inward[:, tile, tile * TILE : tile * TILE + span] = np.linalg.inv(_powers(span)).T
        outward[tile * TILE : (tile + 1) * TILE, :, tile] = _powers(TILE).T
    return inward.reshape(span * tile_count, -1)[:, padding[0] :][:, :length], outward[:outputs].reshape(outputs, -1)
