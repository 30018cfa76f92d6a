"""Finding and decoding images. Training, evaluation and embedding all decode here, so they cannot disagree."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from reid_jax.errors import ReidError

# The last four cannot be read. They are listed so that they are refused by name, and not passed over.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".heic", ".heif", ".avif")
INTERPOLATIONS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")


@dataclasses.dataclass(frozen=True)
class Resize:
    height: int
    width: int
    interpolation: str = "bilinear"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, 3


def is_clutter(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave about."""
    return name.startswith(".") or name == "__MACOSX"


def find_images(folder: Path) -> list[str]:
    """The sorted paths of all images below `folder`, relative to it."""
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                found += [f"{entry.name}/{name}" for name in find_images(Path(entry.path))]
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                found.append(entry.name)
    return sorted(found)


@contextlib.contextmanager
def _opened(content: bytes, name: str) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        unrecognised = isinstance(error, Image.UnidentifiedImageError)
        cause = "it is not a JPEG, PNG, BMP, WebP or TIFF file" if unrecognised else error
        raise ReidError(f"Cannot read the image {name}: {cause}. Replace or remove it.") from error


def check_image(content: bytes, name: str) -> None:
    with _opened(content, name) as image:
        image.load()


def decode(content: bytes, name: str, resize: Resize) -> UInt8[np.ndarray, "H W 3"]:
    with _opened(content, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_pixels(image, resize)


def thumbnail(content: bytes, name: str, side: int) -> Image.Image:
    with _opened(content, name) as image:
        small = _as_rgb(ImageOps.exif_transpose(image))
    small.thumbnail((side, side))
    return Image.fromarray(np.asarray(small))  # Pixels alone: metadata can name people and places.


def to_pixels(image: Image.Image, resize: Resize) -> UInt8[np.ndarray, "H W 3"]:
    return np.asarray(_as_rgb(image).resize((resize.width, resize.height), INTERPOLATIONS[resize.interpolation]))


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    return image if image.mode == "RGB" else image.convert("RGB")
