"""The options that `reid evaluate` and `reid score` share."""

import argparse
from typing import Any

from reid_jax.cli.common import given
from reid_jax.errors import ReidError
from reid_jax.evaluation.protocols import PROTOCOLS


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help="also write a .json, .csv, .md or .tex table, or an .html report; repeatable",
    )
    parser.add_argument("--rankings", metavar="FILE.csv", help="write each query's AP, first true match and top hits")
    parser.add_argument("--top-hits", type=int, metavar="K", help="how many hits --rankings lists; default: 10")
    parser.add_argument(
        "--camera-pairs",
        nargs="?",
        const=True,
        default=False,
        metavar="FILE.csv",
        help="score each query camera against each gallery camera, for this file and for the JSON",
    )
    group = parser.add_argument_group("scoring")
    group.add_argument("--protocol", choices=PROTOCOLS, help="default: the data's own")
    group.add_argument("--distance", choices=("cosine", "euclidean"), default="cosine", help="default: cosine")
    group.add_argument("--ap", choices=("step", "trapezoid"), default="step", help="default: step")
    group.add_argument("--rerank", action="store_true", help="k-reciprocal re-ranking")
    group.add_argument("--rerank-k1", type=int, metavar="K", help="default: 20")
    group.add_argument("--rerank-k2", type=int, metavar="K", help="default: 6")
    group.add_argument("--rerank-weight", type=float, metavar="W", help="λ, the plain distance's share; default: 0.3")
    group.add_argument(
        "--query-expansion", type=int, default=0, metavar="K", help="average each query with K neighbours"
    )
    group.add_argument("--block-size", type=int, metavar="N", help="rows and columns of distances held at a time")
    group = parser.add_argument_group("random trials; where the data has its own, these change them")
    group.add_argument("--trials", type=int, metavar="N", help="default: 10, if something is drawn")
    group.add_argument("--trial-identities", type=int, metavar="N", help="draw this many identities")
    group.add_argument("--single-shot", action="store_true", help="draw one gallery image of each identity")
    group.add_argument("--both-directions", action="store_true", help="also exchange queries and gallery")
    group.add_argument("--seed", type=int)


def output_options(options: argparse.Namespace) -> dict[str, Any]:
    if options.top_hits is not None and not options.rankings:
        raise ReidError("--top-hits is for the file of --rankings. Add --rankings FILE.csv.")
    if options.camera_pairs is True and not (options.json or options.output):
        raise ReidError("--camera-pairs has nowhere to put them. Give it a .csv file, or add --json.")
    return {"outputs": options.output, "rankings": options.rankings, "camera_pairs": options.camera_pairs}


def scoring_options(options: argparse.Namespace) -> dict[str, Any]:
    from reid_jax.evaluation.reranking import Rerank

    chosen = {name: getattr(options, name) for name in ("protocol", "distance", "ap", "query_expansion", "block_size")}
    chosen |= given(options, "top_hits")
    tuned = {
        name: value for name in ("k1", "k2", "weight") if (value := getattr(options, f"rerank_{name}")) is not None
    }
    chosen["rerank"] = Rerank(**tuned) if tuned else options.rerank
    trials = {"count": options.trials, "identities": options.trial_identities, "seed": options.seed}
    trials |= {name: True for name in ("single_shot", "both_directions") if getattr(options, name)}
    return chosen | {"trials": {name: value for name, value in trials.items() if value is not None} or None}
