"""Where a model's edges and keypoints come from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from reid_jax.data.edges import EdgeFiles, StructuredForest
from reid_jax.data.images import Decoder, Resize
from reid_jax.data.keypoints import CocoFile, OpenPoseFiles, PoseModel
from reid_jax.errors import ReidError

SOBEL, PRECOMPUTED = "sobel", "precomputed"
KEYPOINTS_CURE = "a folder of OpenPose's JSON files, a COCO .json file or an RTMPose .onnx model"


class ModalitySource(Decoder, Protocol):
    kind: str
    path: Path


def open_sources(
    modalities: Sequence[str], height: int, width: int, edges: str, keypoints: str
) -> dict[str, ModalitySource]:
    """Those that `modalities` need, by modality. Sobel's edges need none."""
    sources: dict[str, ModalitySource] = {}
    if "edges" in modalities and edges != SOBEL:
        path = _existing(edges, f"Edges come from '{SOBEL}', a folder of maps or OpenCV's model.yml.gz")
        sources["edges"] = (EdgeFiles if path.is_dir() else StructuredForest)(path, Resize(height, width))
    if "keypoints" in modalities:
        path = _existing(keypoints, f"Keypoints come from {KEYPOINTS_CURE}")
        sources["keypoints"] = (OpenPoseFiles if path.is_dir() else PoseModel if path.suffix == ".onnx" else CocoFile)(
            path
        )
    return sources


def _existing(name: str, choices: str) -> Path:
    if not name or not Path(name).expanduser().exists():
        raise ReidError(f"There is no file or folder '{name}'. {choices}.")
    return Path(name).expanduser().resolve()
