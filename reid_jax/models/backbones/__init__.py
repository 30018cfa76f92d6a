"""The backbones, by name. Listing one here makes it usable in configs, and gets it tested against another library."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float

from reid_jax.errors import unknown
from reid_jax.models.backbones import mobilenet
from reid_jax.models.backbones.convnext import ConvNeXt
from reid_jax.models.backbones.densenet import DenseNet
from reid_jax.models.backbones.googlenet import GoogLeNet
from reid_jax.models.backbones.inception import InceptionV3
from reid_jax.models.backbones.osnet import OSNet
from reid_jax.models.backbones.resnet import NON_LOCAL_COUNTS, ResNet
from reid_jax.models.backbones.scnet import SCNet
from reid_jax.models.backbones.shufflenet import ShuffleNetV2
from reid_jax.models.backbones.squeezenet import SqueezeNet
from reid_jax.models.backbones.swin import Swin
from reid_jax.models.backbones.vit import VisionTransformer
from reid_jax.utils import user_code

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_MEAN, CLIP_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
SIDE_INPUTS = ("camera", "keypoints")
HALVES = (0.5, 0.5, 0.5)
TORCHVISION = "https://download.pytorch.org/models/{}.pth".format
SCNET = "https://backseason.oss-cn-beijing.aliyuncs.com/scnet/{}.pth".format
OSNET_WIDTHS = {
    "x1_0": (64, 256, 384, 512),
    "x0_75": (48, 192, 288, 384),
    "x0_5": (32, 128, 192, 256),
    "x0_25": (16, 64, 96, 128),
}


type WeightedParts = list[tuple[float, Float[Array, "B d"]]]


class Parts(NamedTuple):
    """How an embedding of several parts is trained. Each function cuts a batch of embeddings into weighted parts.

    Attributes:
        identity: Each of these gets a classifier of its own, behind a BNNeck of its own if the network has no neck.
        triplet: Each of these gets a triplet loss of its own.
    """

    identity: Callable[[Float[Array, "B D"]], WeightedParts]
    triplet: Callable[[Float[Array, "B D"]], WeightedParts]


@dataclasses.dataclass(frozen=True)
class Backbone:
    """An architecture and its published weights.

    Attributes:
        build: Takes `compute` and the `options`, and returns a module from normalised images to `Features`.
        weights: A repository on the Hugging Face hub, hf:REPOSITORY/FILE, or an address.
        options: The fields of `Architecture` that apply to it.
        classifier: Prefixes of the tensors in published files that are not part of the backbone.
        mean: With `std` and `interpolation`, the preprocessing of weights that do not state their own.
        embeds_in_float32: Under `precision=auto`. Depthwise convolutions magnify the rounding of bfloat16.
        side_inputs: What its module is called with besides the images and `train`, by name: "camera" or "keypoints".
            With "camera", `build` also takes `camera_count`.
        convolves: False for a transformer, which a CPU runs faster without oneDNN.
        own_options: The keys that `model.options` may have, which `build` takes too. With None, any that it takes.
        has_layer_decay: Whether `optimizer.layer_decay` and `optimizer.frozen_layers` apply to it.
        pooling: Its own way from `Features` to a vector: a module with new weights, which takes a `name`.
        camera_tensor: The name of the tensor that has a row for each camera.
    """

    build: Callable[..., nn.Module]
    weights: str | None = None
    options: tuple[str, ...] = ()
    classifier: tuple[str, ...] = ("fc.",)
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    interpolation: str = "bilinear"
    embeds_in_float32: bool = False
    convolves: bool = True
    side_inputs: tuple[str, ...] = ()
    own_options: tuple[str, ...] | None = None
    has_layer_decay: bool = True
    pooling: Callable[..., nn.Module] | None = None
    parts: Parts | None = None
    camera_tensor: str | None = None


_cnn = partial(Backbone, own_options=(), has_layer_decay=False)


def _resnet(name: str | None, depths: tuple[int, ...], bottleneck: bool = True, **shape: Any) -> Backbone:
    options = ["last_stride", "ibn", "mixstyle", "unpadded_stem_pool"]
    if bottleneck and depths in NON_LOCAL_COUNTS:
        options.append("non_local")
    weights = f"timm/{name}.tv_in1k" if name else None
    build = partial(ResNet, depths, bottleneck, **shape)
    return _cnn(build, weights, tuple(options), own_options=("stem_relu", "stem_pool"))


def _densenet(name: str, depths: tuple[int, ...], growth: int = 32) -> Backbone:
    build = partial(DenseNet, depths, growth)
    return _cnn(build, f"timm/{name}.tv_in1k", ("last_stride", "last_relu"), ("classifier.",), interpolation="bicubic")


def _mobilenet(weights: str, *shape: Any) -> Backbone:
    # In torchvision's MobileNetV3, classifier.0 is the layer that makes the token.
    classifier = ("classifier.weight", "classifier.bias", "classifier.1.", "classifier.3.")
    interpolation = "bicubic" if weights.startswith("timm/") else "bilinear"
    build = partial(mobilenet.MobileNet, *shape)
    return _cnn(build, weights, (), classifier, interpolation=interpolation, embeds_in_float32=True)


def _shufflenet(file: str, width: int) -> Backbone:
    return _cnn(partial(ShuffleNetV2, width), TORCHVISION(file), embeds_in_float32=True)


def _squeezenet(file: str, *shape: Any) -> Backbone:
    return _cnn(partial(SqueezeNet, *shape), TORCHVISION(file), classifier=("classifier.",))


def _osnet(variant: str, size: str) -> tuple[str, Backbone]:
    name = f"osnet_{size}" if variant == "plain" else f"osnet_{variant}_{size}"
    build = partial(OSNet, OSNET_WIDTHS[size], variant)
    suffix = "pyth" if variant == "ain" and size != "x1_0" else "pth"
    weights = f"hf:kaiyangzhou/osnet/{name}_imagenet.{suffix}"
    return name, _cnn(build, weights, classifier=("classifier.",), embeds_in_float32=True)


def _vit(
    weights: str | None,
    width: int,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
    **shape: Any,
) -> Backbone:
    build = partial(VisionTransformer, width, heads=width // 64, **shape)
    own_options = ("patch_stride", "drop_path", *["projection"] * (shape.get("variant") == "clip"))
    settings: Any = {"convolves": False, "own_options": own_options}
    # `adapt_weights` drops `head.`, which may be CLIP's projection.
    return Backbone(build, weights, ("modality_weights",), ("head_dist.",), mean, std, "bicubic", **settings)


def _staged(kind: type[nn.Module], weights: str, depths: tuple[int, ...], width: int) -> Backbone:
    return Backbone(
        partial(kind, depths, width),
        f"timm/{weights}_in22k_ft_in1k",
        classifier=("head.fc.",),
        interpolation="bicubic",
        convolves=kind is ConvNeXt,
        own_options=("drop_path",),
    )


_dinov2 = partial(_vit, patch_size=14, variant="dinov2")
BACKBONES = {
    "resnet10_narrow": _resnet(None, (1, 1, 1, 1), bottleneck=False, width=16),
    "resnet18": _resnet("resnet18", (2, 2, 2, 2), bottleneck=False),
    "resnet34": _resnet("resnet34", (3, 4, 6, 3), bottleneck=False),
    "resnet50": _resnet("resnet50", (3, 4, 6, 3)),
    "resnet101": _resnet("resnet101", (3, 4, 23, 3)),
    "resnet152": _resnet("resnet152", (3, 8, 36, 3)),
    "resnext50_32x4d": _resnet("resnext50_32x4d", (3, 4, 6, 3), groups=32, widening=2),
    "resnext101_32x8d": _resnet("resnext101_32x8d", (3, 4, 23, 3), groups=32, widening=4),
    "wide_resnet50_2": _resnet("wide_resnet50_2", (3, 4, 6, 3), widening=2),
    "wide_resnet101_2": _resnet("wide_resnet101_2", (3, 4, 23, 3), widening=2),
    "densenet121": _densenet("densenet121", (6, 12, 24, 16)),
    "densenet161": _densenet("densenet161", (6, 12, 36, 24), growth=48),
    "densenet169": _densenet("densenet169", (6, 12, 32, 32)),
    "densenet201": _densenet("densenet201", (6, 12, 48, 32)),
    "mobilenet_v2": _mobilenet("timm/mobilenetv2_100.ra_in1k", 32, mobilenet.V2, 1280, "relu6"),
    "mobilenet_v3_small": _mobilenet(
        "timm/mobilenetv3_small_100.lamb_in1k", 16, mobilenet.V3_SMALL, 576, "hard_swish", 1024
    ),
    "mobilenet_v3_large": _mobilenet(
        "timm/mobilenetv3_large_100.ra_in1k", 16, mobilenet.V3_LARGE, 960, "hard_swish", 1280
    ),
    "mnasnet0_5": _mobilenet(
        TORCHVISION("mnasnet0.5_top1_67.823-3ffadce67e"), 16, mobilenet.MNASNET_HALF, 1280, "relu"
    ),
    "mnasnet1_0": _mobilenet("timm/mnasnet_100.rmsp_in1k", 32, mobilenet.MNASNET, 1280, "relu"),
    "googlenet": _cnn(GoogLeNet, TORCHVISION("googlenet-1378be20"), (), ("fc.", "aux1.", "aux2."), HALVES, HALVES),
    "inception_v3": _cnn(
        InceptionV3, "timm/inception_v3.tv_in1k", (), ("fc.", "AuxLogits."), HALVES, HALVES, "bicubic"
    ),
    "shufflenet_v2_x0_5": _shufflenet("shufflenetv2_x0.5-f707e7126e", 48),
    "shufflenet_v2_x1_0": _shufflenet("shufflenetv2_x1-5666bf0f80", 116),
    "squeezenet1_0": _squeezenet("squeezenet1_0-b66bff10", 96, 7, ((16, 16, 32), (32, 48, 48, 64), (64,))),
    "squeezenet1_1": _squeezenet("squeezenet1_1-b8a52dc0", 64, 3, ((16, 16), (32, 32), (48, 48, 64, 64))),
    "scnet50": _cnn(partial(SCNet, (3, 4, 6, 3)), SCNET("scnet50-dc6a7e87")),
    "scnet50_v1d": _cnn(partial(SCNet, (3, 4, 6, 3), v1d=True), SCNET("scnet50_v1d-4109d1e1")),
    "scnet101": _cnn(partial(SCNet, (3, 4, 23, 3)), SCNET("scnet101-44c5b751")),
    **dict([_osnet(variant, size) for variant in ("plain", "ain") for size in OSNET_WIDTHS] + [_osnet("ibn", "x1_0")]),
    "convnext_tiny": _staged(ConvNeXt, "convnext_tiny.fb", (3, 3, 9, 3), 96),
    "convnext_base": _staged(ConvNeXt, "convnext_base.fb", (3, 3, 27, 3), 128),
    "swin_tiny": _staged(Swin, "swin_tiny_patch4_window7_224.ms", (2, 2, 6, 2), 96),
    "swin_base": _staged(Swin, "swin_base_patch4_window7_224.ms", (2, 2, 18, 2), 128),
    "vit_narrow_patch8": _vit(None, 64, depth=3, patch_size=8),
    "vit_tiny_patch16": _vit("timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 192, HALVES, HALVES),
    "vit_small_patch16": _vit("timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 384, HALVES, HALVES),
    "vit_base_patch16": _vit("timm/vit_base_patch16_224.augreg2_in21k_ft_in1k", 768, HALVES, HALVES),
    "deit_tiny_patch16": _vit("timm/deit_tiny_patch16_224.fb_in1k", 192),
    "deit_small_patch16": _vit("timm/deit_small_patch16_224.fb_in1k", 384),
    "deit_base_patch16": _vit("timm/deit_base_patch16_224.fb_in1k", 768),
    "deit_base_distilled_patch16": _vit("timm/deit_base_distilled_patch16_224.fb_in1k", 768, distilled=True),
    "dinov2_small_patch14": _dinov2("timm/vit_small_patch14_dinov2.lvd142m", 384),
    "dinov2_base_patch14": _dinov2("timm/vit_base_patch14_dinov2.lvd142m", 768),
    "clip_base_patch16": _vit(
        "hf:timm/vit_base_patch16_clip_224.openai/open_clip_model.safetensors", 768, CLIP_MEAN, CLIP_STD, variant="clip"
    ),
}


def find_backbone(name: str) -> Backbone:
    """A listed backbone, or a user's FILE.py:NAME, which is a `Backbone` or just its `build`."""
    if user_code.is_reference(name):
        found = user_code.load(name)
        backbone = found if isinstance(found, Backbone) else Backbone(found)
        if unsupported := set(backbone.side_inputs) - set(SIDE_INPUTS):
            raise unknown(f"side input of {name}:", unsupported.pop(), SIDE_INPUTS)
        arguments = ["compute", "name", "camera_count"] if "camera" in backbone.side_inputs else ["compute", "name"]
        user_code.require_call(name, backbone.build, " and ".join(arguments), **dict.fromkeys(arguments))
        return backbone
    if name not in BACKBONES:
        raise unknown("backbone", name, BACKBONES)
    return BACKBONES[name]
