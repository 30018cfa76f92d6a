"""fast-reid's checkpoints: its baselines (bag of tricks, AGW and SBS), and MGN."""

from typing import Any

import numpy as np

from reid_jax.errors import ReidError
from reid_jax.models.variants.mgn import PART_NAMES
from reid_jax.storage.layouts.reading import (
    Reading,
    Source,
    Tensors,
    joined_norms,
    prefixed,
    renamed,
    under,
    without,
    without_zero_bias,
)

POOLINGS = {
    **dict.fromkeys(("GlobalAvgPool", "FastGlobalAvgPool", "avgpool", "fastavgpool"), "average"),
    **dict.fromkeys(("GeneralizedMeanPooling", "gempool"), "gem"),
}
# The training identities of the sets that fast-reid publishes models for, which tell its configs apart.
PERSON_CLASS_COUNTS, VEHICLE_CLASS_COUNTS, VERI_CLASS_COUNTS = (702, 751, 1_041), (13_164, 30_671), (575, 576)
# MGN keeps a ResNet's layers in numbered sequences.
MGN_TRUNK = {r"0\.": "conv1.", r"1\.": "bn1.", r"4\.": "layer1.", r"5\.": "layer2.", r"6\.": "layer3.0."}


def recognises(source: Source) -> bool:
    return any(name.startswith(("heads.", "b1_head.")) for name in source.tensors)


def read(source: Source) -> Reading:
    is_mgn = any(name.startswith("b1_head.") for name in source.tensors)
    reading = _mgn(source) if is_mgn else _baseline(source)
    reading.architecture |= {"last_stride": int(_stated(source, "MODEL", "BACKBONE", "LAST_STRIDE") or 1)}
    outputs, inputs = reading.backbone["layer1.0.conv2.weight"].shape[:2]
    reading.architecture |= {"unpadded_stem_pool": inputs == outputs}  # Its ResNeXt, which has groups, does pad.
    statistics = {name: (tensor.ravel() / 255).tolist() for name, tensor in under(source.tensors, "pixel_").items()}
    for name in ("mean", "std"):
        if stated := _stated(source, "MODEL", f"PIXEL_{name.upper()}"):
            statistics.setdefault(name, [float(value) / 255 for value in stated])
    reading.preprocessing = statistics | {"interpolation": "bicubic"}

    if size := _stated(source, "INPUT", "SIZE_TEST"):
        reading.size = int(size[0]), int(size[-1])
    elif _class_count(source.tensors) in VEHICLE_CLASS_COUNTS + VERI_CLASS_COUNTS:
        reading.size = 256, 256
    elif is_mgn or "heads.pool_layer.p" in source.tensors:  # Of the baselines, only SBS learns GeM's power.
        reading.size = 384, 128
    return reading


def _baseline(source: Source) -> Reading:
    pooling = _pooling(source)
    others = without(source.tensors, "backbone.", "pixel_", "heads.weight", "heads.classifier.")
    head = renamed(others, {r"heads\.(bottleneck\.0|bnneck)\.": "neck."})
    head = without(head, "neck.") | prefixed(without_zero_bias(under(head, "neck.")), "neck.")
    if pooling == "gem":
        head["pooling.power"] = head.pop("heads.pool_layer.p", np.full(1, 3, np.float32))
    architecture = {"pooling": pooling, "neck": "bnneck" if "neck.weight" in head else "none"}
    description = f"fast-reid's baseline with {pooling} pooling"
    return Reading(description, under(source.tensors, "backbone."), head, architecture, understood=["pooling"])


def _mgn(source: Source) -> Reading:
    tensors = source.tensors
    backbone = renamed(under(tensors, "backbone."), MGN_TRUNK)
    for name, tensor in without(tensors, "backbone.", "pixel_", *(f"{part}_head." for part in PART_NAMES)).items():
        branch, sequence, index, rest = name.split(".", 3)
        block = f"layer3.{int(index) + 1}" if sequence == "0" else f"layer4.{index}"
        backbone[f"{branch}.{block}.{rest}"] = tensor

    head, norms = {}, []
    for part in PART_NAMES:
        own = renamed(under(tensors, f"{part}_head."), {r"bnneck\.": "bottleneck."})
        head[f"pooling.{part}.power"] = own["pool_layer.p"]
        head[f"pooling.{part}.reduction.weight"] = own["bottleneck.0.weight"][:, :, 0, 0]
        norms.append(under(own, "bottleneck.1."))
    head |= prefixed(without_zero_bias(joined_norms(norms)), "neck.")
    return Reading("fast-reid's MGN", backbone, head, {"variant": "mgn", "neck": "bnneck"})


def _pooling(source: Source) -> str:
    """Infers "average" or "gem". The tensors tell them apart only if GeM's power was learnt."""
    tensors, given = source.tensors, source.given.pooling
    if "heads.pool_layer.p" in tensors:
        if given == "average":
            raise ReidError(f"{source.path} has learnt the power of GeM pooling. Leave out --pooling.")
        return "gem"
    if given:
        return given
    if stated := _stated(source, "MODEL", "HEADS", "POOL_LAYER"):
        if stated not in POOLINGS:
            raise ReidError(f"Its config.yaml names the pooling {stated}. Only the average and GeM can be imported.")
        return POOLINGS[stated]
    if "backbone.NL_2.0.g.weight" in tensors or _class_count(tensors) in VEHICLE_CLASS_COUNTS:  # AGW, or vehicles.
        return "gem"
    if _class_count(tensors) in PERSON_CLASS_COUNTS:
        return "average"
    raise ReidError(
        f"{source.path} does not say whether it pools by the average or by GeM with a fixed power. Put its config.yaml "
        "beside it, or give --pooling average (bag of tricks) or --pooling gem (AGW)."
    )


def _class_count(tensors: Tensors) -> int:
    names = ("heads.weight", "heads.classifier.weight", "b1_head.weight", "b1_head.classifier.weight")
    return next((len(tensors[name]) for name in names if name in tensors), 0)


def _stated(source: Source, *keys: str) -> Any:
    """A setting of the config.yaml that fast-reid writes beside its checkpoints, or None."""
    value: Any = source.settings("config.yaml")
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
