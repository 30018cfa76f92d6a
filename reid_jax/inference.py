"""Running a trained network over any number of images."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from reid_jax import memory, parallel, runtime
from reid_jax.arrays import Tree
from reid_jax.data.prefetch import WORKERS, prefetched
from reid_jax.hoisting import Prepared, hoisted

# Pixels in each device's batch. On a CPU, more would push the maps out of its cache.
CPU_PIXELS, ACCELERATOR_PIXELS = 2**17, 2**23
CPU_IMAGES, ACCELERATOR_IMAGES = 32, 256


class Inference:
    """Holds variables on this process's devices. One batch size serves any number of images."""

    def __init__(self, variables: Tree, image_pixels: int, device_count: int | None = None) -> None:
        self._variables, self._devices = variables, parallel.Devices.of_this_process(device_count)
        pixels, images = (CPU_PIXELS, CPU_IMAGES) if runtime.on_cpu() else (ACCELERATOR_PIXELS, ACCELERATOR_IMAGES)
        self.batch_size = len(self._devices.local) * int(np.clip(pixels // image_pixels, 1, images))
        self._programs: dict[Hashable, Callable[[Tree], np.ndarray]] = {}
        # Batches in flight. On a CPU, they fill the waits between each other's operations, which gains up to a half.
        # But only the main thread recycles a large image's memory.
        self._streams = (WORKERS if image_pixels <= CPU_PIXELS else 0) if runtime.on_cpu() else 2

    def run(self, function: Callable[..., Any], batches: Iterable[Tree], *options: Hashable) -> Iterator[np.ndarray]:
        """`function(*options, variables, batch)` for each batch. Equal options share a compiled program."""
        remaining, key = iter(batches), (function, options)

        def apply(batch: Tree) -> np.ndarray:
            padded = jax.tree.map(lambda array: np.resize(array, (self.batch_size, *array.shape[1:])), batch)
            if key not in self._programs:
                self._programs[key] = self._program(function, options, padded)
            return self._programs[key](padded)[: len(jax.tree.leaves(batch)[0])]

        with memory.recycling():
            if key not in self._programs:  # The first batch goes alone, or every stream would compile.
                yield from map(apply, itertools.islice(remaining, 1))
            yield from prefetched(apply, remaining, workers=self._streams) if self._streams else map(apply, remaining)

    def _program(self, function: Callable[..., Any], options: tuple, batch: Tree) -> Callable[[Tree], np.ndarray]:
        share = jax.tree.map(lambda array: array[: self.batch_size // len(self._devices.local)], batch)
        leaves, structure = jax.tree.flatten((self._variables, share))
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        prepare, finish = _compiled(function, options, self._devices, structure, shapes)
        return functools.partial(finish, prepare(self._devices.replicate(self._variables)))


@functools.cache
def _compiled(
    function: Callable[..., Any], options: tuple, devices: parallel.Devices, structure: Any, shapes: tuple
) -> tuple[Callable[[Tree], Prepared], Callable[[Prepared, Tree], np.ndarray]]:
    prepare, finish = hoisted(functools.partial(function, *options), *jax.tree.unflatten(structure, shapes))
    return jax.jit(prepare), devices.map_batch(finish)
