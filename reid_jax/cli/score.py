"""`reid score`"""

import argparse

from reid_jax.cli.common import Commands, add_command, show
from reid_jax.cli.scoring import add_scoring_options, output_options, scoring_options


def register(commands: Commands) -> None:
    parser = add_command(commands, "score", score)
    parser.add_argument("file", metavar="FILE.npz")
    parser.add_argument("--baseline", metavar="OTHER.npz", help="give the paired difference from these embeddings")
    add_scoring_options(parser)


def score(options: argparse.Namespace) -> None:
    """Score anyone's embeddings.

    The file holds query_embeddings, gallery_embeddings, query_identities and gallery_identities, and may hold
    *_cameras, *_tracklets, *_clothes, *_keys, *_times and a protocol.
    """
    from reid_jax.benchmarking.score import score_sources
    from reid_jax.reports import tables
    from reid_jax.reports.outputs import OutputFiles

    output_files = OutputFiles.checked(**output_options(options))
    scoring = output_files.scoring(**scoring_options(options))
    results = score_sources(options.file, options.baseline, scoring, output_files)
    show(options, dict(results[-1]), tables.terminal(results))
