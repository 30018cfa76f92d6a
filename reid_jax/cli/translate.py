"""`reid translate`"""

import argparse

from reid_jax.cli.common import DATASET_HELP, Commands, add_command, add_device_options, given, show


def register(commands: Commands) -> None:
    parser = add_command(commands, "translate", translate)
    parser.add_argument("model", metavar="MODEL", help="the folder of a CycleGAN's run")
    parser.add_argument("images", metavar="IMAGES", help=f"a plain folder, or a dataset: {DATASET_HELP}")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--split", choices=("train", "val", "test"), help="of a dataset; default: train")
    parser.add_argument("--reverse", action="store_true", help="from the target domain to the source domain")
    parser.add_argument(
        "--collapsed-below", type=float, metavar="CHANGE", help="outputs that changed less are copies; default: 0.35"
    )
    add_device_options(parser)


def translate(options: argparse.Namespace) -> None:
    """Generate the other view or camera's images, with a manifest that keeps their identities."""
    import reid_jax

    chosen = given(options, "split", "reverse", "collapsed_below", "precision", "devices")
    summary = reid_jax.translate(options.model, options.images, options.out, **chosen)
    counts = f"{summary['images']:,} images, of which {summary['collapsed']:,} collapsed to a copy of their input"
    counts += ", so there is no manifest.csv" * (summary["collapsed"] == summary["images"])
    show(options, summary, f"{counts}. See {options.out}/report.html")
