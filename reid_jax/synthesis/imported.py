"""A folder of images that were generated elsewhere, in the place of a generator."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from reid_jax.data.by_name import ByName
from reid_jax.data.datasets import open_dataset
from reid_jax.data.images import find_images, upright
from reid_jax.data.manifests import ANCESTRY_FILE
from reid_jax.data.records import Records
from reid_jax.errors import ReidError
from reid_jax.synthesis.translators import Copy, Pixels
from reid_jax.utils import files

# What generators append to a source's name, before their own suffix.
APPENDED = re.compile(r"(\.jpe?g|\.png|_fake(_[AB])?|_generated)+(?=\.\w+$)", re.IGNORECASE)


@dataclasses.dataclass(eq=False)
class Imported(Copy):
    """A translator that reads its outputs from `folder`.

    A source that has no image there is copied, and so counts as collapsed: such folders leave collapsed images out.
    """

    folder: Path
    _found: dict[str, list[Path | None]] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def paths(self, sources: Records) -> list[Path | None]:
        """The path of each source's generated image, or None where it has none. The folder is searched once."""
        key = files.fingerprint(sources.name.tolist(), sources.image_fingerprint())
        if key not in self._found:
            self._found[key] = self._search(sources)
        return self._found[key]

    def _search(self, sources: Records) -> list[Path | None]:
        if not self.folder.is_dir():
            raise ReidError(f"{self.folder} is not a folder of generated images.")
        is_ours = (self.folder / ANCESTRY_FILE).exists() and (self.folder / "manifest.csv").exists()
        names = self._listed_names(sources) if is_ours else self._matching_names(sources)
        paths = [self.folder / name if name else None for name in names]
        self._refuse_other_pictures(sources, paths)
        return paths

    def translate_records(self, records: Records) -> Iterator[tuple[Pixels, Pixels]]:
        paths = iter(self.paths(records))
        for inputs in self.batches_of(records):
            outputs = inputs.copy()
            for row, path in enumerate(itertools.islice(paths, len(inputs))):
                if path:
                    outputs[row] = self.resize(upright(path.read_bytes(), str(path)), str(path))
            yield inputs, outputs

    def _listed_names(self, sources: Records) -> list[str | None]:
        """Each source's image according to the manifest that `reid translate` wrote."""
        made = open_dataset(self.folder / "manifest.csv").all_records()
        by_source = dict(zip(made.source_digest.tolist(), made.name.tolist(), strict=True))
        names = [by_source.get(digest) for digest in sources.digest.tolist()]
        if not any(names):
            raise ReidError(f"{self.folder} was made from other images. Give `reid translate` the study's --split.")
        return names

    def _matching_names(self, sources: Records) -> list[str | None]:
        images = find_images(self.folder)
        top = Path(os.path.commonpath([Path(name).parent for name in images] or [Path()]))  # Such as `images`.
        by_key = {APPENDED.sub("", Path(name).relative_to(top).as_posix()): name for name in images}
        if len(by_key) < len(images):
            raise ReidError(f"{self.folder} has several images for one source, such as NAME and NAME_fake. Keep one.")
        keys = ByName(by_key, self.folder).find_all(sources.name.tolist())
        if not any(keys):
            raise ReidError(f"No image in {self.folder} is named like its source, such as {sources.name[0]}.")
        return [by_key[key] if key else None for key in keys]

    def _refuse_other_pictures(self, sources: Records, paths: list[Path | None]) -> None:
        """Refuses copies of the inputs, and strips of input beside output, which generators save under such names."""
        found = {row: path for row, path in enumerate(paths) if path}
        if all(files.digest(path.read_bytes()) == sources.digest[row] for row, path in found.items()):
            raise ReidError(f"The images in {self.folder} are the sources themselves. Give the folder of outputs.")
        row, path = next(iter(found.items()))
        made = upright(path.read_bytes(), str(path))
        source, _ = next(sources[row : row + 1].pictures())
        if made.width / made.height > 1.9 * source.width / source.height:
            raise ReidError(f"{path} is far wider than its source, like several images in a row. Give only outputs.")
