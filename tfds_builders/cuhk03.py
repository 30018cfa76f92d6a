"""CUHK03, under the 767/700 protocol."""

import functools
from pathlib import Path
from typing import Any

import h5py
import scipy.io
from PIL import Image

from tfds_builders import parsing
from tfds_builders.builder import ReidBuilder, configs
from tfds_builders.counts import Count
from tfds_builders.cuhk01 import Cuhk01
from tfds_builders.schema import Example, Listing
from tfds_builders.sources import Release

IMAGES_FILE = "cuhk-03.mat"
COUNTS = {
    "detected": {"train": Count(767, 7_365), "query": Count(700, 1_400), "gallery": Count(700, 5_332)},
    "labeled": {"train": Count(767, 7_368), "query": Count(700, 1_400), "gallery": Count(700, 5_328)},
}


class Cuhk03(ReidBuilder):
    """1,467 pedestrians, in detected or hand-drawn boxes. The camera is the view within a pair of cameras."""

    HOMEPAGE, TERMS = Cuhk01.HOMEPAGE, Cuhk01.TERMS
    CITATION = "Li et al., DeepReID: Deep Filter Pairing Neural Network for Person Re-identification, CVPR 2014"
    SHARES_SCENE_WITH = ("cuhk01", "cuhk02")
    BUILDER_CONFIGS = configs(*COUNTS)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._boxes = self.builder_config.name
        self._splits_file = f"cuhk03_new_protocol_config_{self._boxes}.mat"
        self._folders = {split: f"{self._boxes}/{folder}" for split, folder in parsing.MARKET_FOLDERS.items()}
        self.official_counts = COUNTS[self._boxes]
        self.release = Release(
            ("cuhk03-np.zip", "cuhk03-np", "cuhk03_release.zip", "cuhk03_release", self._splits_file),
            (tuple(self._folders.values()), (IMAGES_FILE, self._splits_file)),
            access=f"Ask for cuhk03_release with the form at {self.HOMEPAGE}. It also needs {self._splits_file} from "
            "https://github.com/zhunzhong07/person-re-ranking, which links to the folder release, cuhk03-np, too.",
        )

    def list_examples(self, root: Path) -> Listing:
        if not (root / IMAGES_FILE).exists():
            return parsing.split_folders(root, self._folders, r"(?P<identity>\d+)_c(?P<camera>\d)_\d+")
        with parsing.reading(IMAGES_FILE):
            images = h5py.File(root / IMAGES_FILE)
            pairs = [images[reference][()] for reference in images[self._boxes][0]]

        def read(name: str) -> bytes:
            pair, row, slot = (int(n) - 1 for n in parsing.parse_name(name, r"(\d)_(\d+)_\d_(\d+)").groups())
            with parsing.reading(f"{IMAGES_FILE}, at {name},"):
                pixels = images[pairs[pair][slot, row]][()]
                if pixels.ndim != 3:
                    raise ValueError("the image is missing")
                return parsing.png(Image.fromarray(pixels.T))  # HDF5 holds MATLAB's arrays transposed.

        with parsing.reading(self._splits_file):
            table = scipy.io.loadmat(root / self._splits_file)
            names = [cell.item() for cell in table["filelist"].ravel()]
            labels = zip(names, table["labels"].ravel().tolist(), table["camId"].ravel().tolist(), strict=True)
            examples = [Example(functools.partial(read, name), name, f"{int(i):04d}", int(c)) for name, i, c in labels]
            return {split: [examples[int(row) - 1] for row in table[f"{split}_idx"].ravel()] for split in self._folders}
