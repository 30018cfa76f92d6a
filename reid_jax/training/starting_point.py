"""The weights that a run starts from: none, published ones, or another model's."""

import dataclasses
from pathlib import Path

import jax

from reid_jax.arrays import Tree
from reid_jax.data.images import INTERPOLATIONS
from reid_jax.data.leaks import TrainedOn
from reid_jax.errors import ReidError, unknown
from reid_jax.models.backbones import find_backbone
from reid_jax.models.conversion import from_state_dict, part_of, to_state_dict
from reid_jax.models.layers import Compute
from reid_jax.models.network import Architecture, Network, Preprocessing
from reid_jax.models.weight_files import read_weights
from reid_jax.training import checkpoints
from reid_jax.training.model_folder import ModelFolder


@dataclasses.dataclass(frozen=True)
class StartingPoint:
    """`variables` holds whole top-level modules, and never a classifier."""

    variables: Tree
    preprocessing: Preprocessing
    trained_on: TrainedOn


def starting_point(weights: str, architecture: Architecture, height: int, width: int) -> StartingPoint:
    backbone = find_backbone(architecture.backbone)
    preprocessing = Preprocessing(height, width, backbone.interpolation, backbone.mean, backbone.std)
    template = jax.eval_shape(Network(architecture, preprocessing).initialise, 0)
    if weights == "none":
        return StartingPoint({}, preprocessing, TrainedOn())
    if weights == "default":
        if not backbone.weights:
            raise ReidError(f"{architecture.backbone} has no published weights. Set model.weights to 'none'.")
        weights = backbone.weights

    variables: Tree = {collection: {} for collection in template}
    if (path := Path(weights).expanduser()).is_dir():
        folder = ModelFolder(path)
        theirs = folder.architecture()
        if theirs.ibn not in ("none", architecture.ibn):
            raise ReidError(f"{weights} has model.ibn '{theirs.ibn}'. Set the same.")
        if theirs.backbone != architecture.backbone:
            raise ReidError(
                f"{weights} is a {theirs.backbone}, not a {architecture.backbone}. Set model.backbone to that."
            )
        stored, source, trained_on = (
            folder.variables(folder.selected_step()),
            folder.preprocessing(),
            folder.trained_on(),
        )
        tensors, source_size = to_state_dict(part_of(stored, "backbone")), (source.height, source.width)
        preprocessing = dataclasses.replace(source, height=height, width=width)
        for collection, modules in template.items():
            shared = modules.keys() & stored.get(collection, {}).keys() - {"classifier"}
            variables[collection] = {module: stored[collection][module] for module in shared}
    else:
        tensors, stated = read_weights(weights)
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith(backbone.classifier)}
        source_size, trained_on = None, TrainedOn()
        stated = {key: tuple(value) if isinstance(value, list) else value for key, value in stated.items()}
        preprocessing = dataclasses.replace(preprocessing, **stated)
        if preprocessing.interpolation not in INTERPOLATIONS:
            raise unknown(
                f"interpolation in the config.json of {weights}:", preprocessing.interpolation, INTERPOLATIONS
            )

    if adapt_weights := getattr(architecture.build_backbone(Compute()), "adapt_weights", None):
        tensors = adapt_weights(tensors, source_size, (height, width))
    loaded = from_state_dict(tensors, part_of(template, "backbone"), f"{weights} as a {architecture.backbone}")
    for collection, values in loaded.items():
        variables[collection]["backbone"] = values
    return StartingPoint(variables, preprocessing, trained_on)


def untrained_model(
    weights: str, architecture: Architecture, height: int, width: int
) -> tuple[Architecture, StartingPoint]:
    """A backbone as it is, whose embedding is the pooled feature."""
    if weights == "none":
        raise ReidError("Without training, a model needs weights, and they are 'none'.")
    architecture = dataclasses.replace(architecture, pooling="default", neck="none", class_count=0)
    return architecture, starting_point(weights, architecture, height, width)


def import_weights(weights: str, architecture: Architecture, height: int, width: int, destination: Path) -> None:
    if destination.exists() and any(destination.iterdir()):
        raise ReidError(f"{destination} is not empty. Choose a new folder.")
    if not 8 <= min(height, width) <= max(height, width) <= 4096:
        raise ReidError("The height and width must be from 8 to 4096.")
    architecture, start = untrained_model(weights, architecture, height, width)
    destination.mkdir(parents=True, exist_ok=True)
    folder = ModelFolder(destination)
    checkpoints.write(folder.checkpoints, {"model": start.variables}, checkpoints.Progress())
    folder.describe(architecture, start.preprocessing, [], start.trained_on)
