"""AutoAugment's ImageNet policy (Cubuk et al., 2019).

It runs on the host, unlike other augmentation: few images get it, and a device would compute every operation for all.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageEnhance, ImageOps

GREY = (128, 128, 128)
# Each takes an image, a strength from 0 to 1, and a random sign.
OPERATIONS: dict[str, Callable[[Image.Image, float, int], Image.Image]] = {
    "autocontrast": lambda image, strength, sign: ImageOps.autocontrast(image),
    "equalise": lambda image, strength, sign: ImageOps.equalize(image),
    "invert": lambda image, strength, sign: ImageOps.invert(image),
    "posterise": lambda image, strength, sign: ImageOps.posterize(image, 4 + int(4 * strength)),
    "solarise": lambda image, strength, sign: ImageOps.solarize(image, int(256 * strength)),
    "colour": lambda image, strength, sign: ImageEnhance.Color(image).enhance(0.1 + 1.8 * strength),
    "contrast": lambda image, strength, sign: ImageEnhance.Contrast(image).enhance(0.1 + 1.8 * strength),
    "sharpness": lambda image, strength, sign: ImageEnhance.Sharpness(image).enhance(0.1 + 1.8 * strength),
    "rotate": lambda image, strength, sign: image.rotate(
        30 * strength * sign, Image.Resampling.BILINEAR, fillcolor=GREY
    ),
    "shear": lambda image, strength, sign: image.transform(
        image.size,
        Image.Transform.AFFINE,
        (1, 0.3 * strength * sign, 0, 0, 1, 0),
        Image.Resampling.BILINEAR,
        fillcolor=GREY,
    ),
}
# One pair is drawn for an image. Each operation has a probability, and a strength out of 10.
POLICY = (
    (("posterise", 0.4, 8), ("rotate", 0.6, 9)),
    (("solarise", 0.6, 5), ("autocontrast", 0.6, 5)),
    (("equalise", 0.8, 8), ("equalise", 0.6, 3)),
    (("posterise", 0.6, 7), ("posterise", 0.6, 6)),
    (("equalise", 0.4, 7), ("solarise", 0.2, 4)),
    (("equalise", 0.4, 4), ("rotate", 0.8, 8)),
    (("solarise", 0.6, 3), ("equalise", 0.6, 7)),
    (("posterise", 0.8, 5), ("equalise", 1.0, 2)),
    (("rotate", 0.2, 3), ("solarise", 0.6, 8)),
    (("equalise", 0.6, 8), ("posterise", 0.4, 6)),
    (("rotate", 0.8, 8), ("colour", 0.4, 0)),
    (("rotate", 0.4, 9), ("equalise", 0.6, 2)),
    (("equalise", 0.0, 7), ("equalise", 0.8, 8)),
    (("invert", 0.6, 4), ("equalise", 1.0, 8)),
    (("colour", 0.6, 4), ("contrast", 1.0, 8)),
    (("rotate", 0.8, 8), ("colour", 1.0, 2)),
    (("colour", 0.8, 8), ("solarise", 0.8, 7)),
    (("sharpness", 0.4, 7), ("invert", 0.6, 8)),
    (("shear", 0.6, 5), ("equalise", 1.0, 9)),
    (("colour", 0.4, 0), ("equalise", 0.6, 3)),
    (("equalise", 0.4, 7), ("solarise", 0.2, 4)),
    (("solarise", 0.6, 5), ("autocontrast", 0.6, 5)),
    (("invert", 0.6, 4), ("equalise", 1.0, 8)),
    (("colour", 0.6, 4), ("contrast", 1.0, 8)),
    (("equalise", 0.8, 8), ("equalise", 0.6, 3)),
)


def auto_augmented(
    pixels: UInt8[np.ndarray, "B H W 3"], probability: float, seeds: Sequence[tuple[int, ...]]
) -> UInt8[np.ndarray, "B H W 3"]:
    """A copy in which each image has had the policy with `probability`. Each image has a seed of its own."""
    pixels = pixels.copy()
    for row, rng in enumerate(map(np.random.default_rng, seeds)):
        if rng.random() >= probability:
            continue
        image = Image.fromarray(pixels[row])
        for name, chance, strength in POLICY[rng.integers(len(POLICY))]:
            if rng.random() < chance:
                image = OPERATIONS[name](image, strength / 10, int(rng.choice([-1, 1])))
        pixels[row] = image
    return pixels
