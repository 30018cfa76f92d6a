"""Market-1501."""

from pathlib import Path
from types import MappingProxyType

from tfds_builders.builder import Listing, ReidBuilder
from tfds_builders.parsing import named_images
from tfds_builders.schema import Example
from tfds_builders.sources import Release

FOLDERS = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
# 24 official names end in ".jpg.jpg".
NAME = r"(?P<identity>-1|\d+)_c(?P<camera>\d)s\d+_\d+_\d+(\.jpg)+"
ROLES = {"-1": "junk", "0000": "distractor"}


class Market1501(ReidBuilder):
    """1,501 pedestrians seen by six cameras at Tsinghua University."""

    HOMEPAGE = "https://zheng-lab-anu.github.io/Project/project_reid.html"
    CITATION = """@inproceedings{zheng2015scalable,
      title={Scalable Person Re-identification: A Benchmark},
      author={Zheng, Liang and Shen, Liyue and Tian, Lu and Wang, Shengjin and Wang, Jingdong and Tian, Qi},
      booktitle={IEEE International Conference on Computer Vision},
      year={2015}
    }"""
    TERMS = "Research only; no redistribution."
    RELEASE = Release(
        archive="Market-1501-v15.09.15.zip",
        folder="Market-1501-v15.09.15",
        contents=tuple(FOLDERS.values()),
        url="https://drive.google.com/uc?export=download&id=0B8-rUzbwVRk0c054eEozWG9COHM",
        md5="65005ab7d12ec1c44de4eeafe813e68a",
    )
    OFFICIAL_IMAGE_COUNTS = MappingProxyType({"train": 12_936, "query": 3_368, "gallery": 15_913})

    def list_examples(self, root: Path) -> Listing:
        return {
            split: [
                Example(
                    path.read_bytes,
                    name,
                    identity=match["identity"],
                    camera=int(match["camera"]),
                    role=ROLES.get(match["identity"], "identity"),
                )
                for path, name, match in named_images(root, folder, NAME)
            ]
            for split, folder in FOLDERS.items()
        }
