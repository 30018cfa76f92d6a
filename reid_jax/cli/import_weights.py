"""`reid import`"""

import argparse
import dataclasses
from pathlib import Path

from reid_jax.cli.common import Commands, add_command
from reid_jax.errors import ReidError


def register(commands: Commands) -> None:
    parser = add_command(commands, "import", import_weights, prints=False)
    parser.add_argument("weights", metavar="WEIGHTS", help="a .safetensors or .pth file, a hub name, or 'default'")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--backbone", metavar="NAME", help="needed for a timm or torchvision file, and for OSNet")
    parser.add_argument("--height", type=int, help="default: that of the codebase's configs, or 256")
    parser.add_argument("--width", type=int, help="default: that of the codebase's configs, or 128")
    parser.add_argument("--last-stride", type=int, choices=(1, 2), help="default: that of the codebase's configs, or 2")
    parser.add_argument("--pooling", choices=("average", "gem"), help="of a fast-reid file that does not reveal it")
    parser.add_argument("--feature", choices=("before", "after"), help="the side of the BNNeck that it was tested on")
    parser.add_argument("--normalisation", choices=("half", "imagenet"), help="of a ViT; half is a mean of 0.5")
    parser.add_argument("--cameras", metavar="DATASET", help="the training set of a model with camera embeddings")
    codebases = ("strong-baseline", "transreid", "clip-reid", "pcl-clip")
    parser.add_argument("--codebase", choices=codebases, help="where two codebases write the same tensors")
    parser.add_argument(
        "--option", action="append", default=[], metavar="NAME=VALUE", help="one of model.options, like camera_weight=1"
    )


def import_weights(options: argparse.Namespace) -> None:
    """Turn another codebase's checkpoint, or a timm or torchvision file, into a model.

    It reads those of fast-reid, torchreid, reid-strong-baseline, layumi's baseline, TransReID, CLIP-ReID and PCL-CLIP.
    It prints what it assumed, and asks for what it cannot tell.
    """
    from reid_jax.config.overrides import literal
    from reid_jax.storage import importing
    from reid_jax.storage.layouts.reading import Given

    options.options = {}
    for option in options.option:
        name, equals, value = option.partition("=")
        if not equals:
            raise ReidError(f"Write --option NAME=VALUE, not '{option}'.")
        options.options[name] = literal(value)
    given = Given(**{field.name: getattr(options, field.name) for field in dataclasses.fields(Given)})
    importing.import_weights(options.weights, options.out, given)
