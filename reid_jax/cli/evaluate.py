"""`reid evaluate`"""

import argparse

from reid_jax.cli.common import (
    DATASET_HELP,
    MODEL_HELP,
    Commands,
    add_command,
    add_loading_options,
    loading_options,
    show,
)
from reid_jax.cli.scoring import add_scoring_options, output_options, scoring_options
from reid_jax.errors import ReidError


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", evaluate)
    parser.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--on", action="append", required=True, metavar="DATASET", help=f"{DATASET_HELP}; repeatable")
    parser.add_argument("--split", choices=("test", "val"), default="test")
    parser.add_argument("--all-steps", action="store_true", help="score every kept checkpoint")
    parser.add_argument("--baseline", metavar="MODEL", help="give each result's paired difference from this model")
    parser.add_argument("--flip", action="store_true", help="average each embedding with its mirror image's")
    add_loading_options(parser)
    parser.add_argument("--save-embeddings", metavar="DIR", help="write files that `reid score` reads")
    parser.add_argument(
        "--pictures",
        action=argparse.BooleanOptionalAction,
        help="show images in an .html report; default: unless the dataset's terms forbid it",
    )
    parser.add_argument(
        "--no-maps", dest="maps", action="store_false", help="show those images without attention or activation maps"
    )
    add_scoring_options(parser)


def evaluate(options: argparse.Namespace) -> None:
    """Score each model on each dataset."""
    import reid_jax
    from reid_jax.reports import tables

    names = ("split", "all_steps", "baseline", "flip", "save_embeddings", "pictures", "maps")
    chosen = {name: getattr(options, name) for name in names} | loading_options(options) | scoring_options(options)
    results = reid_jax.evaluate(options.models, options.on, **output_options(options), **chosen)
    show(options, [dict(result) for result in results], tables.terminal(results))
    if errors := [result["error"] for result in results if "error" in result]:
        raise ReidError("\n".join([f"{len(errors)} of {len(results)} results failed.", *dict.fromkeys(errors)]))
