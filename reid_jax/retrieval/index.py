"""A saved gallery: adding to it, removing from it, and searching it."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from reid_jax.arrays import Strings
from reid_jax.data.records import Records
from reid_jax.data.user_files import normalised_label
from reid_jax.errors import ReidError, some_of
from reid_jax.evaluation.distances import QUERY_BLOCKS
from reid_jax.evaluation.embeddings import checked_vectors
from reid_jax.inference.model import ImageLike, Model, image_name, load
from reid_jax.retrieval import operating_points
from reid_jax.retrieval.calibration_file import stored_calibration
from reid_jax.retrieval.gallery import Gallery
from reid_jax.storage.checkpoints import saved_steps
from reid_jax.storage.index_file import IndexFile, Items, ModelRecord, OperatingPoint, refuse_other_model
from reid_jax.storage.model_folder import ModelFolder
from reid_jax.utils import files
from reid_jax.utils.identities import JUNK, is_nobody

Images = Sequence[ImageLike] | np.ndarray | Records
Labels = Iterable[object] | str | int | None
MAX_TOP = 10_000


class Index:
    """The file at `path`, which the first `add` makes. It remembers its model, so later `model` may be left out.

    Threads may share one `Index`, and processes one file.
    """

    def __init__(self, path: str | Path, model: Model | str | Path | None = None, **loading: Any) -> None:
        self._file = IndexFile(Path(path).expanduser())
        self._given_model = model
        self._loading = loading
        self._model: Model | None = None
        self._gallery: Gallery | None = None
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        with self._lock:
            self._model = self._model or self._load_model()
            return self._model

    def add(self, images: Images, identities: Labels = None, cameras: Labels = None, names: Labels = None) -> int:
        """Adds images, and returns how many. One that is there already takes the new name and any new labels.

        Args:
            identities: With `cameras`: one for each image, or one text for all. They are kept as text. The
                identity "unknown" takes an image's name away.
            names: By default an image's full path. Images that are not files need them.
        """
        images = _listed(images)
        defaults = {"name": _names(images), "identity": "", "camera": ""}
        if isinstance(images, Records):
            defaults |= {"identity": images.identity, "camera": images.camera}
        given = {"name": names, "identity": identities, "camera": cameras}
        name, identity, camera = (
            _column(own if given[key] is None else given[key], len(images), key) for key, own in defaults.items()
        )
        if len(set(name) - {""}) < len(images):
            raise ReidError("Each image needs a name of its own. Give paths that differ, or names=.")

        self.model.keep_weights()
        if isinstance(images, Records):
            embeddings, digests = self._embedded(images), images.digest.tolist()
        else:
            embeddings, digests = self.model.embed_and_digest(images)
        hexadecimal = np.array([f"{digest:016x}" for digest in digests], str)
        items = _without_copies(Items(name, identity, camera, hexadecimal, _checked(embeddings)))
        with self._file.writing(_record_of(self.model)) as contents:
            contents.add(items)
            if not contents.operating_point() and (calibration := stored_calibration(self.model)):
                operating_points.adopt(contents, calibration)
            else:
                operating_points.note_changes(contents, len(items.name))
        return len(items.name)

    def remove(self, images: Sequence[str | Path] = (), identities: Labels = None) -> int:
        """Removes images by name, file or folder, and whole identities, and counts them. If any is absent, none go."""
        people = _column(identities, None, "identity")
        with self._file.writing() as contents:
            items = contents.items(embeddings=False)
            is_chosen = np.isin(items.identity, people)
            absent = np.setdiff1d(people, items.identity).tolist()
            digest_of = dict(zip(items.name.tolist(), items.digest.tolist(), strict=True))
            present = set(digest_of.values())
            names: set[str] = set()
            digests: set[str] = set()
            listed = [images] if isinstance(images, str | Path) else images
            for image in listed:
                name = str(image) if str(image) in digest_of else image_name(image)
                if name in digest_of:
                    names.add(name)
                    digests.add(digest_of[name])
                elif within := [own for own in digest_of if own.startswith(f"{name}/")]:
                    names.update(within)
                elif (digest := self._digest_of_file(name)) in present:  # It has been moved or renamed.
                    digests.add(digest)
                else:
                    absent.append(name)
            if absent:
                raise ReidError(f"{self._file.path} has no {some_of(absent)}, so nothing was removed.")
            is_chosen |= np.isin(items.name, list(names))
            is_chosen |= np.isin(items.digest, list(digests - {""}))
            contents.remove(items.name[is_chosen].tolist())
            operating_points.note_changes(contents, int(is_chosen.sum()))
        return int(is_chosen.sum())

    def items(self) -> Items:
        """The entries' names and labels, without their embeddings."""
        with self._file.reading() as contents:
            return contents.items(embeddings=False)

    def __len__(self) -> int:
        if not self._file.path.exists():
            return 0
        with self._file.reading() as contents:
            return contents.count()

    def search(
        self, images: Images, top: int = 5, cameras: Labels = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """For each image, its `top` most similar items as `hits`, among those of `cameras` if any are given.

        With an operating point, or a `threshold` in its place, `decision` is "match", with an `identity`, or "unknown".
        """
        images = _listed(images)
        self._search(np.zeros((0, 0)), [], top, cameras, threshold)  # Bad arguments are refused before the long part.
        return self._search(_checked(self._embedded(images)), _names(images), top, cameras, threshold)

    def _embedded(self, images: Any) -> Float[np.ndarray, "N D"]:
        """A model that takes the camera is not told it, so that an image embeds alike from a dataset and a file."""
        if isinstance(images, Records):
            return self.model.embed_records(images.without_cameras())
        return self.model.embed(images)

    def search_embeddings(
        self, embeddings: Float[np.ndarray, "Q D"], top: int = 5, cameras: Labels = None, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """Like `search`, for embeddings that `self.model.embed` gave."""
        vectors = np.asarray(embeddings)
        if vectors.ndim != 2 or vectors.shape[1] != self.model.width:
            raise ReidError(f"This index takes [Q, {self.model.width}] embeddings, not {list(vectors.shape)}.")
        return self._search(_checked(vectors), [""] * len(vectors), top, cameras, threshold)

    def warm_up(self, top: int = 5) -> None:
        """Compiles all that searching for the `top` hits needs, for any number of images."""
        self.model.warm_up()
        for count in QUERY_BLOCKS:
            self.search_embeddings(np.ones((count, self.model.width), np.float32), top, threshold=1)

    @property
    def operating_point(self) -> OperatingPoint | None:
        """The index's `false_match_rate` and present `threshold`. A later calibration does not replace them unasked."""
        return self._current_gallery().operating_point

    def adopt_calibration(self) -> None:
        """Gives up any operating point for the model's latest calibration."""
        if not (calibration := stored_calibration(self.model)):
            raise ReidError(f"The model of {self._file.path} is not calibrated. Run `reid calibrate`.")
        with self._file.writing(_record_of(self.model)) as contents:
            operating_points.adopt(contents, calibration)

    def check(self) -> None:
        """Refuses a file that is no index of this model."""
        with self._file.reading() as contents:
            refuse_other_model(self._file.path, contents.model(), _record_of(self.model))

    def _load_model(self) -> Model:
        present, model = self._file.model(), self._given_model
        if model is None:
            if not present:
                raise ReidError(f"{self._file.path} does not exist yet. Give the model with --model.")
            if not (present.path and Path(present.path).is_dir()):
                raise ReidError(
                    f"{self._file.path} was made with a model that is no longer at {present.path}. "
                    "Give the model with --model."
                )
            model = present.path
        loaded = model if isinstance(model, Model) else load(model, step=_indexed_step(model, present), **self._loading)
        if present:
            refuse_other_model(self._file.path, present, _record_of(loaded))
            with contextlib.suppress(ReidError):  # Searching needs only the weights in memory.
                loaded.keep_weights()
        return loaded

    def _search(
        self, queries: np.ndarray, names: Sequence[str], top: int, cameras: Labels, threshold: float | None
    ) -> list[dict[str, Any]]:
        if not 1 <= top <= MAX_TOP:
            raise ReidError(f"top is {top}, but it must be from 1 to {MAX_TOP:,}.")
        if threshold is not None and not -1 <= threshold <= 1:
            raise ReidError(f"The threshold is {threshold:g}, but a cosine similarity is from -1 to 1.")
        gallery = self._current_gallery()
        wanted = tuple(_column(cameras, None, "camera").tolist())
        gallery.require_cameras(wanted)
        if threshold is None and gallery.operating_point:
            threshold = gallery.operating_point.threshold
        results = gallery.search(queries, top, wanted, threshold)
        return [{"query": name} | result for name, result in zip(names, results, strict=True)]

    def _current_gallery(self) -> Gallery:
        with self._lock:
            gallery = self._read_gallery()
            if gallery.operating_point:
                return gallery
            calibration = stored_calibration(self.model)
            if not calibration:
                return gallery
            if not all(os.access(path, os.W_OK) for path in (self._file.path, self._file.path.parent)):
                with self._file.reading() as contents:
                    gallery.operating_point = operating_points.of(calibration, contents, self.model.folder)
                return gallery
            with self._file.writing(_record_of(self.model)) as contents:
                if not contents.operating_point():
                    operating_points.adopt(contents, calibration)
            return self._read_gallery()

    def _read_gallery(self) -> Gallery:
        model = _record_of(self.model)
        with self._file.reading() as contents:
            revision = contents.revision()
            if not self._gallery or self._gallery.revision != revision:
                refuse_other_model(self._file.path, contents.model(), model)
                point = contents.operating_point()
                if point and point.threshold is None:  # The model's folder may have turned up again.
                    point = operating_points.with_threshold(point, contents, self.model.folder)
                self._gallery = Gallery(revision, contents.items(), point)
        return self._gallery

    def _digest_of_file(self, name: str) -> str:
        is_image = Path(name).is_file() and not Path(name).samefile(self._file.path)
        return f"{files.digest(Path(name).read_bytes()):016x}" if is_image else "none"


def _without_copies(items: Items) -> Items:
    """The last of each image's copies, with the identity that any of them has."""
    rows: dict[str, int] = {}
    identity, camera = items.identity.copy(), items.camera.copy()
    for row, digest in enumerate(items.digest.tolist()):
        earlier = rows.get(digest, row)
        people = {identity[row], identity[earlier]} - {"", JUNK}
        if len(people) > 1:
            raise ReidError(
                f"{items.name[earlier]} and {items.name[row]} are the same image, but one is {identity[earlier]} and "
                f"the other {identity[row]}. Remove one of them. Nothing was added."
            )
        identity[row] = people.pop() if people else identity[row] or identity[earlier]
        camera[row] = camera[row] or camera[earlier]
        rows[digest] = row
    is_last = np.isin(np.arange(len(identity)), list(rows.values()))
    return dataclasses.replace(items, identity=identity, camera=camera)[is_last]


def _indexed_step(model: str | Path, present: ModelRecord | None) -> int | None:
    """The step that the index was made with, if the model's folder still has it.

    For FOLDER@STEP it is None, since no folder has that name, and so the step named there is loaded.
    """
    kept = saved_steps(ModelFolder(Path(model).expanduser()).checkpoints)
    return present.step if present and present.step in kept else None


def _record_of(model: Model) -> ModelRecord:
    return ModelRecord(model.identifier, str(model.folder or ""), model.step, model.width)


def _checked(vectors: np.ndarray) -> Float[np.ndarray, "N D"]:
    return checked_vectors(vectors, "The embeddings") if len(vectors) else vectors


def _listed(images: Images) -> Any:
    return images if isinstance(images, Records) else Model.listed(images)


def _names(images: Images) -> Any:
    return images.name.tolist() if isinstance(images, Records) else [image_name(image) for image in images]


def _column(values: Any, count: int | None, kind: str) -> Strings:
    """Labels as text, one for each of `count` images. Without a `count`, they are labels to look up."""
    if values is None:
        listed = []
    elif isinstance(values, str) or not isinstance(values, Iterable):
        listed = [values] if count is None else [values] * count
    else:
        listed = list(values)
    if count is None:
        return np.array([normalised_label(value) or str(value) for value in listed], str)
    if len(listed) != count:
        raise ReidError(f"There are {count:,} images, and a {kind} for {len(listed):,}.")
    if kind == "name":
        return np.array(["" if value is None else str(value) for value in listed], str)
    if kind == "identity":
        listed = [JUNK if _is_said_to_be_nobody(value) else value for value in listed]
    return np.array([normalised_label(value) for value in listed], str)


def _is_said_to_be_nobody(identity: object) -> bool:
    """Whether the label marks an image as nobody's. None, NaN and the empty string are merely missing labels."""
    return identity is not None and identity == identity and identity != "" and is_nobody(str(identity))
