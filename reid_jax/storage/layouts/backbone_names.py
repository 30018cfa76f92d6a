"""Telling a backbone from its tensors' shapes."""

import re

from reid_jax.errors import ReidError
from reid_jax.models.backbones import BACKBONES
from reid_jax.storage.layouts.reading import Tensors

# By the blocks of stage 3, whether they are bottlenecks, and the shape of the first 3×3 kernel.
RESNETS = {
    (2, False, 64, 64): "resnet18",
    (6, False, 64, 64): "resnet34",
    (6, True, 64, 64): "resnet50",
    (23, True, 64, 64): "resnet101",
    (36, True, 64, 64): "resnet152",
    (6, True, 128, 4): "resnext50_32x4d",
    (23, True, 256, 8): "resnext101_32x8d",
    (6, True, 128, 128): "wide_resnet50_2",
    (23, True, 128, 128): "wide_resnet101_2",
}
# By a tensor that only the family has, and its length.
OTHERS = {
    "norm_pre.weight": {768: "clip_base_patch16"},
    "blocks.0.norm1.weight": {192: "vit_tiny_patch16", 384: "vit_small_patch16", 768: "vit_base_patch16"},
    "stages.0.blocks.0.gamma": {96: "convnext_tiny", 128: "convnext_base"},
    "patch_embed.norm.weight": {96: "swin_tiny", 128: "swin_base"},
    "features.norm5.weight": {1024: "densenet121", 2208: "densenet161", 1664: "densenet169", 1920: "densenet201"},
}


def backbone_of(tensors: Tensors) -> str:
    """For a ReID codebase's file, whose reader knows the preprocessing. A ViT and a DeiT are then the same."""
    name = None
    if "layer1.0.conv2.weight" in tensors:
        blocks = {match[1] for key in tensors if (match := re.search(r"\blayer3\.(\d+)\.", key))}
        outputs, inputs = tensors["layer1.0.conv2.weight"].shape[:2]
        name = RESNETS.get((len(blocks), "layer1.0.conv3.weight" in tensors, outputs, inputs))
    elif key := next((key for key in OTHERS if key in tensors), None):
        name = OTHERS[key].get(len(tensors[key]))
    if name not in BACKBONES:
        raise ReidError("The file does not show which backbone it has. Give --backbone.")
    return name
