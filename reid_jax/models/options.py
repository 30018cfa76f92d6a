"""Checking `model.options`, which go to a backbone's `build`."""

import inspect
from collections.abc import Mapping
from typing import Any

from reid_jax.errors import ReidError, unknown
from reid_jax.models.backbones import Backbone
from reid_jax.utils import user_code

RANGES = {
    "patch_stride": (0, 64),
    "drop_path": (0, 0.9),
    "stem_pool": (2, 3),
    "camera_weight": (0, 100),
    "shift": (0, 4096),
}
TRAINING_ONLY = ("drop_path",)  # These change no embedding.
_KINDS = {bool: "true or false", int: "a whole number", float: "a number"}


def check_options(name: str, backbone: Backbone, options: Mapping[str, Any]) -> None:
    if backbone.own_options is None:  # A user's, whose values only it can judge.
        fixed = dict.fromkeys(["compute", "name", *["camera_count"] * ("camera" in backbone.side_inputs)])
        user_code.require_call(name, backbone.build, "model.options", **fixed | dict(options))
        return
    for option, value in options.items():
        if not backbone.own_options:
            raise ReidError(f"{name} has no model.options, and is given '{option}'.")
        if option not in backbone.own_options:
            raise unknown(f"option of {name}:", option, backbone.own_options)
        kind = type(default_of(backbone, option))
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise ReidError(f"model.options.{option} must be {_KINDS[kind]}, not {value!r}.")
        low, high = RANGES.get(option, (0, 1))
        if not low <= value <= high:
            raise ReidError(f"model.options.{option} is {value}, but it must be from {low} to {high}.")


def default_of(backbone: Backbone, option: str) -> Any:
    parameter = inspect.signature(backbone.build).parameters.get(option)
    return parameter.default if parameter else None
