"""Reading a folder of images as a dataset."""

import dataclasses
import re
from pathlib import Path

from reid_jax.console import log
from reid_jax.data.images import find_images
from reid_jax.data.records import Dataset
from reid_jax.data.user_files import USER_SPLITS, ImageFile, dataset_of_files
from reid_jax.errors import ReidError, some_of

SPLIT_FOLDERS = {name: name for name in USER_SPLITS} | {
    "bounding_box_train": "train",
    "bounding_box_test": "gallery",
}
# 0002_c1s1_000451_03.jpg, 0005_c2_f0046985.jpg, car_0088_cam2.jpg
MARKET_STYLE = re.compile(r"(?P<identity>.+?)_c(?:am)?0*(?P<camera>\d+)(?:s\d+)?[_.]", re.IGNORECASE)
CAMERA_FOLDER = re.compile(r"cam(?:era)?[ _-]?\d+", re.IGNORECASE)
MARKET_DISTRACTOR = "0000"


def read_folder(folder: Path) -> Dataset:
    root, relative_paths = folder.resolve(), [name.split("/") for name in find_images(folder)]
    if not relative_paths:
        raise ReidError(f"{folder} holds no images.")
    # An unpacked archive often wraps everything in one more folder.
    while (top := relative_paths[0][0]).lower() not in SPLIT_FOLDERS and all(
        parts[0] == top and len(parts) > (1 if MARKET_STYLE.match(parts[-1]) else 2) for parts in relative_paths
    ):
        root, relative_paths = root / top, [parts[1:] for parts in relative_paths]

    tops = {parts[0] for parts in relative_paths}
    split_of = {top: SPLIT_FOLDERS[top.lower()] for top in tops if top.lower() in SPLIT_FOLDERS}
    if split_of:
        if others := sorted(tops - split_of.keys()):
            log.warning("ignoring %s in %s: not among the splits %s", some_of(others), folder, ", ".join(USER_SPLITS))
        relative_paths = [parts for parts in relative_paths if parts[0] in split_of]

    # Someone who points at a test split itself means all of it.
    unsplit = "test" if SPLIT_FOLDERS.get(root.name.lower(), "train") != "train" else ""
    matches = [MARKET_STYLE.match(parts[-1]) for parts in relative_paths]
    odd = ["/".join(parts) for parts, match in zip(relative_paths, matches, strict=True) if not match]
    if 0 < len(odd) < len(matches) / 2:
        raise ReidError(
            f"Most images in {folder} are named like 0002_c1_anything.jpg (identity 0002, camera 1), but not "
            f"{some_of(odd)}. Rename or remove those."
        )

    listed = []
    for parts, match in zip(relative_paths, matches, strict=True):
        path, below_split = "/".join([str(root), *parts]), parts[1:] if split_of else parts
        if len(below_split) > 2 or (len(below_split) == 1 and not match):
            raise ReidError(
                f"Cannot tell whose image {path} is. Put images directly in a folder for each identity, name them like "
                "0002_c1_anything.jpg (identity 0002, camera 1), or list them in a CSV manifest."
            )
        identity = match["identity"] if match and len(below_split) == 1 else below_split[0]
        if CAMERA_FOLDER.fullmatch(identity) and match:
            identity = match["identity"]
        camera = match["camera"] if match and not odd else ""
        listed.append(ImageFile(path, identity, camera, split=split_of.get(parts[0], unsplit)))
    return dataset_of_files(folder, listed if odd else _mark_distractors(listed))


def named_file(path: str, labelled: bool = True) -> ImageFile:
    """With the identity and camera of its name, if that is Market-style."""
    match = MARKET_STYLE.match(path.rpartition("/")[2]) if labelled else None
    return ImageFile(path, match["identity"], match["camera"]) if match else ImageFile(path, "")


def has_splits(folder: Path) -> bool:
    return any(part.lower() in SPLIT_FOLDERS for name in find_images(folder) for part in name.split("/")[:-1])


def _mark_distractors(listed: list[ImageFile]) -> list[ImageFile]:
    """Market's 0000 is nobody, unless the folder plainly numbers its people from zero."""
    if any(image.identity == MARKET_DISTRACTOR and image.split in ("train", "query") for image in listed):
        return listed
    return [
        dataclasses.replace(image, is_distractor=True) if image.identity == MARKET_DISTRACTOR else image
        for image in listed
    ]
