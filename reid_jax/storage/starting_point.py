"""The weights that a run starts from: none, published ones, or another model's."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from reid_jax.arrays import Tree
from reid_jax.data.images import INTERPOLATIONS
from reid_jax.data.leaks import TrainedOn
from reid_jax.errors import ReidError, unknown
from reid_jax.models.backbones import Backbone, find_backbone
from reid_jax.models.conversion import adapted, from_state_dict, part_of, to_state_dict
from reid_jax.models.layers import Compute
from reid_jax.models.network import Architecture, Network, Preprocessing
from reid_jax.models.options import TRAINING_ONLY, default_of
from reid_jax.storage.model_folder import ModelFolder
from reid_jax.storage.weight_files import read_weights


@dataclasses.dataclass(frozen=True)
class StartingPoint:
    """Initial weights, and what comes with them. `variables` holds whole top-level modules, and never a classifier."""

    variables: Tree
    preprocessing: Preprocessing
    trained_on: TrainedOn


def starting_point(weights: str, architecture: Architecture, height: int, width: int) -> StartingPoint:
    backbone = architecture.definition
    preprocessing = stated_preprocessing(backbone, height, width, {}, weights)
    template = jax.eval_shape(Network(architecture, preprocessing).initialise, 0)
    if weights == "none":
        return StartingPoint({}, preprocessing, TrainedOn())

    weights = published_weights(weights, architecture.backbone)
    variables: Tree = {collection: {} for collection in template}
    path = Path(weights).expanduser()
    if path.is_dir():
        folder = ModelFolder(path)
        _refuse_other_backbone(weights, folder.architecture(), architecture)
        stored = folder.variables(folder.selected_step())
        source = folder.preprocessing()
        trained_on = folder.trained_on()
        if not len(trained_on.origin):
            trained_on = TrainedOn.unknown()
        tensors = to_state_dict(part_of(stored, "backbone"))
        if backbone.camera_tensor in tensors:
            rows, their_cameras = tensors.pop(backbone.camera_tensor), folder.architecture().cameras
            if architecture.cameras:
                tensors[backbone.camera_tensor] = _for_cameras(rows, their_cameras, architecture.cameras)
        source_size = source.height, source.width
        preprocessing = dataclasses.replace(source, height=height, width=width)
        for module in template["params"].keys() - {"backbone"}:
            if _shapes(part_of(stored, module)) == _shapes(part_of(template, module)):
                for collection, values in part_of(stored, module).items():
                    variables[collection][module] = values
    else:
        tensors, stated = read_weights(weights)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(backbone.classifier)}
        source_size = None
        trained_on = TrainedOn()
        preprocessing = stated_preprocessing(backbone, height, width, stated, weights)

    tensors = adapted(tensors, architecture.build_backbone(Compute()), source_size, (height, width))
    loaded = from_state_dict(tensors, part_of(template, "backbone"), f"{weights} as a {architecture.backbone}")
    for collection, values in loaded.items():
        variables[collection]["backbone"] = values
    return StartingPoint(variables, preprocessing, trained_on)


def published_weights(weights: str, backbone: str) -> str:
    """`weights`, with "default" replaced by the name of the backbone's published ones."""
    if weights != "default":
        return weights
    if published := find_backbone(backbone).weights:
        return published
    raise ReidError(f"{backbone} has no published weights. Set model.weights to 'none'.")


def stated_preprocessing(
    backbone: Backbone, height: int, width: int, stated: Mapping[str, Any], weights: str
) -> Preprocessing:
    """What the file `weights` has `stated`, and otherwise the backbone's own."""
    interpolation = stated.get("interpolation", backbone.interpolation)
    if interpolation not in INTERPOLATIONS:
        raise unknown(f"interpolation in the config.json of {weights}:", interpolation, INTERPOLATIONS)
    mean, std = tuple(stated.get("mean", backbone.mean)), tuple(stated.get("std", backbone.std))
    return Preprocessing(height, width, interpolation, mean, std)


def untrained_model(
    weights: str, architecture: Architecture, height: int, width: int
) -> tuple[Architecture, StartingPoint]:
    """A backbone as it is, whose embedding is the pooled feature of the RGB image."""
    if weights == "none":
        raise ReidError("Without training, a model needs weights, and they are 'none'.")
    plain: Any = {"pooling": "default", "neck": "none", "modalities": ("rgb",), "modality_weights": ()}
    if architecture.variant != "none":  # Its new layers would be random.
        plain |= {"variant": "none", "options": (), "cameras": ()}
    architecture = dataclasses.replace(architecture, **plain)
    return architecture, starting_point(weights, architecture, height, width)


def _refuse_other_backbone(weights: str, theirs: Architecture, ours: Architecture) -> None:
    if theirs.backbone != ours.backbone:
        raise ReidError(f"{weights} is a {theirs.backbone}, not a {ours.backbone}. Set model.backbone to that.")
    if theirs.variant not in ("none", ours.variant):
        raise ReidError(f"{weights} has model.variant {theirs.variant!r}. Set the same.")
    for option, value in theirs.options:
        may_change = option in TRAINING_ONLY or (option.startswith("camera_") and not (ours.cameras and theirs.cameras))
        if not may_change and value != dict(ours.options).get(option, default_of(ours.definition, option)):
            raise ReidError(f"{weights} has model.options.{option} {value!r}. Set the same.")
    if theirs.cameras != ours.cameras and not ours.definition.camera_tensor:
        raise ReidError(f"{weights} has weights for other cameras than these data have. Start from other weights.")
    # A plain backbone can gain instance norms, blocks or branches, but not lose them.
    must_match = {
        "ibn": theirs.ibn != "none",
        "non_local": theirs.non_local,
        "unpadded_stem_pool": True,
        "image_modalities": len(theirs.image_modalities) > 1,
    }
    for option, is_required in must_match.items():
        value = getattr(theirs, option)
        if is_required and value != getattr(ours, option):
            raise ReidError(f"{weights} has model.{option.removeprefix('image_')} {value!r}. Set the same.")


def _for_cameras(rows: np.ndarray, old: Sequence[str], new: Sequence[str]) -> np.ndarray:
    """A known camera keeps its row, and a new one starts from the mean of all."""
    return np.array([rows[old.index(camera)] if camera in old else rows.mean(0) for camera in new])


def _shapes(variables: Tree) -> Tree:
    return jax.tree.map(np.shape, variables)
