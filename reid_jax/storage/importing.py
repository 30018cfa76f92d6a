"""Making a model of another library's file: a timm or torchvision backbone, or a ReID codebase's checkpoint."""

from pathlib import Path
from typing import Any

import jax

from reid_jax.data.leaks import TrainedOn
from reid_jax.errors import ReidError
from reid_jax.models.backbones import Backbone, find_backbone
from reid_jax.models.conversion import adapted, from_state_dict
from reid_jax.models.layers import Compute
from reid_jax.models.network import Architecture, Network, option_pairs
from reid_jax.models.options import check_options
from reid_jax.storage import checkpoints, layouts
from reid_jax.storage.layouts.backbone_names import backbone_of
from reid_jax.storage.layouts.reading import Given, Reading, Source, Tensors, prefixed, without
from reid_jax.storage.model_folder import ModelFolder
from reid_jax.storage.starting_point import published_weights, stated_preprocessing
from reid_jax.storage.weight_files import read_weights
from reid_jax.utils import files, user_code
from reid_jax.utils.console import log


def import_weights(weights: str, destination: Path, given: Given) -> None:
    """Converts `weights` into a model folder at `destination`, and says what it had to assume."""
    destination = files.require_new_folder(destination)
    if any(side is not None and not 8 <= side <= 4096 for side in (given.height, given.width)):
        raise ReidError("The height and width must be from 8 to 4096.")
    if given.backbone:
        find_backbone(given.backbone)  # A mistyped name is refused before any download.
        weights = published_weights(weights, given.backbone)
    elif weights == "default":
        raise ReidError("Say whose default weights to import, with --backbone.")
    tensors, stated = read_weights(weights)
    source = Source(tensors, Path(weights).expanduser(), given)
    recognised = layouts.recognise(source)
    reading = recognised or _bare_backbone(source)
    for name in ("codebase", "pooling", "feature", "normalisation", "cameras"):
        if getattr(given, name) and name not in reading.understood:
            raise ReidError(f"--{name} does not apply to {weights}, which is {reading.description}.")

    architecture = _architecture(reading, given)
    size = given.height or reading.size[0], given.width or reading.size[1]
    preprocessing = stated_preprocessing(architecture.definition, *size, stated | reading.preprocessing, weights)
    # A checkpoint was trained at this size, and a backbone's published weights on squares.
    tensors = adapted(reading.backbone, architecture.build_backbone(Compute()), size if recognised else None, size)
    template = jax.eval_shape(Network(architecture, preprocessing).initialise, 0)
    description = f"{weights} as a {given.backbone or architecture.backbone}"
    variables = from_state_dict(prefixed(tensors, "backbone.") | reading.head, template, description)

    destination.mkdir(parents=True, exist_ok=True)
    folder = ModelFolder(destination)
    checkpoints.write(folder.checkpoints, variables, checkpoints.Progress())
    folder.describe(architecture, preprocessing, [], TrainedOn())
    log.info("imported %s: %s, for %d×%d images", reading.description, given.backbone or architecture.backbone, *size)
    for assumption in _assumptions(reading, given, architecture, size):
        log.info("assumed %s", assumption)


def _bare_backbone(source: Source) -> Reading:
    if not source.given.backbone:
        raise ReidError(
            f"{source.path} is not the checkpoint of a known codebase. If it is a backbone, give --backbone."
        )
    return Reading("the backbone", without(source.tensors, *find_backbone(source.given.backbone).classifier))


def _architecture(reading: Reading, given: Given) -> Architecture:
    name = given.backbone or backbone_of(reading.backbone)
    settings = {"last_stride": 2, "neck": "none", **_resnet_settings(reading.backbone, find_backbone(name))}
    settings |= reading.architecture
    settings["last_stride"] = given.last_stride or settings["last_stride"]
    options = reading.options | dict(given.options)
    reference = user_code.trust(name) if user_code.is_reference(name) else name
    architecture = Architecture(reference, options=option_pairs(options), **settings)
    check_options(name, architecture.definition, options)
    return architecture


def _resnet_settings(tensors: Tensors, backbone: Backbone) -> dict[str, Any]:
    if "layer1.0.bn1.IN.weight" in tensors:
        ibn = "a"
    elif any(".IN." in name for name in tensors):
        ibn = "b"
    else:
        ibn = "none"
    seen = {"ibn": ibn, "non_local": "NL_2.0.g.weight" in tensors}
    return {option: value for option, value in seen.items() if option in backbone.options}


def _assumptions(reading: Reading, given: Given, architecture: Architecture, size: tuple[int, int]) -> list[str]:
    """Each with the flag that changes it."""
    assumptions = []
    if not (given.height and given.width):
        assumptions.append(f"{size[0]}×{size[1]} images (--height, --width)")
    if "last_stride" in architecture.definition.options and not given.last_stride:
        assumptions.append(f"a last stride of {architecture.last_stride} (--last-stride)")
    shown_by_tensors = ("jigsaw", "projection")
    for name, value in reading.options.items():
        if name not in (*given.options, *shown_by_tensors) and (name, value) != ("camera_weight", 0):
            assumptions.append(f"{name}={str(value).lower()} (--option)")
    return assumptions + reading.assumptions
