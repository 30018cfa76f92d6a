"""The ViTs of TransReID, CLIP-ReID and PCL-CLIP, whose code descends from TransReID's."""

import math

import numpy as np

from reid_jax.errors import ReidError
from reid_jax.evaluation.breakdowns import in_number_order
from reid_jax.models.backbones import HALVES, IMAGENET_MEAN, IMAGENET_STD
from reid_jax.models.backbones.transformer import patch_grid
from reid_jax.models.backbones.vit_names import with_timm_names
from reid_jax.models.variants.transreid import JIGSAW
from reid_jax.storage.layouts.reading import (
    Reading,
    Source,
    joined_norms,
    prefixed,
    refuse_others,
    renamed,
    under,
    without,
)

PATCH = 16
# Those of the three codebases' configs. No two pairs of them make the same number of patches.
SIZES, STRIDES = ((256, 128), (384, 128), (256, 256)), (16, 12, 11)
# By the number of training identities and of cameras.
CAMERAS = {(751, 6): "market1501", (1_041, 15): "msmt17"}


def recognises(source: Source) -> bool:
    return "base.cls_token" in source.tensors or "image_encoder.conv1.weight" in source.tensors


def read(source: Source) -> Reading:
    reading = _transreid(source) if "base.cls_token" in source.tensors else _clip(source)
    reading.preprocessing.setdefault("interpolation", "bilinear")
    reading.size, stride = _size_and_stride(source, patch_count=reading.backbone["pos_embed"].shape[1] - 1)
    if stride != PATCH:
        reading.options["patch_stride"] = stride
    if reading.options.get("jigsaw"):
        is_vehicles = reading.size[0] == reading.size[1]
        reading.options["shift"] = 7 if is_vehicles else 4
    if "sie_embed" in reading.backbone:
        reading.architecture["cameras"] = _cameras(source, reading)
    reading.preprocessing |= _normalisation(source, reading)
    return reading


def _normalisation(source: Source, reading: Reading) -> dict[str, tuple[float, ...]]:
    reading.understood.append("normalisation")
    if not source.given.normalisation:
        if "base.cls_token" in source.tensors and reading.size[0] == reading.size[1]:
            raise ReidError(
                f"{source.path} is for square images, and TransReID's vehicle configs differ in their PIXEL_MEAN. Give "
                "--normalisation half if yours has 0.5, or --normalisation imagenet if it has none, as some DeiTs' do."
            )
        reading.assumptions.append("a pixel mean and deviation of 0.5 (--normalisation)")
    if source.given.normalisation == "imagenet":
        return {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}
    return {"mean": HALVES, "std": HALVES}


def _transreid(source: Source) -> Reading:
    tensors = source.tensors
    refuse_others(source, "base.", "b1.", "b2.", "bottleneck", "classifier")
    backbone = without(under(tensors, "base."), "fc.")
    if "blocks.11.norm1.weight" not in backbone:
        raise ReidError("TransReID's vit_small, of 8 blocks, cannot be imported. Its ViT-B and DeiTs can.")
    reading = Reading("TransReID's ViT", backbone)
    has_jigsaw, has_cameras = "b1.1.weight" in tensors, "sie_embed" in backbone
    if has_jigsaw or has_cameras:
        reading.architecture["variant"] = "transreid"
        reading.options = {"jigsaw": has_jigsaw, "camera_weight": 3.0 if has_cameras else 0.0}
    if not has_jigsaw:
        reading.take_bnneck(under(tensors, "bottleneck."), source.given, usual_feature="before")
        return reading
    # The last block and norm under `base` were never trained. Their two copies were.
    for copy, prefix in (("b1.", ""), ("b2.", JIGSAW)):
        backbone |= renamed(under(tensors, copy), {r"0\.": f"{prefix}blocks.11.", r"1\.": f"{prefix}norm."})
    reading.assumptions.append("the features before the BNNecks, and shuffled parts, as in all its configs")
    return reading


def _clip(source: Source) -> Reading:
    tensors = source.tensors
    if "image_encoder.class_embedding" not in tensors:
        raise ReidError("CLIP's ResNet cannot be imported. Its ViT-B/16 can.")
    refuse_others(source, "image_encoder.", "cv_embed", "bottleneck", "classifier", "prompt_learner.", "text_encoder.")
    backbone = with_timm_names(prefixed(under(tensors, "image_encoder."), "visual."))
    codebase = source.given.codebase or _clip_codebase(source)
    is_pcl = codebase == "pcl-clip"
    description = "PCL-CLIP's ViT" if is_pcl else "CLIP-ReID's ViT"
    reading = Reading(description, backbone, options={"projection": True}, understood=["codebase"])
    reading.preprocessing["interpolation"] = "bicubic" if is_pcl else "bilinear"
    neck = joined_norms([under(tensors, "bottleneck."), under(tensors, "bottleneck_proj.")])
    reading.take_bnneck(neck, source.given, usual_feature="after" if is_pcl else "before")
    if "cv_embed" in tensors:
        if "camera_weight" not in source.given.options:
            raise ReidError(
                f"{source.path} does not say how much its camera embedding counts (MODEL.SIE_COE). Give --option "
                "camera_weight=1, as in its README's command, or camera_weight=3, which is its config's default."
            )
        backbone["sie_embed"] = tensors["cv_embed"][:, None]
        reading.architecture["variant"] = "transreid"
        reading.options |= {"jigsaw": False, "camera_on_patches": False}
    return reading


def _clip_codebase(source: Source) -> str:
    """CLIP-ReID has a classifier for the class token and another for its projection. PCL-CLIP has one for both."""
    if any(name.startswith(("classifier_proj.", "prompt_learner.")) for name in source.tensors):
        return "clip-reid"
    if "classifier.weight" in source.tensors:
        return "pcl-clip"
    raise ReidError(
        f"{source.path} has lost its classifiers, which tell CLIP-ReID from PCL-CLIP. The two test differently: give "
        "--codebase clip-reid or --codebase pcl-clip."
    )


def _size_and_stride(source: Source, patch_count: int) -> tuple[tuple[int, int], int]:
    """Those that make as many patches as the file has positions for."""
    given = source.given
    sizes, strides = list(SIZES), list(STRIDES)
    if given.height or given.width:
        sizes, strides = [(given.height or 256, given.width or 128)], list(range(1, PATCH + 1))
    if stride := given.options.get("patch_stride"):
        if not isinstance(stride, int):
            raise ReidError(f"--option patch_stride must be one whole number, not {stride!r}.")
        strides = [stride]
    fitting = [
        (size, step) for size in sizes for step in strides if math.prod(patch_grid(size, PATCH, step)) == patch_count
    ]
    if len(fitting) != 1:
        raise ReidError(
            f"{source.path} has positions for {patch_count} patches. Give the --height, --width and --option "
            "patch_stride=N of its training, which make that many."
        )
    return fitting[0]


def _cameras(source: Source, reading: Reading) -> tuple[str, ...]:
    """The names of the cameras that the rows of the side information embedding stand for."""
    from reid_jax.data.datasets import open_dataset

    count = len(reading.backbone["sie_embed"])
    reading.understood.append("cameras")
    if not source.given.cameras:
        dataset = CAMERAS.get((len(source.tensors.get("classifier.weight", ())), count))
        if not dataset:
            raise ReidError(
                f"{source.path} has an embedding for each of {count} cameras, and does not say whose they are. Give "
                "the dataset that it was trained on with --cameras. Embeddings of viewpoints cannot be imported."
            )
        reading.assumptions.append(f"the cameras of {dataset}, from its numbers of identities and cameras (--cameras)")
        return tuple(f"{dataset}/{number}" for number in range(1, count + 1))

    splits = open_dataset(source.given.cameras).splits
    keys = {key for records in splits.values() for key in np.unique(records.camera_keys()).tolist() if key}
    if len(keys) != count:
        raise ReidError(
            f"{source.path} has {count} rows of side information, and {source.given.cameras} has {len(keys)} cameras. "
            "Check the dataset. Embeddings of viewpoints cannot be imported."
        )
    cameras = tuple(in_number_order(list(keys)))
    reading.assumptions.append(f"its cameras in the order {', '.join(key.rpartition('/')[2] for key in cameras)}")
    return cameras
