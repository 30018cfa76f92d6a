"""Getting at a dataset's original files: a download, an archive or an unpacked folder."""

import dataclasses
import hashlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import tensorflow_datasets as tfds

from reid_jax.console import log
from reid_jax.errors import ReidError


@dataclasses.dataclass(frozen=True)
class Release:
    """How a dataset's makers publish it.

    Attributes:
        archive: The file's name.
        folder: The top folder that it unpacks to.
        contents: Entries of that folder by which it is recognised.
        url: Where to download it, if it is public.
        md5: Checked on a download. A user's own copy may have been repacked.
    """

    archive: str
    folder: str
    contents: tuple[str, ...]
    url: str = ""
    md5: str = ""

    def find_in(self, folder: Path) -> Path | None:
        return next((path for name in (self.archive, self.folder) if (path := folder / name).exists()), None)


def download(release: Release, scratch: Path, destination: Path) -> Path:
    """Downloads the archive into the folder `destination`, once it is known to be the right file."""
    log.info("downloading %s", release.url)
    manager = tfds.download.DownloadManager(download_dir=scratch / "download")
    downloaded = Path(manager.download(release.url))
    with downloaded.open("rb") as file:
        md5 = hashlib.file_digest(file, "md5").hexdigest()
    if release.md5 and md5 != release.md5:
        raise OSError(f"the file received has MD5 {md5}, not {release.md5}")
    destination.mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(downloaded, destination / release.archive))


def unpacked_root(source: Path, contents: Sequence[str], scratch: Path) -> Path:
    """The folder in `source`, an archive or a folder, that holds `contents`."""
    if not source.exists():
        raise ReidError(f"{source} does not exist. Give the dataset's archive or its unpacked folder.")
    folder = source if source.is_dir() else _unpack(source, scratch / "unpacked")
    for depth in range(3):
        found = (path.parent for path in folder.glob("*/" * depth + contents[0]))
        roots = [
            root for root in found if "__MACOSX" not in root.parts and all((root / name).exists() for name in contents)
        ]
        if len(roots) > 1:
            raise ReidError(f"{source} holds {len(roots)} copies of the dataset. Give the folder of one.")
        if roots:
            return roots[0]
    raise ReidError(f"{source} is not this dataset, or not all of it: it must hold {', '.join(contents)}.")


def _unpack(archive: Path, folder: Path) -> Path:
    log.info("unpacking %s", archive)
    try:
        if archive.suffix.lower() == ".zip":
            shutil.unpack_archive(archive, folder, "zip")
        else:
            shutil.unpack_archive(archive, folder, filter="data")
    except (shutil.ReadError, zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise ReidError(
            f"Cannot unpack {archive}: {error}. It may be cut short, or be a saved web page. Download it again."
        ) from error
    return folder
