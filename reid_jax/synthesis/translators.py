"""Ways to turn an image of one domain into one of the other: a trained generator, and two controls."""

import abc
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Array, Float, UInt8
from PIL import Image

from reid_jax.arrays import Tree
from reid_jax.data.geometry import UNIT_SQUARE, warped
from reid_jax.data.images import Resize
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.records import Records
from reid_jax.errors import ReidError
from reid_jax.inference.batching import Inference, in_batches
from reid_jax.models.layers import Compute
from reid_jax.runtime import hardware, process
from reid_jax.storage.model_folder import find_checkpoint
from reid_jax.synthesis.domains import Domains, TrainingDomains
from reid_jax.synthesis.networks import Generator, to_signed

Pixels = UInt8[np.ndarray, "N H W 3"]
WARP_PAIRS, WARP_WIDTH = 32, 64


@dataclasses.dataclass(eq=False)
class Translator(abc.ABC):
    """Takes images of `domains.source`, and makes ones of `domains.target`, both at the size of `resize`."""

    resize: Resize
    domains: Domains
    trained_on: TrainedOn = dataclasses.field(default_factory=TrainedOn, kw_only=True, repr=False)

    @property
    def batch_size(self) -> int:
        return 8

    @abc.abstractmethod
    def run(self, batches: Iterable[Pixels]) -> Iterator[Pixels]: ...

    def translate(self, pixels: Pixels) -> Pixels:
        return np.concatenate(list(self.run(in_batches(pixels, self.batch_size))))

    def batches_of(self, records: Records) -> Iterator[Pixels]:
        return (batch["pixels"] for batch in records.decode_in_batches({"pixels": self.resize}, self.batch_size))

    def translate_records(self, records: Records) -> Iterator[tuple[Pixels, Pixels]]:
        """Batches of inputs, each beside its outputs."""
        inputs, to_translate = itertools.tee(self.batches_of(records))
        return zip(inputs, self.run(to_translate), strict=True)


@dataclasses.dataclass(eq=False)
class TrainedGenerator(Translator):
    network: Generator
    params: Tree = dataclasses.field(repr=False)
    device_count: int | None = None

    def __post_init__(self) -> None:
        pixels = self.resize.height * self.resize.width
        options = hardware.compiler_options(self.network.compute.dtype)
        self._inference = Inference(self.params, pixels, options, self.device_count)

    @property
    def batch_size(self) -> int:
        return self._inference.batch_size

    def run(self, batches: Iterable[Pixels]) -> Iterator[Pixels]:
        return self._inference.run(_generate, batches, self.network)


def _generate(network: Generator, params: Tree, pixels: UInt8[Array, "B H W 3"]) -> UInt8[Array, "B H W 3"]:
    images: Any = network.apply({"params": params}, to_signed(pixels))
    return jnp.round((images + 1) * 127.5).astype(jnp.uint8)


def load_generator(
    model: str | Path, *, reverse: bool = False, precision: str = "auto", devices: int | None = None
) -> TrainedGenerator:
    """Loads a CycleGAN's generator of the target domain or, with `reverse`, of the source domain."""
    process.set_up()
    folder, step = find_checkpoint(model)
    shape, resize, domains = (folder.section(name, "cyclegan") for name in ("generator", "resize", "domains"))
    network = Generator(**shape, compute=Compute(hardware.compute_dtype(precision)))
    params = folder.variables(step)["params"]["source" if reverse else "target"]
    direction = Domains(**domains).reversed() if reverse else Domains(**domains)
    return TrainedGenerator(Resize(**resize), direction, network, params, devices, trained_on=folder.trained_on())


class Copy(Translator):
    def run(self, batches: Iterable[Pixels]) -> Iterator[Pixels]:
        return iter(batches)


@dataclasses.dataclass(eq=False)
class Warp(Translator):
    """One perspective transform for all images. What it leaves bare gets the image's mean colour."""

    corners: Float[np.ndarray, "4 2"]

    def run(self, batches: Iterable[Pixels]) -> Iterator[Pixels]:
        return (_warp(batch, self.corners) for batch in batches)

    @classmethod
    def fitted(cls, resize: Resize, data: TrainingDomains) -> Self:
        """The warp that brings some training images closest to their counterparts."""
        pairs = data.pairs()
        if not len(pairs):
            raise ReidError("A warp is fitted to pairs of images, and the training data has none.")
        small = Resize(max(round(WARP_WIDTH * resize.height / resize.width), 1), WARP_WIDTH)
        chosen = np.random.default_rng(0).permutation(pairs)[:WARP_PAIRS]
        source, target = (side[rows].decode(small) for side, rows in zip(data.sides, chosen.T, strict=True))

        def distance(corners: np.ndarray) -> float:
            return np.abs(_warp(source, corners.reshape(4, 2)).astype(np.int16) - target).mean()

        # Fine textures leave the distance flat away from the answer, so turns about the upright axis are tried first.
        insets, tapers = np.linspace(-0.1, 0.35, 10), np.linspace(-0.12, 0.12, 5)
        turns = (
            UNIT_SQUARE + np.array([[left, max(t, 0)], [-right, max(-t, 0)], [-right, min(t, 0)], [left, min(-t, 0)]])
            for left, right, t in itertools.product(insets, insets, tapers)
        )
        start = min(turns, key=distance).ravel()
        simplex = np.vstack([start, start + 0.03 * np.eye(8)])
        options = {"initial_simplex": simplex, "xatol": 1e-3, "fatol": 1e-2, "maxfev": 500}
        best = scipy.optimize.minimize(distance, start, method="Nelder-Mead", options=options)
        return cls(resize, data.domains, best.x.reshape(4, 2))


def _warp(images: Pixels, corners: Float[np.ndarray, "4 2"]) -> Pixels:
    size = images.shape[2], images.shape[1]
    colours = images[:, ::4, ::4].mean((1, 2)).astype(int).tolist()
    pictures = map(Image.fromarray, images)
    return np.array([warped(p, corners * size, size, tuple(c)) for p, c in zip(pictures, colours, strict=True)])
