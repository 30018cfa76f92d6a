"""`reid score`"""

import argparse

from reid_jax.cli.common import Commands, add_command, show
from reid_jax.cli.scoring import add_scoring_options, scoring_options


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
    import reid_jax
    from reid_jax.reports import tables
    from reid_jax.reports.outputs import check_outputs, needs_diagnosis, write_outputs

    paths = check_outputs(options.output)
    chosen = scoring_options(options) | {"diagnose": needs_diagnosis(paths)}
    results = [reid_jax.score(options.file, **chosen)]
    if options.baseline:
        baseline = reid_jax.score(options.baseline, **chosen)
        results = [baseline, results[0].compared_with(baseline)]
    write_outputs(paths, results)
    show(options, dict(results[-1]), tables.terminal(results))
