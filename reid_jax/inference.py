"""Running a trained network over any number of images."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from reid_jax import memory, parallel, runtime
from reid_jax.arrays import Tree

# Pixels in each device's batch. On a CPU, more would push the maps out of its cache.
CPU_PIXELS, ACCELERATOR_PIXELS = 2**17, 2**23
CPU_IMAGES, ACCELERATOR_IMAGES = 32, 256


class Inference:
    """Holds variables on this process's devices. One batch size serves any number of images."""

    def __init__(self, variables: Tree, image_pixels: int, device_count: int | None = None) -> None:
        self._variables, self._devices = variables, parallel.Devices.of_this_process(device_count)
        pixels, images = (CPU_PIXELS, CPU_IMAGES) if runtime.on_cpu() else (ACCELERATOR_PIXELS, ACCELERATOR_IMAGES)
        self.batch_size = len(self._devices.local) * int(np.clip(pixels // image_pixels, 1, images))

    def run(self, function: Callable[..., Any], batches: Iterable[Tree], *options: Hashable) -> Iterator[np.ndarray]:
        """`function(*options, variables, batch)` for each batch. Equal options share a compiled program."""
        mapped = _mapped(function, options, self._devices)
        with memory.recycling():
            yield from self._devices.stream(mapped, self._on_devices, batches, self.batch_size)

    @functools.cached_property
    def _on_devices(self) -> Tree:
        return self._devices.replicate(self._variables)


@functools.cache
def _mapped(function: Callable[..., Any], options: tuple, devices: parallel.Devices) -> Callable[[Tree, Tree], Tree]:
    return devices.map_batch(functools.partial(function, *options))
