"""Augmentation of one image, on the device. Pixels are floats from 0 to 255."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from reid_jax.arrays import Inputs
from reid_jax.data.modalities import grey, mirrored, visible

ERASE_AREA = (0.02, 0.4)
ERASE_ASPECT = (0.3, 1 / 0.3)
ERASE_FILLS = ("default", "mean", "noise")
ERASE_TRIES = 100
ZOOM = 1.125


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Flip, zoom, colour jitter, pad-and-crop and random erasing, in that order.

    Edges are flipped, cropped and erased as the pixels are. Keypoints follow the flip and the crops.

    Attributes:
        flip: Probability of a mirror image.
        zoom: Probability of enlarging by `ZOOM` and cropping back.
        pad: The image shifts by up to this many pixels each way, and black fills the gap.
        brightness: It is scaled by a factor within this much of 1. So are `contrast` and `saturation`.
        hue: Hue turns by up to this fraction of the circle.
        erase: Probability of a rectangle in `erase_colour`.
        erase_noise: The deviation, for each channel, of noise that is added to the rectangle.
    """

    flip: float = 0.0
    zoom: float = 0.0
    pad: int = 0
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0
    erase: float = 0.0
    erase_colour: tuple[float, ...] = (0.0, 0.0, 0.0)
    erase_noise: tuple[float, ...] | None = None

    def __call__(self, key: PRNGKeyArray, inputs: Inputs) -> Inputs:
        # One draw for everything: each call to the generator is slow to compile.
        # 0 is for the flip, 1-4 for the jitter, 5-6 for the crop, and the rest for erasing.
        draws = jax.random.uniform(key, (10 + 2 * ERASE_TRIES,))
        height, width = inputs["pixels"].shape[:2]
        if self.flip:
            inputs = jax.tree.map(partial(jnp.where, draws[0] < self.flip), mirrored(inputs), inputs)
        images = {name: array.astype(jnp.float32) for name, array in inputs.items()}
        if self.zoom:
            chance, *place = jax.random.uniform(jax.random.fold_in(key, 1), (3,))
            images = jax.tree.map(partial(jnp.where, chance < self.zoom), _zoomed(images, *place), images)
        keypoints = images.pop("keypoints", None)
        images["pixels"] = self._jitter(images["pixels"], 2 * draws[1:5] - 1)
        if self.pad:
            top, left = (draws[5:7] * (2 * self.pad + 1)).astype(jnp.int32)
            for name, image in images.items():
                padded = jnp.pad(image, ((self.pad, self.pad), (self.pad, self.pad), (0, 0)))
                images[name] = jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)
            if keypoints is not None:
                keypoints = visible(keypoints + jnp.array([(self.pad - left) / width, (self.pad - top) / height, 0]))
        if self.erase:
            erased = _rectangle(height, width, draws[8:10], draws[10:]) & (draws[7] < self.erase)
            fills = {"pixels": jnp.array(self.erase_colour), "edges": jnp.zeros(())}
            if self.erase_noise:
                noise = jax.random.normal(jax.random.fold_in(key, 2), (height, width, 3))
                fills["pixels"] += noise * jnp.array(self.erase_noise)
            images = {name: jnp.where(erased[..., None], fills[name], image) for name, image in images.items()}
        return images if keypoints is None else images | {"keypoints": keypoints}

    def _jitter(self, pixels: Float[Array, "H W 3"], signed_draws: Float[Array, "4"]) -> Float[Array, "H W 3"]:
        def blend(base: Array | float, strength: float, draw: Array) -> Array:
            return jnp.clip(base + (1 + strength * draw) * (pixels - base), 0, 255)

        if self.brightness:
            pixels = blend(0.0, self.brightness, signed_draws[0])
        if self.contrast:
            pixels = blend(grey(pixels).mean(), self.contrast, signed_draws[1])
        if self.saturation:
            pixels = blend(grey(pixels), self.saturation, signed_draws[2])
        if self.hue:
            pixels = turn_hue(pixels, self.hue * signed_draws[3])
        return pixels


def _zoomed(inputs: Inputs, down: Float[Array, ""], across: Float[Array, ""]) -> Inputs:
    height, width = inputs["pixels"].shape[:2]
    rows, columns = round(ZOOM * height), round(ZOOM * width)
    top = (down * (rows - height + 1)).astype(jnp.int32)
    left = (across * (columns - width + 1)).astype(jnp.int32)

    def zoom(name: str, array: Array) -> Array:
        if name == "keypoints":
            scale = jnp.array([columns / width, rows / height, 1])
            shift = jnp.array([left / width, top / height, 0])
            return visible(array * scale - shift)
        enlarged = _stretched(_stretched(array, rows, 0), columns, 1)
        return jax.lax.dynamic_slice(enlarged, (top, left, 0), array.shape)

    return {name: zoom(name, array) for name, array in inputs.items()}


def _stretched(image: Float[Array, "H W C"], length: int, axis: int) -> Float[Array, "h w C"]:
    """Resizes one axis, bilinearly. `jax.image.resize` would multiply by a dense matrix for each side."""
    side = image.shape[axis]
    places = np.clip((np.arange(length) + 0.5) * side / length - 0.5, 0, side - 1)
    before, after = (jnp.take(image, near(places).astype(int), axis, mode="clip") for near in (np.floor, np.ceil))
    return before + (after - before) * (places % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))


def turn_hue(pixels: Float[Array, "H W 3"], turns: Float[Array, ""]) -> Float[Array, "H W 3"]:
    """Adds to the hue of the HSV model."""
    red, green, blue = jnp.split(pixels, 3, axis=-1)
    value = pixels.max(-1, keepdims=True)
    chroma = value - pixels.min(-1, keepdims=True)
    divisor = jnp.maximum(chroma, 1e-6)
    sextant = jnp.where(
        value == red,
        (green - blue) / divisor,
        jnp.where(value == green, 2 + (blue - red) / divisor, 4 + (red - green) / divisor),
    )
    phase = (sextant + 6 * turns + jnp.array([5.0, 3.0, 1.0])) % 6
    return value - chroma * jnp.clip(jnp.minimum(phase, 4 - phase), 0, 1)


def _rectangle(height: int, width: int, place: Float[Array, "2"], tries: Float[Array, "2*tries"]) -> Array:
    """An [H, W] mask of the first rectangle tried that fits, which is empty if none does."""
    area_draws, aspect_draws = tries.reshape(2, -1)
    areas = height * width * (ERASE_AREA[0] + area_draws * (ERASE_AREA[1] - ERASE_AREA[0]))
    aspects = ERASE_ASPECT[0] + aspect_draws * (ERASE_ASPECT[1] - ERASE_ASPECT[0])
    heights, widths = jnp.round(jnp.sqrt(areas * aspects)), jnp.round(jnp.sqrt(areas / aspects))
    fits = (heights < height) & (widths < width)
    first = jnp.argmax(fits)

    def span(side: int, length: Array, draw: Array) -> Array:
        offsets = jnp.arange(side) - jnp.floor(draw * (side - length + 1))
        return (offsets >= 0) & (offsets < length)

    return span(height, heights[first], place[0])[:, None] & span(width, widths[first], place[1]) & fits[first]
