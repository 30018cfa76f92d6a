"""Embeddings on disk, named by the weights, the compiled network, the preprocessing and the images."""

import contextlib
import shutil

import numpy as np
from jaxtyping import Float

from reid_jax import files
from reid_jax.data.cache import DECODER_VERSION
from reid_jax.data.records import Records
from reid_jax.retrieval.model import Model

MAX_BYTES = 10 * 10**9
SPARE_BYTES = 10**9


def cached_embeddings(model: Model, records: Records, flip: bool) -> Float[np.ndarray, "N D"]:
    folder = files.cache_folder("embeddings")
    path = (
        folder / f"{files.fingerprint(model.fingerprint, flip, model.input_fingerprint(records), DECODER_VERSION)}.npy"
    )
    with contextlib.suppress(OSError, ValueError, EOFError):  # Absent or damaged: embed again.
        embeddings = np.load(path)
        path.touch()
        return embeddings
    embeddings = model.embed_records(records, flip=flip)
    # A cache must neither fill the disk nor cost anyone their result.
    with contextlib.suppress(OSError):
        if embeddings.nbytes < min(MAX_BYTES, shutil.disk_usage(folder).free - SPARE_BYTES):
            _make_room(embeddings.nbytes)
            with files.replacing(path) as file:
                np.save(file, embeddings)
    return embeddings


def _make_room(size: int) -> None:
    """Removes the entries that were used longest ago."""
    entries = {path: path.stat() for path in files.cache_folder("embeddings").iterdir()}
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        size += entries[path].st_size
        if size > MAX_BYTES:
            path.unlink()
