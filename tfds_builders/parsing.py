"""Listing images whose file names carry their labels."""

import re
from collections.abc import Iterator
from pathlib import Path

from reid_jax.data.images import find_images
from reid_jax.errors import ReidError


def named_images(root: Path, folder: str, pattern: str) -> Iterator[tuple[Path, str, re.Match[str]]]:
    """Each image in `root / folder`: its path, its path within `root`, and `pattern`'s match on its name."""
    for relative in find_images(root / folder):
        path = root / folder / relative
        match = re.fullmatch(pattern, path.name, re.IGNORECASE)
        if not match:
            raise ReidError(f"{path} is not named like this dataset's images. Remove it or restore its name.")
        yield path, f"{folder}/{relative}", match
