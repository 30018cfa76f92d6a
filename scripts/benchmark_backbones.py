"""Each backbone family beside eager PyTorch: the bare training step, and embedding.

    python scripts/benchmark_backbones.py [BACKBONE...]

Both sides train with Adam and cross-entropy on a constant batch, in float32 on a CPU and bfloat16 on a GPU.
PyTorch gets the faster of its two memory formats.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from peer_networks import peer_of
from timing import hardware, steady_seconds

import reid_jax
from reid_jax import memory, parallel, runtime
from reid_jax.reports.tables import plain_table
from reid_jax.retrieval.model import Model
from reid_jax.training.starting_point import starting_point
from reid_jax.training.task import build_architecture, build_step

FAMILIES = (
    *("resnet18", "resnet50", "resnext50_32x4d", "wide_resnet50_2", "densenet121", "mobilenet_v2"),
    *("mobilenet_v3_large", "mnasnet1_0", "googlenet", "inception_v3", "shufflenet_v2_x1_0", "squeezenet1_1"),
    *("scnet50", "osnet_x1_0", "vit_base_patch16", "dinov2_small_patch14"),
)
CLASSES = 450
Work = Callable[[], object]


def ours(name: str, pixels: np.ndarray, labels: np.ndarray) -> tuple[Work, Work]:
    config = reid_jax.recipe("deepchange")
    config.model.backbone, config.augment.flip = name, 0.0
    architecture = build_architecture(config, CLASSES)
    preprocessing = starting_point("none", architecture, *pixels.shape[1:3]).preprocessing
    step, devices = build_step(config, architecture, preprocessing), parallel.Devices.for_batch(len(pixels), 1)
    variables = parallel.to_host(jax.jit(step.network.initialise)(0))
    optimizer = jax.jit(step.optimizer.init)(variables["params"])
    state = devices.replicate(parallel.to_host({"model": variables, "optimizer": optimizer, "centres": None}))
    mapped, batch = devices.map_step(step), devices.split({"inputs": {"pixels": pixels}, "labels": labels})
    settings = {"seed": np.int32(0), "step": np.int32(0), "learning_rate": np.float32(1e-4)}

    def train() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(mapped(state, batch, settings))

    model = Model(architecture, preprocessing, variables, device_count=1)
    return train, lambda: model.embed(pixels)


def theirs(name: str, pixels: np.ndarray, labels: np.ndarray, memory_format: Any) -> tuple[Work, Work]:
    device = "cpu" if runtime.on_cpu() else "cuda"
    network = peer_of(name, pixels.shape[1:3]).to(device, memory_format=memory_format)
    images = torch.tensor(pixels, device=device).permute(0, 3, 1, 2).div(255).contiguous(memory_format=memory_format)
    classifier = torch.nn.Linear(network(images[:2]).shape[1], CLASSES, device=device)
    adam = torch.optim.Adam([*network.parameters(), *classifier.parameters()], 1e-4, fused=True)
    mixed, targets = torch.autocast(device, torch.bfloat16, device != "cpu"), torch.tensor(labels, device=device).long()

    def train() -> float:
        with mixed:
            loss = torch.nn.functional.cross_entropy(classifier(network.train()(images)), targets)
        adam.zero_grad()
        loss.backward()
        adam.step()
        return loss.item()

    def embed() -> object:
        with mixed, torch.inference_mode():
            return network.eval()(images).cpu()

    return train, embed


def measure(name: str, batch_size: int, size: tuple[int, int]) -> dict[str, str]:
    rng = np.random.default_rng(0)
    data = rng.integers(0, 256, (batch_size, *size, 3), np.uint8), rng.integers(0, CLASSES, batch_size, np.int32)
    with memory.recycling():  # As in the training loop.
        own = [steady_seconds(work) for work in ours(name, *data)]
    layouts = (torch.contiguous_format, torch.channels_last)
    peer = np.min(
        [[steady_seconds(work, rounds=2)[1] for work in theirs(name, *data, layout)] for layout in layouts], 0
    )
    row = {"backbone": name}
    for job, (first, steady), other in zip(("training", "embedding"), own, peer, strict=True):
        row |= {job: f"{batch_size / steady:,.1f}", f"PyTorch {job}": f"{batch_size / other:,.1f}"}
        row |= {f"{job} ratio": f"{other / steady:.2f}", f"{job} compile": f"{first - steady:.0f} s"}
    print(*row.values(), file=sys.stderr, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backbones", nargs="*", default=FAMILIES)
    parser.add_argument("--batch-size", type=int, default=16 if runtime.on_cpu() else 256)
    parser.add_argument("--size", type=int, nargs=2, default=(256, 128), metavar=("HEIGHT", "WIDTH"))
    options = parser.parse_args()
    runtime.set_up()
    jax.config.update("jax_enable_compilation_cache", False)
    torch.backends.cudnn.benchmark = True
    rows = [measure(name, options.batch_size, tuple(options.size)) for name in options.backbones]
    print(f"Images/s at {options.size}, batch {options.batch_size}. {hardware()}; PyTorch {torch.__version__}")
    print(plain_table(rows))


if __name__ == "__main__":
    main()
