"""The Swin Transformer (Liu et al., 2021) at any input size, as timm computes and names it."""

import math
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from jaxtyping import Float, Int

from reid_jax.arrays import Maps
from reid_jax.models.backbones import transformer
from reid_jax.models.backbones.transformer import SMALL_NORMAL, PatchEmbedding
from reid_jax.models.layers import Compute, Dense, Features
from reid_jax.ops.attention import biased_attention

type Pair = tuple[int, ...]  # Down and across.
PATCH, WINDOW, HEAD_WIDTH = 4, 7, 32
MASKED = -100.0
LayerNorm = partial(nn.LayerNorm, 1e-5)


class Block(nn.Module):
    """Attention within windows. Every other block shifts them by half, so that they talk to each other."""

    is_shifted: bool
    compute: Compute
    drop_path: float

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        norm = partial(LayerNorm, dtype=self.compute.dtype)
        y = self._attention(norm(name="norm1")(x))
        x += transformer.drop_path(self, self.compute, y, self.drop_path, train)
        y = transformer.mlp(norm(name="norm2")(x.reshape(-1, x.shape[-1])), train).reshape(x.shape)
        return x + transformer.drop_path(self, self.compute, y, self.drop_path, train)

    @nn.nowrap
    def _attention(self, x: Maps) -> Maps:
        batch, height, width, channels = x.shape
        size, heads = (height, width), channels // HEAD_WIDTH
        window = _window(size)
        shift = tuple(WINDOW // 2 if self.is_shifted and side > WINDOW else 0 for side in size)
        padding = [(0, -side % length) for side, length in zip(size, window, strict=True)]

        x = jnp.roll(x, (-shift[0], -shift[1]), (1, 2))
        # The zeros that fill the last windows would project to the layer's bias, so they need no product.
        projection = Dense(3 * channels, SMALL_NORMAL, name="attn.qkv")
        y = projection(x.reshape(-1, channels)).reshape(batch, height, width, -1)
        is_real = np.pad(np.ones(size, bool), padding)
        blank = projection(jnp.zeros((1, channels), x.dtype))
        y = jnp.where(is_real[..., None], jnp.pad(y, [(0, 0), *padding, (0, 0)]), blank)

        sides = {"y": window[0], "x": window[1]}
        query, key, value = rearrange(
            y, "b (h y) (w x) (n heads c) -> n b (h w) heads (y x) c", n=3, heads=heads, **sides
        )
        table = self.param("attn.relative_position_bias_table", SMALL_NORMAL, (_offset_count(window), heads))
        bias = table.T[:, _offsets(window)] + _mask(is_real.shape, window, shift)[:, None]
        y = biased_attention(query, key, value, bias)
        y = rearrange(y, "b (h w) heads (y x) c -> b (h y) (w x) (heads c)", h=len(is_real) // window[0], **sides)

        y = y[:, :height, :width].reshape(-1, channels)
        y = Dense(channels, SMALL_NORMAL, in_float32=True, name="attn.proj")(y)
        return jnp.roll(y.reshape(x.shape), shift, (1, 2))


class Swin(nn.Module):
    """Each stage is twice as wide as the one before. `drop_path` is the last block's rate of stochastic depth."""

    depths: tuple[int, ...]
    width: int
    drop_path: float = 0.0
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, images: Maps, train: bool) -> Features:
        x = PatchEmbedding(self.width, PATCH, PATCH, name="patch_embed.proj")(images)
        x = LayerNorm(name="patch_embed.norm")(x)
        rates = iter(transformer.rising_rates(self.drop_path, sum(self.depths)))
        for stage, depth in enumerate(self.depths):
            if stage:
                x = self._merged(x, f"layers.{stage}.downsample")
            for index in range(depth):
                name = f"layers.{stage}.blocks.{index}"
                x = self.compute.block(Block)(index % 2 == 1, self.compute, next(rates), name=name)(x, train)
        return Features(LayerNorm(name="norm")(x))

    @nn.nowrap
    def _merged(self, x: Maps, name: str) -> Maps:
        """Makes one token of each 2×2."""
        _, height, width, channels = x.shape
        x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
        x = LayerNorm(name=f"{name}.norm")(rearrange(x, "b (h y) (w x) c -> b h w (x y c)", y=2, x=2))
        reduction = nn.Dense(
            2 * channels, False, self.compute.dtype, kernel_init=SMALL_NORMAL, name=f"{name}.reduction"
        )
        return reduction(x).astype(jnp.float32)

    @nn.nowrap
    def adapt_weights(
        self, tensors: dict[str, np.ndarray], source_size: Pair | None, size: Pair
    ) -> dict[str, np.ndarray]:
        """Resamples the tables of position biases where the windows differ from those at `source_size`."""
        tensors = {name: t for name, t in tensors.items() if not name.endswith(("position_index", "attn_mask"))}
        for name, table in tensors.items():
            if name.endswith("bias_table"):
                stage = int(name.split(".")[1])
                source = _window(_map_size(source_size, stage)) if source_size else (WINDOW, WINDOW)
                window = _window(_map_size(size, stage))
                if source != window and len(table) == _offset_count(source):
                    tensors[name] = _resampled(table, source, window)
        return tensors


def _map_size(image_size: Pair, stage: int) -> Pair:
    return tuple(math.ceil(side // PATCH / 2**stage) for side in image_size)


def _window(map_size: Pair) -> Pair:
    return tuple(min(side, WINDOW) for side in map_size)


def _offset_count(window: Pair) -> int:
    return math.prod(2 * side - 1 for side in window)


def _offsets(window: Pair) -> Int[np.ndarray, "T T"]:
    """For each pair of a window's tokens, the row of the bias table for the step from one to the other."""
    rows, columns = np.indices(window).reshape(2, -1)
    down, across = rows[:, None] - rows + window[0] - 1, columns[:, None] - columns + window[1] - 1
    return down * (2 * window[1] - 1) + across


def _mask(size: Pair, window: Pair, shift: Pair) -> Float[np.ndarray, "windows T T"]:
    """Keeps the tokens that the shift has wrapped around apart from their new neighbours."""
    is_row_wrapped, is_column_wrapped = (np.arange(side) >= side - step for side, step in zip(size, shift, strict=True))
    regions = 2 * is_row_wrapped[:, None] + is_column_wrapped
    regions = rearrange(regions, "(h y) (w x) -> (h w) (y x)", y=window[0], x=window[1])
    return np.where(regions[:, :, None] == regions[:, None], 0, MASKED).astype(np.float32)


def _resampled(table: Float[np.ndarray, "offsets heads"], source: Pair, window: Pair) -> Float[np.ndarray, "o heads"]:
    """As timm does it: the old offsets are spread out in geometric steps to span the new, and interpolated."""
    from scipy.optimize import bisect

    def weights(old: int, new: int) -> Float[np.ndarray, "new_offsets old_offsets"]:
        def spread(ratio: float) -> np.ndarray:
            return np.cumsum([0, *ratio ** np.arange(old - 1)])

        def excess(ratio: float) -> float:
            return spread(ratio)[-1] - (new - 1)

        least, most = 1.01, 1.5
        ratio = least if excess(least) >= 0 else most if excess(most) <= 0 else bisect(excess, least, most)
        places = np.concatenate([-spread(ratio)[:0:-1], spread(ratio)])
        return np.transpose([np.interp(np.arange(1 - new, new), places, unit) for unit in np.eye(len(places))])

    down, across = map(weights, source, window)
    grid = table.reshape(down.shape[1], across.shape[1], -1)
    return np.einsum("yi,xj,ijh->yxh", down, across, grid).reshape(-1, table.shape[1])
