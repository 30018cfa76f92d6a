"""Drawing chipwood pallet blocks, and photographing them through a pinhole camera. Lengths are in millimetres."""

import functools
import io

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from reid_jax.data.geometry import UNIT_SQUARE, warped

WIDTH, HEIGHT, DEPTH, DISTANCE = 145, 78, 100, 330
# For each view: degrees that the block is turned, and how far it is moved to the right.
VIEWS = {"C": (0, 0), "RL": (28, 0), "RR": (-28, 0), "L": (0, -105), "R": (0, 105)}
LIGHTS = (np.array([0.62, 0.64, 0.7]), np.array([1.12, 1.05, 0.92]))
WOOD, BACKGROUND = np.array([186, 146, 96]), (52, 47, 44)
MARGIN, SUPERSAMPLING = 0.03, 2
# The x and depth of each upright face's left and right edge, seen from outside. The front comes last, on top.
FACES = (((-1, 1), (-1, 0)), ((1, 0), (1, 1)), ((-1, 0), (1, 0)))


def photograph(block: int, view: str, lighting: int, height: int) -> bytes:
    """A JPEG, cropped to the block, so its width depends on the view. Every shot is posed and lit a little off."""
    rng = np.random.default_rng([block, list(VIEWS).index(view), lighting])
    degrees, shift = VIEWS[view] + rng.normal(0, (1.0, 2.0))
    quads = [_projected(face, np.radians(degrees), shift) for face in FACES]
    seen = [number for number, quad in enumerate(quads) if quad[0, 0] < quad[1, 0]]
    points = np.concatenate([quads[number] for number in seen])
    low, extent = points.min(0) - MARGIN * np.ptp(points, axis=0), (1 + 2 * MARGIN) * np.ptp(points, axis=0)
    size = SUPERSAMPLING * np.array([round(height * extent[0] / extent[1]), height])

    canvas = Image.new("RGB", tuple(size), BACKGROUND)
    for number in seen:
        face = warped(_textures(block, SUPERSAMPLING * height)[number], (quads[number] - low) / extent * size, size)
        canvas.paste(face, mask=face)
    pixels = np.asarray(canvas.reduce(SUPERSAMPLING), np.float32)
    slope = 1 + rng.normal(0, 0.04) * np.linspace(-1, 1, pixels.shape[1])[:, None]
    pixels = pixels * LIGHTS[lighting] * rng.normal(1, 0.03) * slope + rng.normal(0, 3, pixels.shape)
    jpeg = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=92)
    return jpeg.getvalue()


def _projected(face: tuple[tuple[int, int], ...], angle: float, shift: float) -> Float[np.ndarray, "4 2"]:
    across, behind = (np.array(face)[[0, 1, 1, 0]] * (WIDTH / 2, DEPTH)).T
    x = across * np.cos(angle) - behind * np.sin(angle) + shift
    depth = DISTANCE + across * np.sin(angle) + behind * np.cos(angle)
    return np.column_stack([x, (UNIT_SQUARE[:, 1] - 0.5) * HEIGHT]) / depth[:, None]


@functools.lru_cache(1)
def _textures(block: int, pixels_high: int) -> list[Image.Image]:
    """Pressed chips, the large ones first. Blocks differ in their chips, and hardly in colour."""
    rng, scale, faces = np.random.default_rng([block]), pixels_high / HEIGHT, []
    for width, shade in ((DEPTH, 0.7), (DEPTH, 0.7), (WIDTH, 1.0)):
        face = Image.new("RGBA", (round(width * scale), pixels_high), (*(0.6 * shade * WOOD).astype(int), 255))
        count, draw = 3 * width, ImageDraw.Draw(face)
        lengths = np.sort(rng.lognormal(2.4, 0.5, count))[::-1, None]
        outlines = (
            lengths * np.array([-1 - 0.4j, 1 - 0.4j, 1 + 0.4j, -1 + 0.4j]) / 2 * rng.uniform(0.6, 1.4, (count, 4))
        )
        centres = rng.uniform(0, width, (count, 1)) + 1j * rng.uniform(0, HEIGHT, (count, 1))
        chips = scale * (centres + outlines * np.exp(1j * rng.normal(0, 0.9, (count, 1))))
        colours = (shade * WOOD * rng.uniform(0.45, 1.25, (count, 1)) + rng.normal(0, 4, (count, 3))).astype(int)
        for chip, colour in zip(chips, colours.clip(0, 255).tolist(), strict=True):
            draw.polygon(list(zip(chip.real, chip.imag, strict=True)), fill=(*colour, 255))
        faces.append(face)
    return faces
