"""A model that is ready to embed images."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8
from PIL import Image, ImageOps

from reid_jax import files, parallel, runtime
from reid_jax.arrays import Tree
from reid_jax.console import progress_bar
from reid_jax.data import images as decoding
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.prefetch import prefetched
from reid_jax.data.records import Records
from reid_jax.errors import ReidError
from reid_jax.models.layers import Compute
from reid_jax.models.network import Architecture, Network, Preprocessing
from reid_jax.training.model_folder import ModelFolder

ImageLike = str | Path | Image.Image | np.ndarray


@dataclasses.dataclass(eq=False)
class Model:
    architecture: Architecture
    preprocessing: Preprocessing
    variables: Tree = dataclasses.field(repr=False)
    trained_on: TrainedOn = dataclasses.field(default_factory=TrainedOn, repr=False)
    name: str = ""
    step: int = 0
    precision: str = "auto"
    device_count: int | None = None

    def __post_init__(self) -> None:
        self.dtype = runtime.compute_dtype(self.precision)
        self._devices = parallel.Devices.of_this_process(self.device_count)
        # One size for any number of images, so that the network compiles once.
        self._batch_size = len(self._devices.local) * (16 if runtime.on_cpu() else 256)
        self._network = Network(
            dataclasses.replace(self.architecture, class_count=0), self.preprocessing, Compute(self.dtype)
        )

    def embed(self, images: Sequence[ImageLike] | np.ndarray, *, flip: bool = False) -> Float[np.ndarray, "N D"]:
        """Embeds paths, PIL images or uint8 [H, W, 3] RGB arrays, with the preprocessing of training.

        With `flip`, each embedding is the mean of the image's and its mirror image's.
        """
        if isinstance(images, str | Path | Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
            raise ReidError("embed takes a list of images, or an [N, H, W, 3] array. Write embed([image]).")
        listed = list(images)

        def decode(start: int) -> UInt8[np.ndarray, "B H W 3"]:
            return np.stack([self._pixels(image) for image in listed[start : start + self._batch_size]])

        return self._embed(prefetched(decode, range(0, len(listed), self._batch_size)), len(listed), flip)

    def embed_records(self, records: Records, *, flip: bool = False) -> Float[np.ndarray, "N D"]:
        return self._embed(records.decode_in_batches(self.preprocessing.resize, self._batch_size), len(records), flip)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with whatever changes the embeddings: weights, preprocessing, precision or the network's code."""
        pixels = jax.ShapeDtypeStruct((1, *self.preprocessing.resize.shape), np.uint8)
        program = jax.jit(self._network.embed).lower(self._embedding_variables, pixels).as_text()
        weights = [files.digest(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(self._embedding_variables)]
        return files.fingerprint(program, weights, vars(self.preprocessing), jax.default_backend())

    @property
    def _embedding_variables(self) -> Tree:
        return {
            kind: {m: v for m, v in modules.items() if m != "classifier"} for kind, modules in self.variables.items()
        }

    @functools.cached_property
    def _device_variables(self) -> Tree:
        return self._devices.replicate(self._embedding_variables)

    def _embed(
        self, batches: Iterable[UInt8[np.ndarray, "B H W 3"]], count: int, flip: bool
    ) -> Float[np.ndarray, "N D"]:
        forward = _forward(self._network, self._devices, flip)
        embeddings = np.empty(
            (math.ceil(count / self._batch_size) * self._batch_size, _width(self._network)), np.float32
        )
        shares = embeddings.reshape(
            -1, len(self._devices.local), self._batch_size // len(self._devices.local), embeddings.shape[1]
        )
        running = None
        with progress_bar("embedding", count, delay=2) as bar:
            for number, batch in enumerate(batches):
                padded = np.pad(batch, [(0, self._batch_size - len(batch)), (0, 0), (0, 0), (0, 0)])
                # Fetching each batch only after the next has been sent keeps the device busy.
                finished, running = running, forward(self._device_variables, self._devices.split(padded))
                if finished is not None:
                    shares[number - 1] = finished
                bar.update(len(batch))
        if running is not None:
            shares[-1] = running
        return embeddings[:count]

    def _pixels(self, image: ImageLike) -> UInt8[np.ndarray, "H W 3"]:
        if isinstance(image, str | Path):
            return decoding.decode(Path(image).read_bytes(), str(image), self.preprocessing.resize)
        if not isinstance(image, Image.Image):
            array = np.asarray(image)
            if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3:
                raise ReidError(f"An image array must be uint8 [H, W, 3] RGB, not {array.dtype} {list(array.shape)}.")
            image = Image.fromarray(array)
        return decoding.to_pixels(ImageOps.exif_transpose(image), self.preprocessing.resize)


@functools.cache
def _width(network: Network) -> int:
    return network.embedding_width


@functools.cache
def _forward(network: Network, devices: parallel.Devices, flip: bool) -> Callable[[Tree, Tree], Tree]:
    """Cached, so that all the checkpoints of an architecture share one compiled program."""

    def embed(variables: Tree, pixels: UInt8[Array, "B H W 3"]) -> Float[Array, "B D"]:
        views = [pixels, pixels[:, :, ::-1]] if flip else [pixels]
        return jax.numpy.mean(jax.numpy.stack([network.embed(variables, view) for view in views]), axis=0)

    return devices.map_batch(embed)


def load(model: str | Path, *, step: int | None = None, precision: str = "auto", devices: int | None = None) -> Model:
    """Loads a run folder or an imported model.

    Args:
        step: A kept checkpoint. By default, the best by validation if the run was validated, or else the last.
        precision: "float32", "bfloat16", or "auto": bfloat16 on accelerators.
        devices: How many of this process's devices share each batch. By default, all.
    """
    runtime.keep_compiled_programs()
    folder = ModelFolder(Path(model).expanduser())
    step = folder.selected_step() if step is None else step
    stored = folder.architecture(), folder.preprocessing(), folder.variables(step), folder.trained_on()
    return Model(*stored, name=str(model), step=step, precision=precision, device_count=devices)
