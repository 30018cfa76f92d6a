"""Writing results to files, in the format that each one's suffix names."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from reid_jax.data.records import TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.breakdowns import cameras_of
from reid_jax.evaluation.hits import TOP_HITS
from reid_jax.evaluation.labels import Labels
from reid_jax.evaluation.results import Result
from reid_jax.evaluation.scoring import Scoring
from reid_jax.reports import listings, tables
from reid_jax.utils import files

if TYPE_CHECKING:  # Scoring a file of embeddings should not wait for Flax.
    from reid_jax.inference.model import Model

type Name = str | Path
type ModelLoaders = Sequence[Callable[[], "Model"]]
TABLE_FORMATS = {
    ".json": lambda results: json.dumps([dict(result) for result in results], indent=1) + "\n",
    ".csv": tables.spreadsheet,
    ".md": tables.markdown,
    ".tex": tables.latex,
}


@dataclasses.dataclass(frozen=True)
class OutputFiles:
    """The files that `evaluate` or `score` is asked for."""

    outputs: list[Path]
    rankings: Path | None
    camera_pairs: Path | None
    by_camera_pair: bool

    @classmethod
    def checked(
        cls,
        outputs: Name | Sequence[Name],
        rankings: Name | None,
        camera_pairs: Name | bool,
        inputs: Sequence[Name] = (),
    ) -> Self:
        """Refuses a bad name, and a file that would replace another of them or one of the `inputs`."""
        listed = [outputs] if isinstance(outputs, str | Path) else outputs
        paths = [files.output_file(name, *TABLE_FORMATS, ".html") for name in listed]
        rankings_path = None if rankings is None else files.output_file(rankings, ".csv")
        pairs_path = files.output_file(camera_pairs, ".csv") if isinstance(camera_pairs, str | Path) else None
        written = [
            *{path.resolve() for path in paths},
            *(path.resolve() for path in (rankings_path, pairs_path) if path),
        ]
        read = {Path(name).expanduser().resolve() for name in inputs}
        for path in written:
            if path in read:
                raise ReidError(f"{path} is a dataset, and would be overwritten. Choose another output.")
            if written.count(path) > 1:
                raise ReidError(f"{path} is asked to hold two different tables. Give each a file of its own.")
        return cls(paths, rankings_path, pairs_path, bool(camera_pairs))

    def scoring(self, **options: Any) -> Scoring:
        """The `options`, and whatever else these files need."""
        options.setdefault("diagnose", any(path.suffix.lower() == ".html" for path in self.outputs))
        options.setdefault("by_camera_pair", self.by_camera_pair)
        if self.rankings and options.setdefault("top_hits", TOP_HITS) < 1:
            raise ReidError(f"The rankings need at least 1 top hit, not {options['top_hits']}.")
        return Scoring(**options)

    def require_cameras(self, queries: Sequence[Labels]) -> None:
        """Refuses camera pairs if none of the test sets with these `queries` has cameras."""
        if self.by_camera_pair and not cameras_of(*queries):
            raise ReidError("Scores by camera pair need cameras, and the data has none. Add them, or leave it out.")

    def write(
        self,
        results: Sequence[Result],
        test_sets: Sequence[TestSet] = (),
        pictures: bool | None = None,
        models: ModelLoaders = (),
    ) -> None:
        for path, as_csv in ((self.rankings, listings.rankings_csv), (self.camera_pairs, listings.camera_pairs_csv)):
            if path:
                files.write_text(path, as_csv(results))
        write_outputs(self.outputs, results, test_sets, pictures, models)


def write_outputs(
    paths: Sequence[Path],
    results: Sequence[Result],
    test_sets: Sequence[TestSet] = (),
    pictures: bool | None = None,
    models: ModelLoaders = (),
) -> None:
    """`models` has a function for each result that gives its model. Without them, a report's pictures have no maps."""
    for path in paths:
        if path.suffix.lower() == ".html":
            from reid_jax.reports.html import html_report  # Matplotlib is slow to import.

            illustrated = [s for s in test_sets if (s.dataset.may_show_pictures if pictures is None else pictures)]
            files.write_text(path, html_report(results, illustrated, models))
        else:
            files.write_text(path, TABLE_FORMATS[path.suffix.lower()](results))


def pictured_in_runs(test_sets: Sequence[TestSet]) -> list[TestSet]:
    """Run folders get passed around as models, so only synthetic people are pictured in them."""
    return [test_set for test_set in test_sets if test_set.dataset.origin == "demo"]
