"""Convolution, in whichever equal form XLA runs fastest."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Array, Float

from reid_jax.arrays import Maps, Padding
from reid_jax.errors import ReidError
from reid_jax.models.passes import channel_sums, computed_once
from reid_jax.models.winograd import suits_winograd, winograd
from reid_jax.runtime import forms

Kernel = Float[Array, "h w C/groups F"]
MERGED_GROUP_WIDTH = 32
THIN = 4


def convolve(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    """The kernel's depth sets the number of groups."""
    size, features, (height, width, channels) = kernel.shape[:2], kernel.shape[3], x.shape[1:]
    require_room(x, size, padding)
    if forms() != "cpu":
        return direct(x, kernel, stride, padding)
    # XLA's CPU convolution is 20 to 40 times slower with groups, 3 times at 1×1, and 100 times on narrow maps.
    if kernel.shape[2] < channels:
        if kernel.shape[2:] == (1, channels):
            return depthwise(x, kernel, stride, padding)
        kernel = merged_groups(kernel, channels)
    if (size, stride, x.dtype) == ((3, 3), 1, jnp.float32) and suits_winograd(x, kernel.shape):
        return winograd(x, kernel, padding)
    is_awkward = size == (1, 1) or width < size[1] * stride or height < size[0] or math.prod(kernel.shape[:3]) <= 32
    if is_awkward or (channels > THIN and (stride > 1 or (32 <= channels <= features and height * width <= 512))):
        return as_product(x, kernel, stride, padding)
    if (groups := channels // kernel.shape[2]) > 1:
        pairs = zip(jnp.split(x, groups, -1), jnp.split(kernel, groups, -1), strict=True)
        return jnp.concatenate([convolve(*pair, stride, padding) for pair in pairs], -1)
    if not np.any(padding):  # It is 2 to 6 times slower without any, so one more column is made and dropped.
        return with_patch_gradient(x, kernel, stride, ((0, 0), (0, stride)))[:, :, :-1]
    return with_patch_gradient(x, kernel, stride, padding)


def transposed(x: Maps, kernel: Float[Array, "3 3 C F"]) -> Float[Array, "B 2*H 2*W F"]:
    """A transposed convolution of stride 2, cut as TensorFlow's SAME is. No product is spent on inserted zeros."""
    # Even outputs get tap 2 from the input before and tap 0 from their own; odd ones get tap 1.
    phases = ((slice(2, None, -2), (1, 0)), (slice(1, 2), (0, 0)))
    parts = [
        convolve(x, kernel[rows, columns], 1, (above, left))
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
    taps, depth = shifts(x, kernel.shape[:2], stride, padding), kernel.shape[2]
    patches = jnp.concatenate([rearrange(tap, "b h w (g c) -> g (b h w) c", c=depth) for tap in taps], -1)
    rows = patches @ rearrange(kernel, "i j c (g f) -> g (i j c) f", g=len(patches))
    return rearrange(rows, "g n f -> n (g f)").reshape(*taps[0].shape[:3], -1)


def _patch_backward(stride: int, padding: Padding, saved: tuple[Maps, Kernel], outer: Maps) -> tuple[Maps, Kernel]:
    """The kernel's gradient as one product of patches, which is 2 to 30 times faster.

    Along each axis, either the input or the output's gradient is cut into patches, whichever copies less.
    """
    x, kernel = saved
    height, width, channels, features = kernel.shape
    copies = {
        (True, True): height * width * channels,
        (True, False): height * channels + width * features,
        (False, False): height * width * features,
    }
    cuts_input = np.array((True, True) if stride > 1 else min(copies, key=copies.__getitem__))
    size = np.array([height, width])
    left = _patches(x, np.where(cuts_input, size, 1), stride, cuts_input[:, None] * padding)
    right = _patches(outer, np.where(cuts_input, 1, size), 1, ~cuts_input[:, None] * (size[:, None] - 1 - padding))
    sums = left.reshape(len(left), -1).T @ right.reshape(len(right), -1)
    sums = sums.reshape(*left.shape[1:], *right.shape[1:])[..., ::-1, ::-1, :]
    [inner] = jax.linear_transpose(lambda x: direct(x, kernel, stride, padding), x)(outer)
    return inner, rearrange(sums, "i j c k l f -> (i k) (j l) c f")


def _patches(x: Maps, size: np.ndarray, stride: int, padding: np.ndarray) -> Float[Array, "B*h*w i j C"]:
    edges = [(before, after, 0) for before, after in padding.tolist()]  # They may be negative.
    padded = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *edges, (0, 0, 0)])
    (count, height, width, channels), (rows, columns) = padded.shape, size.tolist()
    if rows == columns == stride == 1:
        return padded.reshape(-1, 1, 1, channels)
    corners = jnp.moveaxis(jnp.indices(((height - rows) // stride + 1, (width - columns) // stride + 1)), 0, -1)
    # With its channels folded in, each row of a patch is one run of memory.
    runs = jax.lax.gather(
        computed_once(padded).reshape(count, height, -1),
        corners * jnp.array([stride, stride * channels]),
        jax.lax.GatherDimensionNumbers((0, 3, 4), (), (1, 2)),
        (count, rows, columns * channels),
        mode="promise_in_bounds",
    )
    return runs.reshape(-1, rows, columns, channels)


with_patch_gradient = jax.custom_vjp(direct, nondiff_argnums=(2, 3))
with_patch_gradient.defvjp(lambda x, kernel, *rest: (direct(x, kernel, *rest), (x, kernel)), _patch_backward)


def merged_groups(kernel: Kernel, channels: int) -> Kernel:
    """An equal kernel with fewer groups, each block-diagonal and about `MERGED_GROUP_WIDTH` channels deep."""
    depth, features = kernel.shape[2:]
    groups = channels // depth
    merged = math.gcd(groups, max(MERGED_GROUP_WIDTH // depth, 1))
    is_own = np.arange(merged * depth)[:, None] // depth == np.arange(features) // (features // groups) % merged
    return jnp.tile(kernel, (1, 1, merged, 1)) * is_own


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
