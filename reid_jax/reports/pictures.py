"""The pictures of a report's rankings, and the maps beneath them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from jaxtyping import Float
from PIL import Image

from reid_jax.data.images import thumbnail
from reid_jax.data.records import Records, TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.hits import Strip
from reid_jax.reports.pages import THUMBNAIL_SIDE, jpeg_uri
from reid_jax.utils.console import log

if TYPE_CHECKING:
    from reid_jax.inference.model import Model

MAP_OPACITY = 0.55
COLOUR_KEY = "Dark blue is zero or less, and red is the most in that image."


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Pictures and maps as data URIs, by the image's name. `note` says what the maps show, or why there are none."""

    images: dict[str, str] = dataclasses.field(default_factory=dict)
    maps: dict[str, str] = dataclasses.field(default_factory=dict)
    note: str = ""


def pictures_of(strips: Sequence[Strip], test_set: TestSet, load_model: Callable[[], "Model"] | None) -> Pictures:
    """The pictures of all that the strips show, with maps if there is a model."""
    wanted = np.concatenate([part.names() for s in strips for part in (s.query, s.ranked, s.nearest_match)])
    records = Records.concatenated([side[np.isin(side.name, wanted)] for side in (test_set.query, test_set.gallery)])
    records = records[np.unique(records.name, return_index=True)[1]]
    encoded = zip(records.name.tolist(), records.read_rows(records.row.tolist()), strict=True)
    thumbnails = {name: thumbnail(content, name, THUMBNAIL_SIDE) for name, content in encoded}
    images = {name: jpeg_uri(picture) for name, picture in thumbnails.items()}
    if not load_model:
        return Pictures(images)
    from reid_jax.inference.maps import MEANINGS, maps_of  # A page without maps should not wait for Flax.

    try:
        kind, values = maps_of(load_model(), records)
    except Exception as error:  # A user's backbone can fail in any way, and must not cost them the report.
        cause = str(error) if isinstance(error, ReidError | OSError) else repr(error)
        log.warning("the report has no maps: %s", cause)
        return Pictures(images, note=f"There are no maps: {cause}")
    maps = {name: jpeg_uri(overlaid(thumbnails[name], own)) for name, own in zip(thumbnails, values, strict=True)}
    _, rows, columns = values.shape
    note = f"Beneath each image is its {kind} map, of {rows}×{columns} cells: {MEANINGS[kind]}. {COLOUR_KEY}"
    return Pictures(images, maps, note)


def overlaid(picture: Image.Image, values: Float[np.ndarray, "h w"]) -> Image.Image:
    """The map in colour, stretched over the picture in grey."""
    scaled = values.clip(0) / (values.max() or 1)
    stretched = Image.fromarray(scaled.astype(np.float32)).resize(picture.size, Image.Resampling.BILINEAR)
    colours = Image.fromarray(mpl.colormaps["turbo"](np.asarray(stretched), bytes=True)[..., :3])
    return Image.blend(picture.convert("L").convert("RGB"), colours, MAP_OPACITY)
