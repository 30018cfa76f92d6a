"""Methods that rebuild the end of a backbone, by the name that `model.variant` gives them. Each is one file."""

from collections.abc import Callable, Mapping
from typing import Any

from reid_jax.models.backbones import Backbone
from reid_jax.models.variants.mgn import mgn
from reid_jax.models.variants.transreid import transreid

# Each takes the plain backbone and `model.options`.
VARIANTS: dict[str, Callable[[Backbone, Mapping[str, Any]], Backbone]] = {
    "none": lambda backbone, options: backbone,
    "transreid": transreid,
    "mgn": mgn,
}
