"""What every HTML page is made with."""

import base64
import functools
import io
from typing import Any

import jinja2
from PIL import Image

from reid_jax.data.images import thumbnail
from reid_jax.utils.console import printable

THUMBNAIL_SIDE = 128


def render(template: str, **values: Any) -> str:
    return printable(_environment().get_template(template).render(**values), keep="\n\t")


@functools.cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("reid_jax.reports")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def picture_uri(content: bytes, name: str) -> str:
    return jpeg_uri(thumbnail(content, name, THUMBNAIL_SIDE))


def jpeg_uri(picture: Image.Image) -> str:
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=80)
    return data_uri("image/jpeg", jpeg.getvalue())


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
