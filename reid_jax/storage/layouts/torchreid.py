"""torchreid's checkpoints: a backbone's own tensors, beside a classifier."""

import re

from reid_jax.errors import ReidError
from reid_jax.storage.layouts.reading import Reading, Source, prefixed, under, without

DISTANCE = "torchreid scores with --distance euclidean unless its config says cosine"


def recognises(source: Source) -> bool:
    tensors = source.tensors
    is_resnet_with_classifier = "layer1.0.conv1.weight" in tensors and "classifier.weight" in tensors
    return is_resnet_with_classifier or "conv5.layers.0.weight" in tensors or "fc.1.running_mean" in tensors


def read(source: Source) -> Reading:
    tensors = without(source.tensors, "classifier.")
    if "conv5.layers.0.weight" in tensors:
        parts = sum(bool(re.fullmatch(r"classifier\.\d+\.weight", name)) for name in source.tensors)
        if not parts:
            raise ReidError("This PCB has lost its classifiers, which tell the number of stripes. Give the whole file.")
        architecture = {"last_stride": 1, "pooling": "stripes", "parts": parts}
        return Reading(f"torchreid's PCB_P{parts} ({DISTANCE})", without(tensors, "conv5."), {}, architecture)
    if "fc.1.running_mean" in tensors and "layer1.0.conv1.weight" in tensors:
        neck, architecture = prefixed(under(tensors, "fc."), "neck."), {"last_stride": 1, "neck": "dense"}
        return Reading(f"torchreid's ResNet with fc512 ({DISTANCE})", without(tensors, "fc."), neck, architecture)
    return Reading(f"torchreid's model ({DISTANCE})", tensors)
