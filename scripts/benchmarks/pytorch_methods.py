"""The methods' steps in eager PyTorch, without augmentation: fast-reid's own SBS and MGN, and the others from timm."""

import copy
from typing import Any

import torch
from ml_collections import ConfigDict
from peer_networks import fast_reid_method, timm
from torch import nn
from torch.nn import functional

from benchmarks.data import CAMERAS, TRAINING_IDENTITIES
from benchmarks.pytorch import DEVICE, SETTINGS, Setting, hardest_gaps, wait
from benchmarks.timing import Laps, Work
from reid_jax.models.variants.transreid import jigsaw_groups


def _neck_and_classifier(width: int) -> Any:
    return nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, TRAINING_IDENTITIES, bias=False))


class TransReid(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.vit = timm.create_model("vit_base_patch16_224", num_classes=0, drop_path_rate=0.1)
        self.vit.patch_embed.proj.stride = 12
        patch_count = self.vit.patch_embed.proj(torch.zeros(1, 3, *size))[0, 0].numel()
        self.vit.pos_embed = nn.Parameter(torch.zeros(1, patch_count + 1, 768))
        self.cameras = nn.Parameter(torch.zeros(CAMERAS, 1, 768))
        self.jigsaw = copy.deepcopy(nn.Sequential(self.vit.blocks[-1], self.vit.norm))
        self.heads = nn.ModuleList([_neck_and_classifier(768) for _ in range(5)])
        self.register_buffer("groups", functional.pad(torch.tensor(jigsaw_groups(patch_count, 4)) + 1, (1, 0)))

    def forward(self, images: Any, labels: Any) -> Any:
        vit = self.vit
        patches = vit.patch_embed.proj(images).flatten(2).transpose(1, 2)
        x = torch.cat([vit.cls_token.expand(len(images), -1, -1), patches], 1)
        x = vit.blocks[:-1](x + vit.pos_embed + 3 * self.cameras[labels % CAMERAS])
        parts = self.jigsaw(x[:, self.groups].flatten(0, 1))[:, 0].view(len(x), 4, -1).unbind(1)
        features = vit.norm(vit.blocks[-1](x))[:, 0], *parts
        losses = [
            functional.cross_entropy(head(feature), labels) + functional.softplus(hardest_gaps(feature, labels)).mean()
            for head, feature in zip(self.heads, features, strict=True)
        ]
        return losses[0] / 2 + sum(losses[1:]) / 8


class PclClip(nn.Module):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.vit = timm.create_model("vit_base_patch16_clip_quickgelu_224", img_size=size, num_classes=512)
        self.vit.patch_embed.requires_grad_(False)
        self.neck, self.classifier = _neck_and_classifier(1280)
        self.register_buffer("memory", functional.normalize(torch.randn(TRAINING_IDENTITIES, 1280)))

    def forward(self, images: Any, labels: Any) -> Any:
        token = self.vit.forward_features(images)[:, 0]
        embedding = self.neck(torch.cat([token, self.vit.head(token)], 1))
        features = functional.normalize(embedding.float())
        cosines = features @ self.memory.T.clone()
        with torch.no_grad():
            own = cosines.gather(1, labels[:, None]).T
            hardest = torch.where(labels[:, None] == labels, own, torch.inf).argmin(1)
            self.memory[labels] = functional.normalize(0.2 * self.memory[labels] + 0.8 * features[hardest])
        identity = functional.cross_entropy(self.classifier(embedding), labels, label_smoothing=0.1)
        return functional.cross_entropy(cosines / 0.05, labels) + identity / 4


class FastReid(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = fast_reid_method(name, TRAINING_IDENTITIES)

    def forward(self, images: Any, labels: Any) -> Any:
        from fastreid.utils.events import EventStorage

        with EventStorage(0):
            return sum(self.model({"images": images.clone(), "targets": labels}).values())


def training(laps: Laps, method: str, config: ConfigDict, steps: int) -> None:
    """On a constant batch, with the best of its settings."""
    count, size = config.batch_size, (config.data.height, config.data.width)

    def with_setting(setting: Setting) -> Work:
        vits: dict[str, Any] = {"transreid": TransReid, "pcl-clip": PclClip}
        model = (vits[method](size) if method in vits else FastReid(method)).to(DEVICE, memory_format=setting.layout)
        if config.optimizer.name == "sgd":
            optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, weight_decay=1e-4, fused=True)
        else:
            optimizer = torch.optim.Adam(model.parameters(), 1e-4, weight_decay=5e-4, fused=True)
        images = torch.rand(count, 3, *size, device=DEVICE).contiguous(memory_format=setting.layout)
        labels = torch.arange(count, device=DEVICE) // 4

        def work() -> None:
            for _ in range(steps):
                with setting.autocast():
                    loss = model(images, labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            wait()

        return work

    laps.run_fastest(((name, with_setting(setting)) for name, setting in SETTINGS.items()), steps * count)
