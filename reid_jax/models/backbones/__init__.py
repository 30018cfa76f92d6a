"""The backbones, by name. Listing one here makes it usable in configs, and gets it tested against timm."""

import dataclasses
from collections.abc import Callable
from functools import partial

import flax.linen as nn

from reid_jax.errors import unknown
from reid_jax.models.backbones.resnet import ResNet
from reid_jax.models.backbones.vit import VisionTransformer

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5, 0.5, 0.5)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """An architecture and its published weights.

    Attributes:
        build: Takes `compute` and the `options`, and returns a module from normalised images to `Features`.
        weights: A repository on the Hugging Face hub.
        options: The fields of `Architecture` that apply to it.
        classifier: Prefixes of the tensors in published files that are not part of the backbone.
        mean: With `std` and `interpolation`, the preprocessing of weights that do not state their own.
    """

    build: Callable[..., nn.Module]
    weights: str | None
    options: tuple[str, ...] = ()
    classifier: tuple[str, ...] = ()
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    interpolation: str = "bilinear"


def _resnet(weights: str | None, depths: tuple[int, ...], bottleneck: bool = False, width: int = 64) -> Backbone:
    return Backbone(partial(ResNet, depths, bottleneck, width), weights, ("last_stride", "ibn", "mixstyle"), ("fc.",))


def _deit(weights: str, width: int, distilled: bool = False) -> Backbone:
    build = partial(VisionTransformer, width, heads=width // 64, distilled=distilled)
    return Backbone(build, weights, classifier=("head.", "head_dist."), interpolation="bicubic")


def _vit(weights: str, width: int) -> Backbone:
    return dataclasses.replace(_deit(weights, width), mean=HALVES, std=HALVES)


BACKBONES = {
    "resnet10_narrow": _resnet(None, (1, 1, 1, 1), width=16),
    "resnet18": _resnet("timm/resnet18.tv_in1k", (2, 2, 2, 2)),
    "resnet34": _resnet("timm/resnet34.tv_in1k", (3, 4, 6, 3)),
    "resnet50": _resnet("timm/resnet50.tv_in1k", (3, 4, 6, 3), bottleneck=True),
    "resnet101": _resnet("timm/resnet101.tv_in1k", (3, 4, 23, 3), bottleneck=True),
    "resnet152": _resnet("timm/resnet152.tv_in1k", (3, 8, 36, 3), bottleneck=True),
    "vit_tiny_patch16": _vit("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 192),
    "vit_small_patch16": _vit("timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 384),
    "vit_base_patch16": _vit("timm/vit_base_patch16_224.augreg2_in21k_ft_in1k", 768),
    "deit_tiny_patch16": _deit("timm/deit_tiny_patch16_224.fb_in1k", 192),
    "deit_small_patch16": _deit("timm/deit_small_patch16_224.fb_in1k", 384),
    "deit_base_patch16": _deit("timm/deit_base_patch16_224.fb_in1k", 768),
    "deit_base_distilled_patch16": _deit("timm/deit_base_distilled_patch16_224.fb_in1k", 768, distilled=True),
}


def find_backbone(name: str) -> Backbone:
    if name not in BACKBONES:
        raise unknown("backbone", name, BACKBONES)
    return BACKBONES[name]
