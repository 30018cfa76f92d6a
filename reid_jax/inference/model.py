"""A model that is ready to embed images."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Bool, Float
from PIL import Image

from reid_jax.arrays import Inputs, Tree
from reid_jax.data import images as decoding
from reid_jax.data.labels import UNKNOWN, camera_numbers
from reid_jax.data.leaks import TrainedOn
from reid_jax.data.modalities import mirrored
from reid_jax.data.modality_sources import SOBEL
from reid_jax.data.records import Records
from reid_jax.errors import ReidError
from reid_jax.inference.batching import Inference, in_batches
from reid_jax.inference.quick_start import QuickStart
from reid_jax.models.layers import Compute
from reid_jax.models.network import EMBEDDING_MODULES, Architecture, Network, Preprocessing
from reid_jax.runtime import hardware, process
from reid_jax.storage import checkpoints
from reid_jax.storage.model_folder import ModelFolder, find_checkpoint, split_step
from reid_jax.storage.stored_sources import Sources, restore_sources
from reid_jax.utils import files, user_code
from reid_jax.utils.console import log, progress_bar
from reid_jax.utils.prefetch import prefetched

ImageLike = str | Path | Image.Image | np.ndarray
_MAKING_QUICK_START = threading.Lock()


@dataclasses.dataclass(eq=False)
class Model:
    """A trained network with its weights and preprocessing. `load` makes one from a folder."""

    architecture: Architecture
    preprocessing: Preprocessing
    variables: Tree = dataclasses.field(repr=False)
    trained_on: TrainedOn = dataclasses.field(default_factory=TrainedOn, repr=False)
    name: str = ""
    step: int = 0
    precision: str = "auto"
    device_count: int | None = None
    sources: Sources = dataclasses.field(default_factory=Sources, repr=False)
    folder: Path | None = None

    def __post_init__(self) -> None:
        self.dtype = self.architecture.dtype(self.precision, train=False)
        self._quick_start: QuickStart | None = None
        self._quick_start_path: Path | None = None
        self.network = Network(self.architecture, self.preprocessing, Compute(self.dtype))
        pixels = self.preprocessing.height * self.preprocessing.width
        self._inference = Inference(self.embedding_variables, pixels, self.network.compiler_options, self.device_count)
        self._batch_size = self._inference.batch_size
        self._decoders: dict[str, decoding.Decoder] = {"pixels": self.preprocessing.resize, **self.sources.by_modality}

    def embed(self, images: Sequence[ImageLike] | np.ndarray, *, flip: bool = False) -> Float[np.ndarray, "N D"]:
        """Embeds paths, PIL images or uint8 [H, W, 3] RGB arrays, with the preprocessing of training.

        With `flip`, each embedding is the mean of the image's and its mirror image's.
        """
        return self._embed_listed(self.listed(images), flip, None)

    def embed_and_digest(self, images: Sequence[ImageLike]) -> tuple[Float[np.ndarray, "N D"], list[int]]:
        """The embeddings, and a digest of the bytes that each came from: a file's, or else the pixels."""
        digests = [0] * len(images)
        return self._embed_listed(images, False, digests), digests

    def keep_weights(self) -> None:
        """Stops its run from ever deleting this checkpoint."""
        if self.folder:
            checkpoints.keep_for_good(ModelFolder(self.folder).checkpoints, self.step)

    def warm_up(self) -> None:
        """Compiles the programs for a few images and for full batches, so that no later call waits for that."""
        for count in (1, 2 * self._batch_size):
            inputs = {key: np.repeat(blank[None], count, 0) for key, blank in self.blank_inputs().items()}
            self._embed([inputs], count, flip=False)

    def start_from(self, quick_start: QuickStart | None, path: Path) -> None:
        """Uses `quick_start`. Without one, the first call with a few images makes it, and keeps it at `path`."""
        self._quick_start = quick_start
        self._quick_start_path = path
        if quick_start:
            self._inference.adopt(quick_start.program, _forward, self._blank_view(), self.network)
        else:
            self.identifier = self._current_identifier()

    @staticmethod
    def listed(images: Iterable[ImageLike]) -> list[ImageLike]:
        if isinstance(images, str | Path | Image.Image) or (isinstance(images, np.ndarray) and images.ndim == 3):
            raise ReidError("Give a list of images, or an [N, H, W, 3] array. For one image, write [image].")
        return list(images)

    def embed_records(self, records: Records, *, flip: bool = False) -> Float[np.ndarray, "N D"]:
        self.input_fingerprint(records)  # Refuses images whose edges or keypoints are missing.
        return self._embed(self.input_batches(records), len(records), flip)

    def input_batches(self, records: Records) -> Iterable[Inputs]:
        """What the network takes for `records`, a batch at a time."""
        batches: Iterable[Inputs] = records.decode_in_batches(self._decoders, self._batch_size)
        if self.architecture.cameras:
            numbers = self._camera_numbers(records)
            if strange := np.count_nonzero(numbers == UNKNOWN):
                log.info(
                    f"the model takes the camera, and does not know that of {strange:,} of {len(numbers):,} images"
                )
            cameras = in_batches(numbers, self._batch_size)
            batches = (inputs | {"camera": own} for inputs, own in zip(batches, cameras, strict=False))
        return batches

    def embed_rows(self, read: Callable[[np.ndarray], Inputs], count: int) -> Float[np.ndarray, "N D"]:
        """Embeds `count` images that are already decoded. `read` gives those of some rows."""
        return self._embed(prefetched(read, in_batches(np.arange(count), self._batch_size)), count, flip=False)

    @property
    def width(self) -> int:
        """The length D of an embedding."""
        return self._quick_start.width if self._quick_start else self.network.embedding_width

    def modality_kinds(self) -> dict[str, str]:
        """Where any edges and keypoints come from, as results name it."""
        derived = {"edges": SOBEL} if "edges" in self.architecture.modalities else {}
        return derived | {modality: source.kind for modality, source in self.sources.by_modality.items()}

    def input_fingerprint(self, records: Records) -> str:
        """A hash of all that the network reads of `records`: images, edges, keypoints and cameras."""
        self.sources.refuse_other_images(records.digest.tolist(), records.name.tolist())
        cameras = self._camera_numbers(records).tolist() if self.architecture.cameras else []
        return files.fingerprint(records.image_fingerprint(), self._source_fingerprints(records.name.tolist()), cameras)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of whatever decides the embeddings: weights, preprocessing, precision and the network's code."""
        inputs, _ = self._blank_view()
        program = jax.jit(self.network.embed).lower(self.embedding_variables, inputs).as_text()
        return files.fingerprint(program, self.identifier, jax.default_backend())

    @functools.cached_property
    def identifier(self) -> str:
        """A hash of the weights, architecture and preprocessing, which is the same on any machine.

        Indexes store it, so the way it is computed must never change.
        """
        return self._quick_start.identifier if self._quick_start else self._current_identifier()

    def _current_identifier(self) -> str:
        weights = [files.digest(np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(self.embedding_variables)]
        defaults = vars(Architecture(""))  # A later release's new fields must not count.
        settings = {key: value for key, value in vars(self.network.architecture).items() if value != defaults[key]}
        settings["backbone"] = Path(self.architecture.backbone).name
        return files.fingerprint(weights, settings, dataclasses.astuple(self.preprocessing)[:5])

    def blank_inputs(self) -> Inputs:
        """All-zero inputs for one image, without a batch axis."""
        return {key: decoder.blank for key, decoder in self._decoders.items()}

    @property
    def embedding_variables(self) -> Tree:
        return {
            kind: {name: tree for name, tree in modules.items() if name.startswith(EMBEDDING_MODULES)}
            for kind, modules in self.variables.items()
        }

    def _blank_view(self) -> tuple[Inputs, np.ndarray]:
        """A batch of one image, as `_forward` takes it."""
        return {key: blank[None] for key, blank in self.blank_inputs().items()}, np.zeros(1, bool)

    def _camera_numbers(self, records: Records) -> np.ndarray:
        return camera_numbers(records.camera_keys(), self.architecture.cameras)

    def _source_fingerprints(self, names: Sequence[str]) -> list[str]:
        return [source.fingerprint(names) for source in self.sources.by_modality.values()]

    def _embed_listed(
        self, images: Sequence[ImageLike], flip: bool, digests: list[int] | None
    ) -> Float[np.ndarray, "N D"]:
        self._source_fingerprints([image_name(image) for image in images])  # Refuses names that are ambiguous.

        def picture(row: int) -> tuple[Image.Image, str]:
            image, content = self._read(images[row])
            if digests is not None:
                digests[row] = files.digest(content or repr(image.size).encode() + image.tobytes())
            return image, image_name(images[row])

        def decode(start: int) -> Inputs:
            rows = range(start, min(start + self._batch_size, len(images)))
            return decoding.decode_all(map(picture, rows), self._decoders)

        return self._embed(prefetched(decode, range(0, len(images), self._batch_size)), len(images), flip)

    def _embed(self, batches: Iterable[Inputs], count: int, flip: bool) -> Float[np.ndarray, "N D"]:
        with _MAKING_QUICK_START:
            if self._quick_start_path and not self._quick_start and count and self._inference.is_few(count):
                self._make_quick_start(self._quick_start_path)
        embeddings = np.zeros((count, self.width), np.float32)
        # With `flip`, each batch runs twice, as it is and mirrored, and the two are averaged.
        sides = (False, True) if flip else (False,)
        views = ((inputs, np.full(len(inputs["pixels"]), side)) for inputs in batches for side in sides)
        with progress_bar("embedding", count, delay=2) as bar:
            for number, rows in enumerate(self._inference.run(_forward, views, self.network)):
                batch, side = divmod(number, len(sides))
                start = batch * self._batch_size
                embeddings[start : start + len(rows)] += rows / len(sides)
                bar.update(0 if side else len(rows))
        return embeddings

    def _make_quick_start(self, path: Path) -> None:
        self._quick_start_path = None
        if self._current_identifier() != self.identifier:  # Weights edited since loading are not the checkpoint's.
            return
        program = self._inference.traced(_forward, self._blank_view(), self.network)
        quick_start = QuickStart(self.variables, self.identifier, self.width, program)
        quick_start.write(path)
        # Through the file, so that this process compiles the very program that the next one looks for.
        self.start_from(QuickStart.read(path) or quick_start, path)

    def _read(self, image: ImageLike) -> tuple[Image.Image, bytes]:
        """The upright image, and the bytes of its file if it has one."""
        if isinstance(image, str | Path):
            content = Path(image).expanduser().read_bytes()
            self.sources.refuse_other_images(map(files.digest, [content]), [str(image)])
            return decoding.upright(content, str(image)), content
        if not isinstance(image, Image.Image):
            array = np.asarray(image)
            if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
                raise ReidError(f"An image array must be uint8 [H, W, 3] RGB, not {array.dtype} {list(array.shape)}.")
            image = Image.fromarray(array)
        return decoding.upright(image, "that was given"), b""


def image_name(image: ImageLike) -> str:
    """The full path of an image file, or the empty string for an image in memory."""
    return files.full_path(image) if isinstance(image, str | Path) else ""


def save_embeddings(model: Model, records: Records, path: Path, flip: bool) -> None:
    columns = {"names": records.name, "identities": records.identity, "cameras": records.camera}
    known = {name: column for name, column in columns.items() if (column != "").any()}
    with files.replacing(path) as file:
        embeddings = model.embed_records(records, flip=flip)
        np.savez(file, embeddings=embeddings, model=model.identifier, allow_pickle=False, **known)


def _forward(network: Network, variables: Tree, view: tuple[Inputs, Bool[Array, "B"]]) -> Float[Array, "B D"]:
    """Embeds a batch, mirrored if its flag is set. One program does both, so the weights are prepared once."""
    inputs, is_mirrored = view
    return network.embed(variables, jax.lax.cond(is_mirrored[0], mirrored, dict, inputs))


def load(
    model: str | Path,
    *,
    step: int | None = None,
    precision: str = "auto",
    devices: int | None = None,
    edges: str | Path | None = None,
    keypoints: str | Path | None = None,
) -> Model:
    """Loads a run folder or an imported model. FOLDER@STEP is another way to give `step`.

    Args:
        step: A kept checkpoint. By default, the best by validation if the run was validated, or else the last.
        precision: "float32", "bfloat16", or "auto": bfloat16 where that is faster and hardly moves the embeddings.
        devices: How many of this process's devices share each batch. By default, all.
        edges: Where the images' edge maps are, for a model that was trained on precomputed ones.
        keypoints: The same, for keypoints.
    """
    process.set_up()
    folder, step = find_checkpoint(model, step)
    architecture = folder.architecture()
    preprocessing = folder.preprocessing()
    given = {"edges": edges, "keypoints": keypoints}
    sources = restore_sources(folder.path, folder.source_paths(), architecture.modalities, preprocessing, given)
    path = _quick_start_path(folder, step, precision, devices)
    quick_start = QuickStart.read(path) if path else None
    variables = quick_start.variables if quick_start else folder.variables(step)
    loaded = Model(
        architecture,
        preprocessing,
        variables,
        trained_on=folder.trained_on(),
        name=split_step(model)[0],
        step=step,
        precision=precision,
        device_count=devices,
        sources=sources,
        folder=folder.path.resolve(),
    )
    if path:
        loaded.start_from(quick_start, path)
    return loaded


def _quick_start_path(folder: ModelFolder, step: int, precision: str, devices: int | None) -> Path | None:
    """Where the checkpoint's `QuickStart` is cached.

    There is none on accelerators or several devices, nor for a user's backbone, whose imports may change unseen.
    """
    architecture = folder.architecture()
    is_single_cpu = hardware.on_cpu() and (devices or jax.local_device_count()) == 1
    if not is_single_cpu or user_code.is_reference(architecture.backbone):
        return None
    dtype = architecture.dtype(precision, train=False)
    settings = architecture, folder.preprocessing(), folder.source_paths(), dtype, hardware.uses_onednn(dtype)
    return QuickStart.path_for((folder.checkpoints / str(step)).resolve(), *settings)
