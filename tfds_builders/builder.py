"""What all builders share: array_record files, an index of labels, and safe preparation."""

import abc
import contextlib
import io
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds

from reid_jax import files
from reid_jax.console import log, progress_bar
from reid_jax.data.images import check_image
from reid_jax.errors import ReidError
from reid_jax.evaluation.protocols import PROTOCOLS, Protocol
from tfds_builders import schema, sources
from tfds_builders.schema import Example

Listing = Mapping[str, list[Example]]
PROVENANCE_FILE = "source.json"
# A copy this much smaller than the official one was cut down on purpose. A larger one has lost files.
SAMPLE_FRACTION = 0.1


class ReidBuilder(tfds.core.GeneratorBasedBuilder):
    """A dataset is its description below and `list_examples`. The class docstring's first line sums it up."""

    VERSION = tfds.core.Version("1.0.0")
    HOMEPAGE: ClassVar[str | None] = None
    CITATION: ClassVar[str] = ""
    TERMS: ClassVar[str]
    MAY_SHOW_PICTURES: ClassVar[bool] = False  # Whether the terms let a report hold its images.
    PROTOCOL: ClassVar[Protocol] = PROTOCOLS["cross-camera"]
    RELEASE: ClassVar[sources.Release | None] = None  # None for a generated dataset.
    OFFICIAL_IMAGE_COUNTS: ClassVar[Mapping[str, int]] = {}  # By split, without junk.

    def __init__(self, *, file_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(file_format=file_format or "array_record", **kwargs)
        self._listing: Listing = {}

    @abc.abstractmethod
    def list_examples(self, root: Path) -> Listing:
        """Every split's examples, in a fixed order, from the folder that holds `RELEASE.contents`."""

    def read_index(self, split: str) -> dict[str, np.ndarray]:
        """A split's labels and image digests as [N] columns in record order, without reading any image."""
        with np.load(Path(self.data_dir) / f"index-{split}.npz") as index:
            return dict(index)

    def provenance(self) -> dict[str, Any]:
        """The prepared data's `source` and `fingerprint`, and whether it is only a `sample`."""
        return files.read_json(Path(self.data_dir) / PROVENANCE_FILE)

    def download_and_prepare(
        self,
        *,
        source: str | Path | None = None,
        download_dir: str | Path | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        file_format: str | None = None,
    ) -> None:
        """Prepares the dataset from `source`, else from TFDS's manual folder, else from a download.

        Unlike other TFDS builders, it replaces prepared data that differs from the source. The old data stays
        until the new is complete.
        """
        if tfds.core.FileFormat.from_value(file_format or "array_record") != self.info.file_format:
            raise ReidError(f"{self.name} is stored as array_record only. Leave out file_format.")
        config = download_config or tfds.download.DownloadConfig()
        downloads = Path(download_dir or Path(self.data_dir_root) / "downloads")
        manual_folder = Path(config.manual_dir or downloads / "manual")
        source = source or (self.RELEASE.find_in(manual_folder) if self.RELEASE else None)
        force = config.download_mode.overwrite_dataset
        if self.is_prepared() and not source and not force:
            return

        scratch = Path(self.data_dir_root) / ".preparing" / self.info.full_name.replace("/", "-")
        scratch.parent.mkdir(parents=True, exist_ok=True)
        with files.waiting_lock(scratch.with_name(f"{scratch.name}.lock"), f"preparing {self.name}"):
            shutil.rmtree(scratch, ignore_errors=True)  # What a killed process left.
            scratch.mkdir()
            try:
                root = scratch
                if self.RELEASE:
                    source = Path(source or self._download(self.RELEASE, scratch, manual_folder)).resolve()
                    root = sources.unpacked_root(source, self.RELEASE.contents, scratch)
                if source or force or not self.is_prepared():
                    self._prepare(self.list_examples(root), str(source or "generated"), scratch, force)
            finally:
                shutil.rmtree(scratch)
            self.info.read_from_directory(self.data_dir)

    def _download(self, release: sources.Release, scratch: Path, manual_folder: Path) -> Path:
        try:
            return release.find_in(manual_folder) or sources.download(release, scratch, manual_folder)
        except (OSError, ValueError, tfds.download.DownloadError) as error:
            raise ReidError(
                f"Cannot download {self.name}: {error}\nGet {release.archive} from {self.HOMEPAGE} and put it "
                f"in {manual_folder}, or run `reid data prepare {self.name} --source PATH`.\nTerms: {self.TERMS}"
            ) from error

    def _prepare(self, listing: Listing, source: str, scratch: Path, force: bool) -> None:
        is_sample = self._check_counts(listing, source)
        if self.is_prepared() and not force:
            if _fingerprint(_index(listing)) == self.provenance()["fingerprint"]:
                log.info("%s is already prepared from the same images", self.name)
                return
            log.info("%s differs from the prepared %s, and replaces it", source, self.name)

        log.info("preparing %s in %s", self.info.full_name, self.data_dir)
        staged = type(self)(data_dir=scratch / "staged", config=self.builder_config)
        digests = staged._write_records(listing)
        index = _index(listing, digests)
        for split, columns in index.items():
            np.savez_compressed(Path(staged.data_dir) / f"index-{split}.npz", allow_pickle=False, **columns)
        provenance = {"source": source, "fingerprint": _fingerprint(index), "sample": is_sample}
        files.write_json(Path(staged.data_dir) / PROVENANCE_FILE, provenance)

        destination = Path(self.data_dir)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if self.builder_config:  # TFDS notes the default config beside the configs' folders.
            notes = Path(self.name, ".config")
            shutil.copytree(scratch / "staged" / notes, Path(self.data_dir_root) / notes, dirs_exist_ok=True)
        if destination.exists():
            destination.rename(scratch / "replaced")
        Path(staged.data_dir).rename(destination)

    def _check_counts(self, listing: Listing, source: str) -> bool:
        """Refuses an incomplete copy, whose scores would pass for official ones. True for a small sample."""
        if empty := [split for split, examples in listing.items() if not examples]:
            raise ReidError(f"{source} has no images for the split {empty[0]}.")
        official = self.OFFICIAL_IMAGE_COUNTS
        counts = {split: sum(example.role != "junk" for example in listing[split]) for split in official}
        if counts == official:
            return False
        found = "; ".join(
            f"{split} has {counts[split]:,} images, not {official[split]:,}"
            for split in official
            if counts[split] != official[split]
        )
        if sum(counts.values()) > SAMPLE_FRACTION * sum(official.values()):
            raise ReidError(
                f"{source} is not the official {self.name}: {found}. Get a complete copy. To use an altered "
                "one, give its folder's path wherever a dataset is asked for."
            )
        log.warning("%s is only a sample of %s, and results will say so: %s", source, self.name, found)
        return True

    def _write_records(self, listing: Listing) -> dict[str, int]:
        """Has TFDS write the records. Returns each image's digest, by name."""
        self._listing = listing
        self._digests: dict[str, int] = {}
        self._bar = progress_bar("preparing", sum(map(len, listing.values())))
        # TFDS's own messages go to standard output, and its bars fill log files.
        with self._bar, contextlib.redirect_stdout(io.StringIO()), _without_tfds_bars():
            super().download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        return self._digests

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=schema.features(),
            supervised_keys=("image", "identity"),
            homepage=self.HOMEPAGE,
            citation=self.CITATION,
            license=self.TERMS,
            disable_shuffling=True,  # Row i of the index is record i.
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator[Any]]:
        return {split: self._generate_examples(examples) for split, examples in self._listing.items()}

    def _generate_examples(self, examples: list[Example]) -> Iterator[tuple[int, dict[str, Any]]]:
        for row, example in enumerate(examples):
            image = example.read()
            check_image(image, example.name)
            self._digests[example.name] = files.digest(image)
            self._bar.update()
            yield row, {"image": io.BytesIO(image), **example.labels()}


@contextlib.contextmanager
def _without_tfds_bars() -> Iterator[None]:
    tfds.disable_progress_bar()
    try:
        yield
    finally:
        tfds.enable_progress_bar()


def _index(listing: Listing, digests: Mapping[str, int] | None = None) -> dict[str, dict[str, np.ndarray]]:
    index = {}
    for split, examples in listing.items():
        columns = {name: np.array([getattr(e, name) for e in examples]) for name in examples[0].labels()}
        known = [digests[e.name] if digests else files.digest(e.read()) for e in examples]
        index[split] = {**columns, "digest": np.array(known, np.uint64)}
    return index


def _fingerprint(index: Mapping[str, Mapping[str, np.ndarray]]) -> str:
    return files.fingerprint(
        {split: {name: column.tolist() for name, column in columns.items()} for split, columns in index.items()}
    )
