"""Opening whatever a user calls a dataset."""

from pathlib import Path

from reid_jax.data.folders import read_folder
from reid_jax.data.manifests import read_manifest
from reid_jax.data.records import Dataset


def open_dataset(name: str | Path) -> Dataset:
    """Opens a builder's name, an image folder or a CSV manifest.

    A builder's name wins over a folder of that name, such as a run's: write `./demo` for the folder.
    """
    path = Path(name).expanduser()
    if path.is_file():
        return read_manifest(path)
    if path.is_dir() and (isinstance(name, Path) or name.startswith(("/", ".", "~"))):
        return read_folder(path)

    from reid_jax.data import prepared  # TFDS takes a second to import.

    if path.is_dir() and path.parts[0] not in prepared.BUILDERS:
        return read_folder(path)
    return prepared.read_prepared(str(name))
