"""reid-strong-baseline's checkpoints, and those of the ResNet in TransReID's code, which has the same tensors."""

import re

from reid_jax.errors import ReidError
from reid_jax.storage.layouts.reading import Reading, Source, refuse_others, under, without


def recognises(source: Source) -> bool:
    return "base.layer1.0.conv1.weight" in source.tensors and "base.conv1.weight" in source.tensors


def read(source: Source) -> Reading:
    refuse_others(source, "base.", "bottleneck.", "classifier.")
    codebase = source.given.codebase
    if not codebase and re.fullmatch(r"resnet50_\d+\.pth", source.path.name):
        raise ReidError(
            f"{source.path} is named as TransReID's code names a ResNet. That pools differently from "
            "reid-strong-baseline, with the same tensors. Give --codebase transreid or --codebase strong-baseline."
        )
    backbone = without(under(source.tensors, "base."), "fc.")
    is_transreids = codebase == "transreid"
    description = "TransReID's ResNet" if is_transreids else "reid-strong-baseline's model"
    reading = Reading(description, backbone, architecture={"last_stride": 1}, understood=["codebase"])
    if is_transreids:
        reading.options["stem_pool"] = 2
    elif not codebase:
        reading.assumptions.append("that it is not TransReID's ResNet, which has the same tensors (--codebase)")
    if not any(".IN." in name for name in backbone):  # Only its IBN network has the ReLU.
        reading.options["stem_relu"] = False
    reading.take_bnneck(under(source.tensors, "bottleneck."), source.given, usual_feature="after")
    return reading
