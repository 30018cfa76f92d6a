"""The checkpoints of layumi's Person_reID_baseline_pytorch."""

import numpy as np

from reid_jax.errors import ReidError
from reid_jax.storage.layouts.reading import Reading, Source, prefixed, refuse_others, under, without


def recognises(source: Source) -> bool:
    return any(name.startswith(("classifier.add_block.", "classifier0.add_block.")) for name in source.tensors)


def read(source: Source) -> Reading:
    refuse_others(source, "model.", "classifier.", "n_averaged")
    backbone = without(under(source.tensors, "model."), "fc.", "classifier.")
    neck = under(source.tensors, "classifier.add_block.")
    if "0.running_mean" in neck:  # With linear_num 0, the batch norm is alone.
        width = len(neck["0.weight"])
        neck = prefixed(under(neck, "0."), "1.") | {"0.weight": np.eye(width), "0.bias": np.zeros(width)}

    stride = source.settings("opts.yaml").get("stride", "2")
    architecture = {"neck": "linear", "neck_width": len(neck["0.weight"]), "flip": True}
    reading = Reading("layumi's baseline", backbone, prefixed(neck, "neck."), architecture)
    reading.preprocessing["interpolation"] = "bicubic"
    reading.assumptions.append("the sum with the mirror image's feature, as in its test.py")
    if "layer1.0.conv1.weight" in backbone:
        architecture["last_stride"] = int(stride)
    elif "features.conv0.weight" in backbone:
        if stride != "2" or source.given.last_stride == 1:
            raise ReidError("A DenseNet of layumi's with a stride of 1 pools in a way that cannot be imported.")
        architecture["last_relu"] = False
    elif "stem.0.weight" in backbone:  # A ConvNeXt without its head, whose norm is then never reached.
        width = len(backbone["stages.3.blocks.0.gamma"])
        backbone |= {"head.norm.weight": np.ones(width), "head.norm.bias": np.zeros(width)}
        architecture["pooling"] = "average"
    elif "layers.0.blocks.0.attn.relative_position_bias_table" in backbone:
        reading.size = 224, 224
    return reading
