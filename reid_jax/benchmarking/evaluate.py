"""Evaluating checkpoints on datasets: each test set is embedded by each checkpoint, and then scored."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from reid_jax.data.datasets import open_dataset
from reid_jax.data.records import TestSet
from reid_jax.errors import ReidError
from reid_jax.evaluation.results import Result
from reid_jax.evaluation.scoring import Scoring, score_embeddings
from reid_jax.inference.model import Model, load
from reid_jax.inference.test_sets import embed_test_set, require_a_match
from reid_jax.reports.outputs import Name, OutputFiles
from reid_jax.runtime import hardware, parallel
from reid_jax.storage.model_folder import ModelFolder, split_step
from reid_jax.utils import files
from reid_jax.utils.console import log


def evaluate(
    models: Name | Model | Sequence[Name | Model],
    datasets: Name | Sequence[Name],
    *,
    split: str = "test",
    all_steps: bool = False,
    baseline: Name | Model | None = None,
    flip: bool = False,
    precision: str = "auto",
    devices: int | None = None,
    edges: Name | None = None,
    keypoints: Name | None = None,
    save_embeddings: Name | None = None,
    outputs: Sequence[Name] = (),
    rankings: Name | None = None,
    camera_pairs: Name | bool = False,
    pictures: bool | None = None,
    maps: bool = True,
    **scoring_options: Any,
) -> list[Result]:
    """Scores each checkpoint on each dataset, and returns one result for each pair.

    A pair that fails has an "error" in place of scores. If every pair fails, the errors are raised.

    Args:
        models: Model folders, `FOLDER@STEP` for a kept checkpoint, or loaded models.
        all_steps: Score every kept checkpoint of each folder.
        baseline: Scored first. Every other result gets its paired "difference" from this one.
        flip: Average each embedding with that of the mirror image.
        edges: Where the datasets' edge maps are, for models that were trained on precomputed ones.
        keypoints: The same, for keypoints.
        save_embeddings: A folder for files that `score` reads; or, for a single result, the `.npz` file.
        outputs: Files to write, by suffix: .json, .csv, .md, .tex or .html.
        rankings: A .csv file for each query's AP, first true match and `top_hits`.
        camera_pairs: True adds "camera_pairs" to each result. The name of a .csv file also writes them.
        pictures: Whether an HTML report shows images. By default it does unless the dataset's terms forbid it.
        maps: Whether each of those images has a map of the model's attention or activation.
        scoring_options: The attributes of `Scoring`.
    """
    output_files = OutputFiles.checked(outputs, rankings, camera_pairs, inputs=_listed(datasets))
    scoring = output_files.scoring(**scoring_options)
    # These two are called for their errors, so that a bad option is refused before any work.
    hardware.compute_dtype(precision)
    parallel.Devices.of_this_process(devices)
    test_sets = [open_dataset(name).test_set(split) for name in _listed(datasets)]
    for test_set in test_sets:
        require_a_match(test_set, scoring.protocol_over(test_set.protocol))
    output_files.require_cameras([test_set.labels()[0] for test_set in test_sets])
    checkpoints = [checkpoint for model in _listed(models) for checkpoint in _checkpoints(model, all_steps)]
    if baseline is not None:
        [first] = _checkpoints(baseline, all_steps=False)
        checkpoints = [first, *(checkpoint for checkpoint in checkpoints if checkpoint != first)]
    saved = Path(save_embeddings).expanduser() if save_embeddings else None
    if saved and saved.suffix == ".npz" and len(checkpoints) * len(test_sets) > 1:
        raise ReidError(f"There are several results to save, so give a folder and not the file {saved}.")

    results: list[Result] = []
    loader = functools.partial(load, precision=precision, devices=devices, edges=edges, keypoints=keypoints)
    for checkpoint in checkpoints:
        results += _evaluate_checkpoint(checkpoint, loader, test_sets, scoring, flip, saved)
    if all("error" in result for result in results):
        distinct_errors = dict.fromkeys(result["error"] for result in results)
        raise ReidError("\n".join(distinct_errors) or "Give a model and a dataset.")
    if baseline is not None:
        for row in range(len(test_sets), len(results)):
            reference = results[row % len(test_sets)]  # The baseline's results come first, one for each test set.
            if results[row].queries and reference.queries:
                results[row] = results[row].compared_with(reference)
    # A report loads each model again for its maps, since all of them at once might not fit in memory.
    loaders = [functools.partial(checkpoint.loaded, loader) for checkpoint in checkpoints for _ in test_sets]
    output_files.write(results, test_sets, pictures, loaders if maps else ())
    return results


@dataclasses.dataclass(frozen=True)
class _Checkpoint:
    model: str | Model
    step: int | None = None

    def loaded(self, loader: Callable[..., Model]) -> Model:
        return self.model if isinstance(self.model, Model) else loader(self.model, step=self.step)


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | Path | Model) else list(value)


def _checkpoints(model: Name | Model, all_steps: bool) -> list[_Checkpoint]:
    """The checkpoints that one of `evaluate`'s models stands for."""
    if isinstance(model, Model):
        return [_Checkpoint(model, model.step)]
    name, step = split_step(model)
    if step is not None:
        return [_Checkpoint(str(Path(name)), step)]
    folder = ModelFolder(Path(model).expanduser())
    try:
        steps: Sequence[int | None] = folder.steps() if all_steps else [folder.selected_step()]
    except (ReidError, OSError):
        steps = [None]  # Loading it will say what is wrong.
    return [_Checkpoint(str(Path(model)), step) for step in steps]


def _evaluate_checkpoint(
    checkpoint: _Checkpoint,
    loader: Callable[..., Model],
    test_sets: Sequence[TestSet],
    scoring: Scoring,
    flip: bool,
    saved: Path | None,
) -> Iterator[Result]:
    """Yields a result for each test set. The checkpoint is loaded once."""
    model = checkpoint.model
    name = model.name if isinstance(model, Model) else model
    for test_set in test_sets:
        try:
            if not isinstance(model, Model):
                model = checkpoint.loaded(loader)
            log.info("scoring %s, step %d, on %s", name, model.step, test_set.name)
            embeddings = embed_test_set(model, test_set, flip=flip)
            embeddings = dataclasses.replace(embeddings, protocol=scoring.protocol_over(embeddings.protocol))
            result = score_embeddings(embeddings, scoring)
            if saved:
                path = saved if saved.suffix == ".npz" else saved / _file_name(result)
                path.parent.mkdir(parents=True, exist_ok=True)
                embeddings.save(path)
                result = result.adding(file=str(path))
            yield result
        except Exception as error:  # A damaged folder can fail in any way, and must not cost the other results.
            cause = str(error) if isinstance(error, ReidError | OSError) else f"{name} cannot be used: {error!r}"
            yield Result({"model": name, "step": checkpoint.step, "dataset": test_set.name, "error": cause})


def _file_name(result: Result) -> str:
    readable = f"{Path(result['model']).name[-60:]}-{result['step']}-{Path(result['dataset']).name[-60:]}"
    unique = files.fingerprint([result[key] for key in ("model", "dataset", "fingerprint", "flip")])[:6]
    return re.sub(r"[^\w-]+", "_", f"{readable}-{unique}") + ".npz"
