"""Reading a CSV manifest as a dataset, and writing one of generated images."""

import csv
import dataclasses
import io
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from reid_jax import files, spreadsheets
from reid_jax.console import log
from reid_jax.data.images import IMAGE_SUFFIXES
from reid_jax.data.records import OPTIONAL_LABELS, Dataset, Records
from reid_jax.data.user_files import USER_SPLITS, ImageFile, dataset_of_files
from reid_jax.errors import ReidError, unknown

REQUIRED_COLUMNS = ("path", "identity")
COLUMNS = (*REQUIRED_COLUMNS, *OPTIONAL_LABELS, "view", "split", "source", "source_digest")
MAX_BYTES = 10**9
SPLIT_WORDS = (*USER_SPLITS, "training", "testing", "validation")
ANCESTRY_FILE = "generator_trained_on.npz"
LOOKALIKES = {"cam": "camera", "tracklet": "tracklet", "cloth": "clothes"}


def read_manifest(manifest: Path) -> Dataset:
    if manifest.stat().st_size > MAX_BYTES:
        raise ReidError(f"{manifest} is over {MAX_BYTES / 1e9:.0f} GB, which is too large for a manifest.")
    folder = manifest.parent.resolve()
    listed: list[ImageFile] = []
    first_line: dict[tuple[str, str], int] = {}
    identity_of: dict[str, str] = {}
    for line, cells in _rows(manifest):
        where = f"{manifest}, line {line}"
        source_digest = _source_digest(cells.pop("source_digest", ""), where)
        if source_digest:
            cells = {name: spreadsheets.unguarded(cell) for name, cell in cells.items()}
        cells.pop("source", None)  # For people to read.
        if blank := [name for name in (*REQUIRED_COLUMNS, "split") if cells.get(name) == ""]:
            raise ReidError(f"{where}: the {blank[0]} is empty. Fill it in or delete the row.")
        path = _as_on_disk(os.path.normpath(folder / cells.pop("path").replace("\\", "/")))
        split = cells.pop("split", "").lower()
        if split and split not in USER_SPLITS:
            raise ReidError(f"{where}: {unknown('split', split, USER_SPLITS)}")
        if (earlier := first_line.setdefault((path, split), line)) != line:
            raise ReidError(f"{where}: {path} is already listed on line {earlier}. Delete one of the rows.")
        if (other := identity_of.setdefault(path, cells["identity"])) != cells["identity"]:
            raise ReidError(f"{where}: {path} is '{cells['identity']}' here but '{other}' on an earlier line.")
        listed.append(ImageFile(path, split=split, is_distractor=False, source_digest=source_digest, **cells))
    if not listed:
        raise ReidError(f"{manifest} has a header but lists no images.")
    is_generated = any(image.source_digest for image in listed) and (folder / ANCESTRY_FILE).exists()
    return dataclasses.replace(
        dataset_of_files(manifest, listed), ancestry=folder / ANCESTRY_FILE if is_generated else None
    )


def write_manifest(manifest: Path, paths: Sequence[str], records: Records, split: str) -> None:
    """Lists images at `paths` that were generated from `records`, with their labels."""
    labels = {
        name: column.tolist()
        for name in ("identity", *OPTIONAL_LABELS, "view")
        if any(column := getattr(records, name))
    }
    real = np.where(records.source_digest > 0, records.source_digest, records.digest)  # They may be generated too.
    columns = {
        "path": paths,
        **labels,
        "split": [split] * len(paths),
        "source": records.name.tolist(),
        "source_digest": [f"sha256:{digest:016x}" for digest in real.tolist()],
    }
    with files.replacing(manifest) as file:
        file.write(spreadsheets.as_csv(list(columns), zip(*columns.values(), strict=True)).encode())


def _as_on_disk(path: str) -> str:
    """macOS writes "é" as two characters, and most other software as one."""
    spellings = () if path.isascii() else (path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD")))
    return next(filter(os.path.exists, spellings), path)


def _source_digest(cell: str, where: str) -> int:
    if cell and not re.fullmatch("sha256:[0-9a-f]{16}", cell):
        raise ReidError(f"{where}: source_digest is not as `reid translate` writes it. Restore it or drop the column.")
    return int(cell.removeprefix("sha256:") or "0", 16)


def _rows(manifest: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number and known cells, below the first line that names the required columns."""
    try:
        text = manifest.read_text(encoding="utf-8-sig")
        tables = (_table(text, delimiter) for delimiter in ",;\t")
        header, rows = next((table for table in tables if table), ([], []))
    except (UnicodeDecodeError, csv.Error) as error:
        raise ReidError(f'{manifest} is not a UTF-8 CSV file ({error}). Save it as "CSV UTF-8".') from error
    if not header:
        raise ReidError(f"{manifest} has no header line that names the columns path and identity.")
    _check_columns(manifest, header, [cells for _, cells in rows])

    for line, cells in rows:
        if any(
            suffix in cell.partition("\n")[2].lower() for cell in cells if "\n" in cell for suffix in IMAGE_SUFFIXES
        ):
            raise ReidError(f"{manifest}: a stray quotation mark swallows the rows up to line {line}. Remove it.")
        if any(cells[len(header) :]):
            raise ReidError(f"{manifest}, line {line}: more cells than columns. Quote text that has a separator.")
        if any(cells) and [cell.lower() for cell in cells] != header:
            row = dict(zip(header, cells, strict=False))
            yield line, {name: row.get(name, "") for name in COLUMNS if name in header}


def _check_columns(manifest: Path, header: list[str], rows: list[list[str]]) -> None:
    for index, name in enumerate(header):
        if name in COLUMNS and header.count(name) > 1:
            raise ReidError(f"{manifest} has two columns called {name}. Keep one.")
        if name and name not in COLUMNS:
            # Ignoring one of these would silently change the protocol or the split.
            meant = [label for start, label in LOOKALIKES.items() if name.startswith(start)]
            meant += ["split"] * any(cells[index].lower() in SPLIT_WORDS for cells in rows if len(cells) > index)
            if meant and meant[0] not in header:
                raise ReidError(f"{manifest} has a column '{name}'. Rename it to '{meant[0]}', or remove it.")
            log.info("ignoring the column '%s' of %s", name, manifest)


def _table(text: str, delimiter: str) -> tuple[list[str], list[tuple[int, list[str]]]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        header = [cell.strip().lower().replace(" ", "_") for cell in cells]
        if set(REQUIRED_COLUMNS) <= set(header):
            return header, [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return None
