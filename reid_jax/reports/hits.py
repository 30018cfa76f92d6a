"""A search's results, as text and as a page."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import Records
from reid_jax.errors import ReidError
from reid_jax.reports.tables import plain_table
from reid_jax.storage.index_file import OperatingPoint
from reid_jax.utils import files
from reid_jax.utils.console import printable

Results = Sequence[Mapping[str, Any]]
MAX_PICTURES = 5_000


def calibration_note(calibration: Mapping[str, Any]) -> str:
    return (
        f"Each new index sets its own threshold, so that {100 * calibration['target_false_match_rate']:g}% of searches "
        f"for strangers get a match. For the {calibration['identities']:,} identities and "
        f"{calibration['gallery_images']:,} gallery images of {calibration['dataset']} ({calibration['split']} split), "
        f"that is a cosine similarity of {calibration['threshold']:.3f}, which misses {calibration['miss_rate']:.0%} "
        "of searches for people who are enrolled."
    )


def threshold_note(given: float | None, point: OperatingPoint | None, pair_threshold: float | None) -> str:
    if given is not None:
        return f"A match has a cosine similarity above {given:.3f}, as was asked."
    if point and point.threshold is not None:
        return (
            f"A match has a cosine similarity above {point.threshold:.3f}, which {100 * point.false_match_rate:g}% of "
            f"searches for strangers like those of {point.dataset} reach in this index."
        )
    cause = "This index has no threshold"
    if point:
        cause = f"The strangers that set this index's threshold, {point.strangers}, are gone from the model's folder"
    elif pair_threshold is not None:
        cause = f"The model's threshold of {pair_threshold:.3f} is for pairs of images, and most strangers may pass it"
    return f'{cause}, so nothing is decided. `reid calibrate --index INDEX` lets a search say "unknown".'


def answer(result: Mapping[str, Any]) -> str:
    return f"match {result['identity']}" if result["decision"] == "match" else result["decision"] or ""


def hits_text(results: Results) -> str:
    blocks = []
    for result in results:
        hits = result["hits"]
        shown = [key for key in ("identity", "camera", "name") if any(hit[key] for hit in hits)]
        rows = []
        for rank, hit in enumerate(hits, 1):
            rows.append({"rank": rank, "similarity": f"{hit['similarity']:.3f}"} | {key: hit[key] for key in shown})
        heading = ": ".join(map(printable, filter(None, (result["query"], answer(result)))))
        blocks.append(f"{heading}\n{plain_table(rows) if rows else 'The index is empty.'}")
    return "\n\n".join(blocks)


def check_page(name: str | Path, picture_count: int) -> Path:
    if picture_count > MAX_PICTURES:
        raise ReidError(f"A page holds up to {MAX_PICTURES:,} pictures, not {picture_count:,}. Use fewer, or --json.")
    return files.output_file(name, ".html")


def write_hits(path: Path, results: Results, note: str) -> None:
    """Writes the results as an HTML page.

    An image that has gone or changed, or whose dataset's terms forbid passing it on, has no picture.
    """
    from reid_jax.reports.pages import picture_uri, render  # Only a page should wait for Jinja.

    @functools.cache
    def shareable(builder: str) -> Records | None:
        dataset = open_dataset(builder)
        return Records.concatenated(list(dataset.splits.values())) if dataset.may_show_pictures else None

    @functools.cache
    def picture(name: str, digest: str = "") -> str | None:
        builder, _, inner = name.rpartition(":")
        if name.startswith("/") and Path(name).is_file():
            content = Path(name).read_bytes()
        else:
            records = shareable(builder) if is_at_hand(builder) else None
            if not records or inner not in records.name:
                return None
            content = records.read_rows(records.row[records.name == inner][:1].tolist())[0]
        return picture_uri(content, name) if digest in ("", f"{files.digest(content):016x}") else None

    page = render("hits.html.jinja", title="Search results", results=results, note=note, picture=picture, answer=answer)
    with files.replacing(path) as file:
        file.write(page.encode())


@functools.cache
def is_at_hand(builder: str) -> bool:
    """Whether this is a bundled dataset, already prepared. A name in an index must run no code and download nothing."""
    from reid_jax.data.prepared import is_prepared_bundled

    return is_prepared_bundled(builder)
