"""A search's results, as text and as a page."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reid_jax import files
from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import Records
from reid_jax.errors import ReidError
from reid_jax.reports.tables import plain_table

Results = Sequence[Mapping[str, Any]]
MAX_PICTURES = 5_000


def threshold_note(calibration: Mapping[str, Any] | None) -> str:
    if not calibration:
        return 'This model has no threshold, so a first hit may be a stranger. `reid calibrate` lets it say "unknown".'
    return (
        f"A match has a cosine similarity above {calibration['threshold']:.3f}. On {calibration['dataset']} "
        f"({calibration['split']} split), that accepts {calibration['false_match_rate']:.2%} of the pairs of different "
        f"identities and misses {calibration['miss_rate']:.1%} of the true pairs. Against its "
        f"{calibration['gallery_images']:,} gallery images, {calibration['stranger_match_rate']:.0%} of strangers "
        "would match someone; a larger gallery needs a lower rate."
    )


def answer(result: Mapping[str, Any]) -> str:
    return f"match {result['identity']}".strip() if result["decision"] == "match" else result["decision"] or ""


def hits_text(results: Results) -> str:
    blocks = []
    for result in results:
        rows = [
            {"rank": rank, "similarity": f"{hit['similarity']:.3f}"}
            | {key: hit[key] for key in ("identity", "camera", "name") if any(h[key] for h in result["hits"])}
            for rank, hit in enumerate(result["hits"], 1)
        ]
        heading = ": ".join(filter(None, (result["query"], answer(result))))
        blocks.append(f"{heading}\n{plain_table(rows) if rows else 'The index is empty.'}")
    return "\n\n".join(blocks)


def check_page(name: str | Path, picture_count: int) -> Path:
    if picture_count > MAX_PICTURES:
        raise ReidError(f"A page holds up to {MAX_PICTURES:,} pictures, not {picture_count:,}. Use fewer, or --json.")
    return files.output_file(name, ".html")


def write_hits(path: Path, results: Results, note: str) -> None:
    """An image that has gone or changed, or whose dataset's terms forbid passing it on, has no picture."""
    from reid_jax.reports.html import picture_uri, render  # Matplotlib is slow to import.

    @functools.cache
    def shareable(builder: str) -> Records | None:
        dataset = open_dataset(builder)
        return Records.concatenated(list(dataset.splits.values())) if dataset.may_show_pictures else None

    @functools.cache
    def picture(name: str, digest: str = "") -> str | None:
        builder, _, inner = name.rpartition(":")
        if name.startswith("/") and Path(name).is_file():
            content = Path(name).read_bytes()
        elif is_at_hand(builder) and (records := shareable(builder)) and inner in records.name:
            content = records.read_rows(records.row[records.name == inner][:1].tolist())[0]
        else:
            return None
        return picture_uri(content, name) if digest in ("", f"{files.digest(content):016x}") else None

    page = render("hits.html.jinja", title="Search results", results=results, note=note, picture=picture, answer=answer)
    with files.replacing(path) as file:
        file.write(page.encode())


@functools.cache
def is_at_hand(builder: str) -> bool:
    """Only a bundled builder counts: a name in a stranger's index must run no code, and download nothing."""
    from reid_jax.data.prepared import is_prepared_bundled

    return is_prepared_bundled(builder)
