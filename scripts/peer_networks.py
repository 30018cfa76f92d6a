"""Other libraries' networks: the benchmarks' baselines, and the tests' oracles. See `setup.sh oracles`."""

import importlib.util
import runpy
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision

from reid_jax.models.backbones import find_backbone


def torchreid_file(path: str) -> dict[str, Any]:
    """What one of its files defines. The package as a whole has many more dependencies."""
    if not (spec := importlib.util.find_spec("torchreid")) or not spec.origin:
        raise ModuleNotFoundError("torchreid")
    return runpy.run_path(str(next(Path(spec.origin).parent.rglob(path))))


def torchreid_model(name: str, class_count: int) -> Any:
    family = next(family for family in ("osnet_ain", "osnet", "pcb", "resnet") if name.startswith(family))
    return torchreid_file(f"models/{family}.py")[name](class_count, pretrained=False)


def fast_reid_baseline(ibn: bool = False, non_local: bool = False, pooling: str = "GlobalAvgPool") -> Any:
    from fastreid.config import get_cfg
    from fastreid.modeling import build_model

    config = get_cfg()
    config.MODEL.DEVICE = "cpu"
    config.MODEL.BACKBONE.update(PRETRAIN=False, WITH_IBN=ibn, WITH_NL=non_local)
    config.MODEL.HEADS.update(NUM_CLASSES=7, WITH_BNNECK=True, POOL_LAYER=pooling)
    return build_model(config)


def fast_reid_method(name: str, class_count: int = 7, ibn: bool = True) -> Any:
    """Its "sbs" or "mgn", with the settings of its Market-1501 configs."""
    from fastreid.config import get_cfg
    from fastreid.modeling import build_model

    config, is_mgn = get_cfg(), name == "mgn"
    config.MODEL.update(DEVICE="cpu", META_ARCHITECTURE="MGN" if is_mgn else "Baseline")
    config.MODEL.BACKBONE.update(PRETRAIN=False, WITH_IBN=ibn, WITH_NL=not is_mgn)
    config.MODEL.HEADS.update(NUM_CLASSES=class_count, WITH_BNNECK=True, POOL_LAYER="GeneralizedMeanPoolingP")
    config.MODEL.HEADS.update(NECK_FEAT="after", CLS_LAYER="CircleSoftmax", SCALE=64, MARGIN=0.35)
    config.MODEL.HEADS.EMBEDDING_DIM = 256 if is_mgn else 0
    config.MODEL.LOSSES.NAME = ("CrossEntropyLoss", "TripletLoss")
    config.MODEL.LOSSES.CE.EPSILON = 0.1
    config.MODEL.LOSSES.TRI.update(MARGIN=0.0, HARD_MINING=True)
    return build_model(config)


def peer_of(name: str, size: tuple[int, int], library: str | None = None) -> Any:
    """Another library's network for a backbone, with random weights. It returns [B, D] features."""
    weights, nothing = find_backbone(name).weights or "", torch.nn.Identity()
    average = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    if name.startswith("osnet"):
        model = torchreid_model(name, 1)
        model.classifier = nothing
    elif name.startswith("scnet"):
        from pytorchcv.model_provider import get_model

        model = get_model(name.replace("50_v1d", "a50"), in_size=size)
        model.features.final_pool, model.output = average, nothing
    elif "timm/" in weights and library != "torchvision":
        timm_name = weights.split("/")[1].partition(".")[0].replace("clip", "clip_quickgelu")
        model = timm.create_model(timm_name, num_classes=0, **({"img_size": size} if "patch" in timm_name else {}))
    else:
        options = {"aux_logits": False, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, **options)
        if name.startswith("mobilenet_v3"):
            model.classifier[3] = nothing
        else:
            model.fc, model.classifier = nothing, average if name.startswith("squeezenet") else nothing
    return model
