"""Writing generated images, with their manifest and a page that shows them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from reid_jax.data.datasets import open_dataset
from reid_jax.data.folders import read_plain_folder
from reid_jax.data.images import IMAGE_SUFFIXES
from reid_jax.data.loose_images import gather_images
from reid_jax.data.manifests import ANCESTRY_FILE, write_manifest
from reid_jax.data.records import TEST_SPLITS, Records
from reid_jax.errors import ReidError
from reid_jax.reports.pages import data_uri, render
from reid_jax.reports.plots import picture_rows
from reid_jax.synthesis.domains import Domains
from reid_jax.synthesis.fidelity import COLLAPSED_BELOW, change
from reid_jax.synthesis.translators import Pixels, Translator, load_generator
from reid_jax.utils import files
from reid_jax.utils.console import progress_bar
from reid_jax.utils.prefetch import prefetched

SHOWN = 8
MEASURE = (
    "An output has collapsed to a copy if its change is below {:g}. The change is its mean absolute difference from "
    "its input, over the input's mean absolute deviation, at about 64 pixels across. Unrelated images have about 1.4."
).format


def translate(
    model: str | Path,
    images: str | Path,
    out: str | Path,
    *,
    split: str | None = None,
    reverse: bool = False,
    collapsed_below: float = COLLAPSED_BELOW,
    precision: str = "auto",
    devices: int | None = None,
) -> dict[str, Any]:
    """Applies a CycleGAN's generator, and writes the images, `manifest.csv` and `report.html` into `out`.

    Args:
        images: A dataset, of which the source domain's images are taken; or an image, or a folder whose images
            have no view or camera, which is taken whole.
        split: "train", the default, or "val" or "test".
        reverse: From the target domain to the source domain.
        collapsed_below: Outputs that changed less are copies. They go into `collapsed.csv` and not the manifest.
    """
    if not 0 <= collapsed_below < np.inf:
        raise ReidError(f"--collapsed-below is {collapsed_below}, but it must be finite and not negative.")
    destination = files.require_new_folder(out)
    generator = load_generator(model, reverse=reverse, precision=precision, devices=devices)
    records = _inputs(images, split, generator.domains)
    return write_generated(generator, records, split or "train", destination, collapsed_below)


def write_generated(
    translator: Translator, records: Records, split: str, folder: Path, collapsed_below: float
) -> dict[str, Any]:
    """Translates `records` into `folder`, which appears only once complete. Returns what its `summary.json` holds."""
    names = [f"images/generated-{row:06d}.png" for row in range(len(records))]
    with files.replacing_folder(folder) as partial, progress_bar("translating", len(records)) as bar:
        (partial / "images").mkdir()
        translator.trained_on.save(partial / ANCESTRY_FILE)

        def save(numbered: tuple[int, tuple[Pixels, Pixels]]) -> np.ndarray:
            number, (inputs, outputs) = numbered
            for row, pixels in enumerate(outputs, number * translator.batch_size):
                Image.fromarray(pixels).save(partial / names[row], compress_level=1)
            bar.update(len(outputs))
            return change(inputs, outputs)

        changes = np.concatenate(list(prefetched(save, enumerate(translator.translate_records(records)))))
        relabelled = translator.domains.as_target(records)
        is_collapsed = changes < collapsed_below
        pictures = {}
        for name, rows in (("manifest", np.flatnonzero(~is_collapsed)), ("collapsed", np.flatnonzero(is_collapsed))):
            if len(rows):
                write_manifest(partial / f"{name}.csv", [names[row] for row in rows], relabelled[rows], split)
                by_change = rows[np.argsort(changes[rows])]
                shown = by_change[np.unique(np.linspace(0, len(rows) - 1, SHOWN, dtype=int))]
                outputs = [np.asarray(Image.open(partial / names[row])) for row in shown]
                pair = {"input": records[shown].decode(translator.resize), "output": np.stack(outputs)}
                pictures[name] = picture_rows(pair, [f"change {value:.2f}" for value in changes[shown]])
        summary = {"images": len(records), "collapsed": int(is_collapsed.sum()), "collapsed_below": collapsed_below}
        files.write_json(partial / "summary.json", summary | {"median_change": float(np.median(changes))})
        page = render(
            "generated.html.jinja",
            title="Generated images",
            **summary,
            measure=MEASURE(collapsed_below),
            pictures={name: data_uri("image/png", picture) for name, picture in pictures.items()},
        )
        (partial / "report.html").write_text(page, encoding="utf-8")
    return files.read_json(folder / "summary.json")


def _inputs(name: str | Path, split: str | None, domains: Domains) -> Records:
    path = Path(name).expanduser()
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return dataclasses.replace(gather_images([path]), identity=np.array([path.stem]))
    dataset = read_plain_folder(path) if path.is_dir() and not split else open_dataset(name)
    if split in (None, "train") and "train" not in dataset.splits:
        raise ReidError(f"{dataset.name} has no training split. Choose --split {' or '.join(TEST_SPLITS)}.")
    records = dataset.test_set(split).records if split and split != "train" else dataset.splits["train"]
    if not domains.label or (path.is_dir() and not any(getattr(records, domains.label))):
        return records[~records.is_distractor]
    return domains.require(records, domains.source, f"The {split or 'training'} split of {dataset.name}")
