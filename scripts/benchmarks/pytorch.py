"""PyTorch's side: an eager step behind the usual data loader, and a hand-tuned step."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from peer_cyclegan import CycleGan
from peer_networks import peer_of, torchvision
from PIL import Image
from torch import nn
from torch.nn import functional

from benchmarks.data import TRAINING_IDENTITIES
from benchmarks.timing import Rate, rate_of
from reid_jax.data.modalities import LUMA
from reid_jax.data.samplers import sampler_for
from reid_jax.models.backbones import IMAGENET_MEAN, IMAGENET_STD

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FORMATS = {"channels first": torch.contiguous_format, "channels last": torch.channels_last}
torch.backends.cudnn.benchmark = True


def mixed_precision() -> Any:
    return torch.autocast(DEVICE, torch.bfloat16, DEVICE != "cpu")


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def worker_counts() -> list[int]:
    cores = os.cpu_count() or 1
    return [1] if DEVICE == "cpu" else sorted({min(count, cores) for count in (4, 8, 16)})


class Baseline(nn.Module):
    """A config's branches under a BNNeck, with the identity and triplet losses."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__()
        size, self.modalities = (config.data.height, config.data.width), config.model.modalities
        self.branches = nn.ModuleList([peer_of(config.model.backbone, size) for _ in self.modalities])
        for branch in self.branches if config.model.backbone == "resnet50" and config.model.last_stride == 1 else ():
            branch.layer4[0].conv2.stride = branch.layer4[0].downsample[0].stride = (1, 1)
        width = len(self.branches) * self.branches[0](torch.zeros(2, 3, *size)).shape[1]
        self.neck, self.classifier = nn.BatchNorm1d(width), nn.Linear(width, TRAINING_IDENTITIES, bias=False)
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        self.register_buffer("sobel", torch.stack([sobel, sobel.T])[:, None])
        self.register_buffer("luma", torch.tensor(LUMA)[:, None, None])

    def forward(self, images: Any, labels: Any) -> Any:
        with mixed_precision():
            views = (self._view(images, modality) for modality in self.modalities)
            pooled = torch.cat([branch(view) for branch, view in zip(self.branches, views, strict=True)], 1).float()
        norms, same = pooled.square().sum(1), labels[:, None] == labels
        distances = (norms[:, None] + norms - 2 * pooled @ pooled.T).clamp(min=1e-12).sqrt()
        gaps = distances.masked_fill(~same, 0).amax(1) - distances.masked_fill(same, torch.inf).amin(1)
        logits = self.classifier(self.neck(pooled))
        return functional.cross_entropy(logits, labels, label_smoothing=0.1) + (gaps + 0.3).relu().mean()

    def _view(self, images: Any, modality: str) -> Any:
        if modality == "rgb":
            return images
        grey = (images * self.luma).sum(1, keepdim=True)
        single = (
            grey if modality == "grey" else functional.conv2d(grey, self.sobel, padding=1).norm(dim=1, keepdim=True)
        )
        return single.expand(-1, 3, -1, -1)


class _Files(torch.utils.data.Dataset):
    def __init__(self, config: ConfigDict) -> None:
        self.paths = sorted(Path(config.data.train[0], "bounding_box_train").iterdir())
        self.labels = np.unique_inverse([path.name[:4] for path in self.paths]).inverse_indices
        size, augment, steps = (config.data.height, config.data.width), config.augment, torchvision.transforms
        self._transform = steps.Compose(
            [
                steps.Resize(size),
                steps.RandomHorizontalFlip(augment.flip),
                steps.RandomCrop(size, augment.pad),
                steps.ToTensor(),
                steps.Normalize(IMAGENET_MEAN, IMAGENET_STD),
                steps.RandomErasing(augment.erase),
            ]
        )

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self._transform(Image.open(self.paths[row]).convert("RGB")), int(self.labels[row])


def _trained(model: Any, batches: Iterator[tuple[Any, Any]], config: ConfigDict, steps: int, warm_up: int) -> Rate:
    rate, decay = config.optimizer.learning_rate, config.optimizer.weight_decay
    adam, chunk = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True), max(steps // 4, 1)

    def work() -> None:
        for images, labels in itertools.islice(batches, chunk):
            adam.zero_grad()
            model(images, labels).backward()
            adam.step()
        wait()

    return rate_of(work, chunk * config.batch_size, warm_up=warm_up)


def eager(config: ConfigDict, steps: int) -> Rate:
    """With the best of its worker counts and memory formats."""
    files, rates = _Files(config), []
    sampler = sampler_for(files.labels, config.batch_size, config.sampler.images_per_identity)
    order = [rows.tolist() for rows in sampler.batches(0, 0, 10_000)]
    for workers, (name, layout) in itertools.product(worker_counts(), FORMATS.items()):
        loader = torch.utils.data.DataLoader(
            files, batch_sampler=order, num_workers=workers, pin_memory=DEVICE != "cpu"
        )
        batches = (
            (x.to(DEVICE, non_blocking=True).contiguous(memory_format=layout), y.to(DEVICE, non_blocking=True))
            for x, y in loader
        )
        rate = _trained(Baseline(config).to(DEVICE, memory_format=layout), batches, config, steps, warm_up=1)
        rates.append(dataclasses.replace(rate, remark=f"{name}, workers: {workers}"))
    return max(rates, key=lambda rate: rate.images_per_second)


def hand_tuned(config: ConfigDict, steps: int) -> Rate:
    """Channels last, `torch.compile` with CUDA graphs, fused Adam, and one batch that is already on the device."""
    model = torch.compile(Baseline(config).to(DEVICE, memory_format=torch.channels_last), mode="reduce-overhead")
    images = torch.randn(config.batch_size, config.data.height, config.data.width, 3, device=DEVICE).permute(0, 3, 1, 2)
    labels = torch.arange(config.batch_size, device=DEVICE) // config.sampler.images_per_identity
    return _trained(model, itertools.repeat((images, labels)), config, steps, warm_up=2)


def cyclegan(config: ConfigDict, steps: int) -> Rate:
    """With the better memory format."""
    shape, rates = (config.batch_size, 3, config.data.height, config.data.width), []
    for name, layout in FORMATS.items():
        gan = CycleGan(config, DEVICE, layout)
        real = {d: (2 * torch.rand(shape, device=DEVICE) - 1).contiguous(memory_format=layout) for d in gan.generators}
        rate = rate_of(lambda: [gan.step(real) for _ in range(steps)], steps * config.batch_size)  # noqa: B023
        rates.append(dataclasses.replace(rate, remark=name))
    return max(rates, key=lambda rate: rate.images_per_second)


def backbone(name: str, batch_size: int, size: tuple[int, int], classes: int) -> tuple[Rate, Rate]:
    """Training with cross-entropy on a constant batch, and embedding, each with the better memory format."""
    training, embedding = zip(*(_backbone(name, batch_size, size, classes, f) for f in FORMATS.values()), strict=True)
    return tuple(max(rates, key=lambda rate: rate.images_per_second) for rates in (training, embedding))


def _backbone(name: str, batch_size: int, size: tuple[int, int], classes: int, layout: Any) -> tuple[Rate, Rate]:
    network = peer_of(name, size).to(DEVICE, memory_format=layout)
    images = torch.rand(batch_size, 3, *size, device=DEVICE).contiguous(memory_format=layout)
    classifier = nn.Linear(network(images[:2]).shape[1], classes, device=DEVICE)
    adam = torch.optim.Adam([*network.parameters(), *classifier.parameters()], 1e-4, fused=True)
    labels = torch.randint(classes, (batch_size,), device=DEVICE)

    def train() -> None:
        with mixed_precision():
            loss = functional.cross_entropy(classifier(network.train()(images)), labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
        wait()

    def embed() -> object:
        with mixed_precision(), torch.inference_mode():
            return network.eval()(images).cpu()

    return rate_of(train, batch_size, 3, 1.0), rate_of(embed, batch_size, warm_up=2)
