"""PyTorch's side: an eager step behind the usual data loader, and a hand-tuned step."""

import functools
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from ml_collections import ConfigDict
from peer_cyclegan import CycleGan
from peer_networks import peer_of, torchvision
from PIL import Image
from torch import nn
from torch.nn import functional

from benchmarks.data import CLASSES, SIZE, TRAINING_IDENTITIES
from benchmarks.timing import Laps, Work
from reid_jax.data.modalities import LUMA
from reid_jax.data.samplers import sampler_for
from reid_jax.models.backbones import IMAGENET_MEAN, IMAGENET_STD
from reid_jax.runtime.hardware import processor_flags

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True


class Setting(NamedTuple):
    is_mixed: bool
    layout: Any

    def autocast(self) -> Any:
        return torch.autocast(DEVICE, torch.bfloat16, self.is_mixed)


FASTEST = Setting(True, torch.channels_last)
SETTINGS = {"autocast, channels last": FASTEST, "autocast, channels first": Setting(True, torch.contiguous_format)}
if DEVICE == "cpu" and "avx512_bf16" not in processor_flags():  # Autocast would be many times slower.
    SETTINGS = {"float32, channels first": Setting(False, torch.contiguous_format)}
if DEVICE == "cpu":
    SETTINGS["float32, channels last"] = Setting(False, torch.channels_last)


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def worker_counts() -> list[int]:
    cores = os.cpu_count() or 1
    return [1] if DEVICE == "cpu" else sorted({min(count, cores) for count in (4, 8, 16)})


def hardest_gaps(features: Any, labels: Any) -> Any:
    """For each image, the distance to its farthest match less that to its nearest non-match."""
    norms, same = features.square().sum(1), labels[:, None] == labels
    distances = (norms[:, None] + norms - 2 * features @ features.T).clamp(min=1e-12).sqrt()
    return distances.masked_fill(~same, 0).amax(1) - distances.masked_fill(same, torch.inf).amin(1)


class Baseline(nn.Module):
    """A config's branches under a BNNeck, with the identity and triplet losses."""

    def __init__(self, config: ConfigDict, setting: Setting) -> None:
        super().__init__()
        self.setting = setting
        size, self.modalities = (config.data.height, config.data.width), config.model.modalities
        self.branches = nn.ModuleList([peer_of(config.model.backbone, size) for _ in self.modalities])
        for branch in self.branches if config.model.backbone == "resnet50" and config.model.last_stride == 1 else ():
            branch.layer4[0].conv2.stride = branch.layer4[0].downsample[0].stride = (1, 1)
        width = len(self.branches) * self.branches[0](torch.zeros(2, 3, *size)).shape[1]
        self.neck, self.classifier = nn.BatchNorm1d(width), nn.Linear(width, TRAINING_IDENTITIES, bias=False)
        sobel = torch.outer(torch.tensor([1.0, 2, 1]), torch.tensor([-1.0, 0, 1]))
        self.register_buffer("sobel", torch.stack([sobel, sobel.T])[:, None])
        self.register_buffer("luma", torch.tensor(LUMA)[:, None, None])
        self.to(DEVICE, memory_format=setting.layout)

    def forward(self, images: Any, labels: Any) -> Any:
        with self.setting.autocast():
            views = (self._view(images, modality) for modality in self.modalities)
            pooled = torch.cat([branch(view) for branch, view in zip(self.branches, views, strict=True)], 1).float()
        gaps = hardest_gaps(pooled, labels)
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


def _training(model: Any, batches: Iterator[tuple[Any, Any]], config: ConfigDict, steps: int) -> Work:
    rate, decay = config.optimizer.learning_rate, config.optimizer.weight_decay
    adam = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)

    def work() -> None:
        for images, labels in itertools.islice(batches, steps):
            adam.zero_grad()
            model(images, labels).backward()
            adam.step()
        wait()

    return work


def eager(laps: Laps, config: ConfigDict, steps: int) -> None:
    """With the best of its worker counts and settings."""
    files = _Files(config)
    sampler = sampler_for(files.labels, config.batch_size, config.sampler.images_per_identity)
    order = [rows.tolist() for rows in sampler.batches(0, 0, 10_000)]

    def with_setting(setting: Setting, workers: int) -> Work:
        loader = torch.utils.data.DataLoader(
            files, batch_sampler=order, num_workers=workers, pin_memory=DEVICE != "cpu"
        )
        batches = (
            (x.to(DEVICE, non_blocking=True).contiguous(memory_format=setting.layout), y.to(DEVICE, non_blocking=True))
            for x, y in loader
        )
        return _training(Baseline(config, setting), batches, config, steps)

    choices = itertools.product(SETTINGS, worker_counts())
    settings = ((f"{name}, workers: {workers}", with_setting(SETTINGS[name], workers)) for name, workers in choices)
    laps.run_fastest(settings, steps * config.batch_size)


def hand_tuned(laps: Laps, config: ConfigDict, steps: int) -> None:
    """Autocast, channels last, `torch.compile` with CUDA graphs, fused Adam, and a batch that is on the device."""
    model = torch.compile(Baseline(config, FASTEST), mode="reduce-overhead")
    images = torch.randn(config.batch_size, config.data.height, config.data.width, 3, device=DEVICE).permute(0, 3, 1, 2)
    labels = torch.arange(config.batch_size, device=DEVICE) // config.sampler.images_per_identity
    laps.run(_training(model, itertools.repeat((images, labels)), config, steps), steps * config.batch_size)


def cyclegan(laps: Laps, config: ConfigDict, steps: int) -> None:
    shape = config.batch_size, 3, config.data.height, config.data.width

    def with_setting(setting: Setting) -> Work:
        gan = CycleGan(config, DEVICE, setting.layout, setting.is_mixed)
        real = {domain: 2 * torch.rand(shape, device=DEVICE) - 1 for domain in gan.generators}
        real = {domain: images.contiguous(memory_format=setting.layout) for domain, images in real.items()}
        return lambda: [gan.step(real) for _ in range(steps)]

    laps.run_fastest(((name, with_setting(setting)) for name, setting in SETTINGS.items()), steps * config.batch_size)


def training(laps: Laps, name: str, batch_size: int) -> None:
    """One backbone with Adam and cross-entropy, on a constant batch."""

    def with_setting(setting: Setting) -> Work:
        network, images = _backbone_and_images(name, batch_size, setting)
        classifier = nn.Linear(network(images[:2]).shape[1], CLASSES, device=DEVICE)
        adam = torch.optim.Adam([*network.parameters(), *classifier.parameters()], 1e-4, fused=True)
        labels = torch.arange(batch_size, device=DEVICE)

        def work() -> None:
            with setting.autocast():
                loss = functional.cross_entropy(classifier(network(images)), labels)
            adam.zero_grad()
            loss.backward()
            adam.step()
            wait()

        return work

    laps.run_fastest(((label, with_setting(setting)) for label, setting in SETTINGS.items()), batch_size)


def embedding(laps: Laps, name: str, count: int) -> None:
    """Of images that are already normalised. A CPU is fastest with small batches."""

    def work(network: Any, images: Any, setting: Setting) -> object:
        with setting.autocast(), torch.inference_mode():
            return [network.eval()(batch).cpu() for batch in images.split(8 if DEVICE == "cpu" else 256)]

    settings = (
        (label, functools.partial(work, *_backbone_and_images(name, count, setting), setting))
        for label, setting in SETTINGS.items()
    )
    laps.run_fastest(settings, count)


def _backbone_and_images(name: str, count: int, setting: Setting) -> tuple[Any, Any]:
    network = peer_of(name, SIZE).to(DEVICE, memory_format=setting.layout)
    return network, torch.rand(count, 3, *SIZE, device=DEVICE).contiguous(memory_format=setting.layout)
