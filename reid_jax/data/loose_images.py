"""Images to use a model on: files, folders, manifests and builders, in any mix."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reid_jax import files
from reid_jax.console import log
from reid_jax.data.datasets import open_dataset
from reid_jax.data.folders import named_file
from reid_jax.data.images import IMAGE_SUFFIXES, find_images
from reid_jax.data.records import TEST_SPLITS, Records
from reid_jax.data.user_files import records_of_files
from reid_jax.errors import ReidError, unknown

Name = str | Path


def gather_images(
    names: Sequence[Name], split: str | None = None, labelled: bool = False, nested: bool = False
) -> Records:
    """Each image once, in the order given. A builder's image is named BUILDER:NAME, and any other by its full path.

    Args:
        split: Of each dataset. By default, all of it.
        labelled: Take identities and cameras from Market-style names.
        nested: A folder with subfolders is a dataset, which has one for each identity.
    """
    if not names:
        raise ReidError("Give some images.")
    whole = Records.concatenated([_open(name, split, labelled, nested) for name in names])
    return whole[np.sort(np.unique(whole.name, return_index=True)[1])]


def _open(name: Name, split: str | None, labelled: bool, nested: bool) -> Records:
    path = Path(name).expanduser()
    if path.name.lower().endswith(IMAGE_SUFFIXES) and not path.is_dir():
        return records_of_files([named_file(files.full_path(path), labelled)], None)
    if path.is_dir() and not split and (found := find_images(path)):
        root = path.resolve()
        if not (nested and any("/" in image for image in found)):
            return records_of_files([named_file(f"{root}/{image}", labelled) for image in found], f"{root}, loose")
    dataset = open_dataset(name, announce=bool(split))
    if split in TEST_SPLITS:
        records = dataset.test_set(split).records
    elif split and split not in dataset.splits:
        raise unknown(f"split of {dataset.name}:", split, dataset.splits)
    else:
        records = dataset.splits[split] if split else Records.concatenated(list(dataset.splits.values()))
    if junk := sum(dataset.junk_counts.values()):
        log.info("%s has %d junk images, of the identity -1, which are left out", dataset.name, junk)
    folder = functools.cache(lambda text: str(Path(text or "/").resolve()))
    parts = (image.rpartition("/") for image in records.name.tolist())
    names = [f"{folder(top)}/{end}" if (top + cut)[:1] == "/" else f"{name}:{top}{cut}{end}" for top, cut, end in parts]
    return dataclasses.replace(
        records, name=np.array(names), identity=np.where(records.is_distractor, "", records.identity)
    )
