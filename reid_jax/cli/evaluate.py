"""`reid evaluate`"""

import argparse

from reid_jax.cli.common import DATASET_HELP, Commands, add_command, show


def register(commands: Commands) -> None:
    parser = add_command(commands, "evaluate", evaluate)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="a run folder or an imported model")
    parser.add_argument("--on", action="append", required=True, metavar="DATASET", help=DATASET_HELP)
    parser.add_argument("--split", choices=("test", "val"), default="test")


def evaluate(options: argparse.Namespace) -> None:
    """Score each model on each dataset."""
    import reid_jax
    from reid_jax.reports.tables import plain_table

    results = reid_jax.evaluate(options.models, options.on, split=options.split)
    show(options, results, plain_table(results))
