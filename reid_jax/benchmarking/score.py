"""Scoring anyone's embeddings."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax.errors import ReidError, unknown
from reid_jax.evaluation.embeddings import ARRAYS, Embeddings
from reid_jax.evaluation.results import Result
from reid_jax.evaluation.scoring import Scoring, score_embeddings
from reid_jax.reports.outputs import Name, OutputFiles

type Source = str | Path | Mapping[str, Any]


def score(
    embeddings: Source | None = None,
    /,
    *,
    baseline: Source | None = None,
    outputs: Sequence[Name] = (),
    rankings: Name | None = None,
    camera_pairs: Name | bool = False,
    **arguments: Any,
) -> Result:
    """Scores an `.npz` file, a mapping with its arrays, or its arrays given by keyword.

    Args:
        baseline: Other embeddings of the same test set. The result gets its paired "difference" from them.
        outputs: Files to write, by suffix: .json, .csv, .md, .tex or .html.
        rankings: A .csv file for each query's AP, first true match and `top_hits`.
        camera_pairs: True adds "camera_pairs" to the result. The name of a .csv file also writes them.
        arguments: The arrays, and the attributes of `Scoring`.
    """
    options = [field.name for field in dataclasses.fields(Scoring)]
    if strange := arguments.keys() - {*options, *ARRAYS}:
        raise unknown("argument", strange.pop(), (*options, *ARRAYS, "baseline", "outputs", "rankings", "camera_pairs"))
    output_files = OutputFiles.checked(outputs, rankings, camera_pairs)
    scoring = output_files.scoring(**{name: arguments.pop(name) for name in options if name in arguments})
    if not isinstance(embeddings, str | Path):
        embeddings = {**(embeddings or {}), **arguments}
    elif arguments:
        raise ReidError("Give a file or arrays, not both.")
    return score_sources(embeddings, baseline, scoring, output_files)[-1]


def score_sources(source: Source, baseline: Source | None, scoring: Scoring, output_files: OutputFiles) -> list[Result]:
    """The result of any baseline, and then that of `source`. It also writes the files."""
    sources = {"embeddings": source} if baseline is None else {"baseline": baseline, "embeddings": source}
    opened = {role: _opened(own) for role, own in sources.items()}
    output_files.require_cameras([embeddings.query_labels for embeddings in opened.values()])
    results = []
    for role, own in sources.items():
        result = score_embeddings(opened[role], scoring)
        if isinstance(own, str | Path):
            result = result.adding(file=str(own))
        elif baseline is not None:  # Arrays have no name, and a table must tell the two apart.
            result = result.adding(file=role)
        results.append(result)
    if baseline is not None:
        results[1] = results[1].compared_with(results[0])
    output_files.write(results)
    return results


def _opened(source: Source) -> Embeddings:
    if isinstance(source, str | Path):
        return Embeddings.read(Path(source).expanduser())
    return Embeddings.from_arrays(source)
