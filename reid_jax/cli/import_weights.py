"""`reid import`"""

import argparse
from pathlib import Path

from reid_jax.cli.common import Commands, add_command


def register(commands: Commands) -> None:
    parser = add_command(commands, "import", import_weights, prints=False)
    parser.add_argument("weights", metavar="WEIGHTS", help="a .safetensors or .pth file, a hub name, or 'default'")
    parser.add_argument("--backbone", required=True, metavar="NAME")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument("--height", type=int, default=256, help="default: 256")
    parser.add_argument("--width", type=int, default=128, help="default: 128")
    parser.add_argument(
        "--last-stride", type=int, choices=(1, 2), default=2, help="for ResNets; default: 2, as published"
    )


def import_weights(options: argparse.Namespace) -> None:
    """Turn a timm or torchvision backbone into a model."""
    from reid_jax.models.network import Architecture
    from reid_jax.training import starting_point

    architecture = Architecture(options.backbone, options.last_stride)
    starting_point.import_weights(options.weights, architecture, options.height, options.width, options.out)
