"""Running a trained network over any number of images."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from reid_jax.arrays import Tree
from reid_jax.inference.hoisting import Prepared, hoisted
from reid_jax.runtime import hardware, memory, parallel
from reid_jax.utils.prefetch import WORKERS, prefetched

# Pixels in each device's batch. On a CPU, more would push float32 maps out of its cache.
CPU_PIXELS, ACCELERATOR_PIXELS = 2**17, 2**23
CPU_IMAGES, ACCELERATOR_IMAGES = 32, 256
FEW_IMAGES = 4


class Program(NamedTuple):
    """A function of one image that can be saved, and the weights as it takes them."""

    traced: jax.export.Exported
    weights: Prepared


class Inference:
    """Runs a function of the variables over batches, on this process's devices.

    Only two batch sizes are ever compiled: one image per device for a few images, and `batch_size` for more.
    """

    def __init__(
        self,
        variables: Tree,
        image_pixels: int,
        compiler_options: hardware.CompilerOptions,
        device_count: int | None = None,
    ) -> None:
        self._variables = variables
        self._compiler_options = compiler_options
        self._devices = parallel.Devices.of_this_process(device_count)
        pixels, images = (CPU_PIXELS, CPU_IMAGES) if hardware.on_cpu() else (ACCELERATOR_PIXELS, ACCELERATOR_IMAGES)
        if compiler_options:  # A CPU in bfloat16, whose maps are half the size.
            pixels *= 2
        self.batch_size = len(self._devices.local) * int(np.clip(pixels // image_pixels, 1, images))
        self._programs: dict[Hashable, Callable[[Tree], np.ndarray]] = {}
        # Batches in flight. On a CPU, they fill the waits between each other's operations, which gains up to a half.
        if not hardware.on_cpu():
            self._streams = 2
        elif image_pixels <= CPU_PIXELS:
            self._streams = WORKERS
        else:
            self._streams = 0  # Only the main thread recycles a large image's memory.

    def is_few(self, count: int) -> bool:
        return count <= min(FEW_IMAGES, self.batch_size // 2)

    def run(self, function: Callable[..., Any], batches: Iterable[Tree], *options: Hashable) -> Iterator[np.ndarray]:
        """`function(*options, variables, batch)` for each batch. Equal options share a compiled program."""
        remaining = iter(batches)
        first = next(remaining, None)
        if first is None:
            return
        is_few = self.is_few(_length(first))
        size = len(self._devices.local) if is_few else self.batch_size
        key = function, options, size, jax.tree.structure(first)

        def apply(batch: Tree) -> np.ndarray:
            parts = [self._programs[key](_padded(batch, start, size)) for start in range(0, _length(batch) or 1, size)]
            return np.concatenate(parts)[: _length(batch)]

        with memory.recycling():
            is_new = key not in self._programs
            if is_new:
                share = _padded(first, 0, size // len(self._devices.local))
                self._programs[key] = self._program(function, options, share)
            if is_new or is_few or not self._streams:  # Every stream would compile, or a thread would only add delay.
                yield apply(first)
            else:
                remaining = itertools.chain([first], remaining)
            if is_few or not self._streams:
                yield from map(apply, remaining)
            else:
                yield from prefetched(apply, remaining, workers=self._streams, pool=_threads(self._streams))

    def traced(self, function: Callable[..., Any], one_image: Tree, *options: Hashable) -> Program:
        """Traces `function` for one image, into a program that can be saved."""
        prepare, finish = hoisted(functools.partial(function, *options), self._variables, one_image)
        weights = jax.jit(prepare)(self._variables)
        return Program(jax.export.export(jax.jit(finish))(weights, one_image), weights)

    def adopt(self, program: Program, function: Callable[..., Any], one_image: Tree, *options: Hashable) -> None:
        """On a single device, runs a few images through what `traced` gave, perhaps in another process."""
        finish = self._devices.map_batch(program.traced.call, self._compiler_options)
        self._programs[function, options, 1, jax.tree.structure(one_image)] = functools.partial(
            finish, jax.device_put(program.weights)
        )

    def _program(self, function: Callable[..., Any], options: tuple, share: Tree) -> Callable[[Tree], np.ndarray]:
        shapes, structure = jax.tree.flatten(jax.eval_shape(lambda *trees: trees, self._variables, share))
        flags = tuple(self._compiler_options.items())
        prepare, finish = _compiled(function, options, self._devices, flags, structure, tuple(shapes))
        return functools.partial(finish, prepare(self._devices.replicate(self._variables)))


@functools.cache
def _threads(count: int) -> ThreadPoolExecutor:
    """A pool that is kept for good, since each new thread would have to fill a heap of its own."""
    return ThreadPoolExecutor(count)


def _length(batch: Tree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _padded(batch: Tree, start: int, size: int) -> Tree:
    """`size` rows from `start` on, repeated if they are too few."""
    rows = jax.tree.map(lambda array: array[start : start + size], batch)
    if _length(rows) == size:
        return rows
    return jax.tree.map(lambda array: np.resize(array, (size, *array.shape[1:])), rows)


@functools.cache
def _compiled(
    function: Callable[..., Any], options: tuple, devices: parallel.Devices, flags: tuple, structure: Any, shapes: tuple
) -> tuple[Callable[[Tree], Prepared], Callable[[Prepared, Tree], np.ndarray]]:
    prepare, finish = hoisted(functools.partial(function, *options), *jax.tree.unflatten(structure, shapes))
    return jax.jit(prepare), devices.map_batch(finish, dict(flags))


def in_batches(values: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """The last may be shorter."""
    return np.split(values, range(batch_size, len(values), batch_size))
