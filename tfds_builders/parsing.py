"""Reading the labels that datasets keep in file names, lists and MATLAB files."""

import contextlib
import io
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import scipy.io
from PIL import Image

from reid_jax.data.images import find_images
from reid_jax.errors import ReidError
from tfds_builders.schema import Example, Listing

MARKET_FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
_SUFFIX = r"(?:\.(?:jpe?g|png|bmp))+"  # Some official names end in ".jpg.jpg".


def parse_name(name: str, pattern: str) -> re.Match[str]:
    """Matches `pattern`, and then an image's suffix, against the last parts of a path."""
    if match := re.search(f"(?:^|/)(?:{pattern}){_SUFFIX}$", name, re.IGNORECASE):
        return match
    raise ReidError(f"{name} is not named like this dataset's images. Remove it or restore its name.")


def example(root: Path, name: str, pattern: str, prefix: str = "", **labels: Any) -> Example:
    """The image `root / name`, with `labels` and whichever of them `pattern` has groups for.

    `prefix` keeps identities apart where a dataset numbers them afresh.
    """
    groups = parse_name(name, pattern).groupdict()
    named: dict[str, Any] = {key: text if key in ("identity", "view") else int(text) for key, text in groups.items()}
    named |= labels
    return Example((root / name).read_bytes, name, **named | {"identity": prefix + named["identity"]})


def names_in(root: Path, folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in find_images(root / folder)]


def folder_examples(root: Path, folder: str, pattern: str, prefix: str = "", **labels: Any) -> list[Example]:
    return [example(root, name, pattern, prefix, **labels) for name in names_in(root, folder)]


def split_folders(root: Path, folders: Mapping[str, str], pattern: str, renumbered: bool = False) -> Listing:
    """A folder for each split. Where `renumbered`, training and test identities may share numbers."""
    return {
        split: folder_examples(root, folder, pattern, part_prefix(split) if renumbered else "")
        for split, folder in folders.items()
    }


def part_prefix(split: str) -> str:
    return "train-" if split.startswith("train") else "test-"


def listed(root: Path, name: str, pattern: str) -> list[re.Match[str]]:
    """`pattern`'s match on each line of a list, whose backslashes become slashes."""
    with reading(name):
        lines = [line.strip().replace("\\", "/") for line in (root / name).read_text("utf-8-sig").splitlines()]
    matches = []
    for number, line in enumerate(lines, 1):
        if match := re.fullmatch(pattern, line):
            matches.append(match)
        elif line:
            raise ReidError(f"{name}, line {number}, is not like this dataset's lists: {line[:100]}")
    return matches


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Explains an annotation file that is cut short or has another structure."""
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, zlib.error, scipy.io.matlab.MatReadError) as error:
        raise ReidError(f"{name} is damaged, or is not this dataset's: {error}. Get a complete copy.") from error


def png(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
