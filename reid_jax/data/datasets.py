"""Opening whatever a user calls a dataset. TFDS takes a second to import, so paths do without it."""

from pathlib import Path

from reid_jax.data.folders import read_folder
from reid_jax.data.images import find_images
from reid_jax.data.manifests import read_manifest
from reid_jax.data.records import Dataset
from reid_jax.errors import ReidError

BUILDER_PREFIX = "builder:"


def open_dataset(name: str | Path) -> Dataset:
    """Opens a builder's name, an image folder or a CSV manifest."""
    if not _is_path(name):
        from reid_jax.data import prepared

        return prepared.read_prepared(str(name).removeprefix(BUILDER_PREFIX))
    path = Path(name).expanduser()
    if not path.exists():
        raise ReidError(f"There is no file or folder {name}.")
    return read_manifest(path) if path.is_file() else read_folder(path)


def why_unavailable(name: str) -> str | None:
    """How to get a dataset that cannot be opened without a download, or None if it can."""
    if _is_path(name):
        return None if Path(name).expanduser().exists() else "There is no such file or folder."
    from reid_jax.data import prepared

    builder = prepared.find_builder(name.removeprefix(BUILDER_PREFIX))
    if builder.is_at_hand():
        return None
    is_public = builder.release and builder.release.downloads
    return f"Run `reid data prepare {builder.typed_name}` to download it." if is_public else builder.how_to_get()


def _is_path(name: str | Path) -> bool:
    if isinstance(name, Path) or name.startswith(("/", ".", "~")) or Path(name).suffix.lower() in (".csv", ".tsv"):
        return True
    if not name or not Path(name).exists():
        return False
    from reid_jax.data import prepared

    try:
        builder = prepared.find_builder(name)
    except ReidError:
        return True
    if name.endswith("/") or Path(name).is_file():
        return True
    # A run's folder is often named after its dataset, and so is the folder that a dataset was prepared from.
    is_its_source = builder.is_prepared() and builder.provenance()["source"].startswith(str(Path(name).resolve()))
    if is_its_source or not find_images(Path(name)):
        return False
    raise ReidError(f"{name} is both a builder and a folder of images here. Write ./{name} or {BUILDER_PREFIX}{name}.")
