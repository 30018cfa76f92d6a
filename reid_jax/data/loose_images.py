"""Images to use a model on: files, folders, manifests and builders, in any mix."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reid_jax.data.datasets import open_dataset
from reid_jax.data.folders import MARKET_STYLE
from reid_jax.data.images import IMAGE_SUFFIXES, find_images
from reid_jax.data.records import TEST_SPLITS, Records
from reid_jax.data.user_files import ImageFile, records_of_files
from reid_jax.errors import ReidError, unknown

Name = str | Path


def gather_images(names: Sequence[Name], split: str | None = None, labelled: bool = False) -> Records:
    """Each image once, in the order given. A builder's image is named BUILDER:NAME, and any other by its full path.

    Args:
        split: Of each dataset. By default, all of it.
        labelled: Take identities from a folder's subfolders or Market-style names, if it has either.
    """
    if not names:
        raise ReidError("Give some images.")
    whole = Records.concatenated([_open(name, split, labelled) for name in names])
    return whole[np.sort(np.unique(whole.name, return_index=True)[1])]


def _open(name: Name, split: str | None, labelled: bool) -> Records:
    path = Path(name).expanduser()
    if path.name.lower().endswith(IMAGE_SUFFIXES) and not path.is_dir():
        return records_of_files([ImageFile(str(path.parent.resolve() / path.name), "")], None)
    if path.is_dir() and not split and (found := find_images(path)):
        root = path.resolve()
        if not (labelled and any("/" in image or MARKET_STYLE.match(image) for image in found)):
            return records_of_files([ImageFile(f"{root}/{image}", "") for image in found], f"{root}, unlabelled")
    dataset = open_dataset(name, announce=bool(split))
    if split in TEST_SPLITS:
        records = dataset.test_set(split).records
    elif split and split not in dataset.splits:
        raise unknown(f"split of {dataset.name}:", split, dataset.splits)
    else:
        records = dataset.splits[split] if split else Records.concatenated(list(dataset.splits.values()))
    prefix = np.where(np.strings.startswith(records.name, "/"), "", f"{name}:")
    identity = np.where(records.is_distractor, "", records.identity)
    return dataclasses.replace(records, name=np.strings.add(prefix, records.name), identity=identity)
