"""A map of how close datasets lie to each other."""

import importlib.util
import warnings

import numpy as np

from reid_jax.inference.embedding_cache import cached_embeddings
from reid_jax.inference.model import Model, load
from reid_jax.storage.starting_point import untrained_model
from reid_jax.studies.description import DomainMap, Row
from reid_jax.studies.planning import Plan
from reid_jax.training.components import build_architecture
from reid_jax.utils import files
from reid_jax.utils.console import log


def map_points(plan: Plan, section: DomainMap) -> dict[str, np.ndarray]:
    """[N, 2] points for each dataset at hand. Nothing, if there are not two of them or the model is not ready."""
    datasets = [dataset for name in section.datasets if (dataset := plan.dataset(name))]
    if not importlib.util.find_spec("umap"):
        plan.missing["umap-learn"] = f"'{section.title}' needs it: `pip install umap-learn`, which is the extra `umap`."
        return {}
    model = _model(plan, section.row) if len(datasets) >= 2 else None
    if not model:
        return {}
    samples = {}
    for dataset in datasets:
        records = dataset.all_records()
        people = np.flatnonzero(~records.is_distractor)
        samples[dataset.name] = records[np.sort(np.random.default_rng(0).permutation(people)[: section.images_each])]

    contents = [records.image_fingerprint() for records in samples.values()]
    path = plan.workdir / "maps" / f"{files.fingerprint(model.fingerprint, contents)}.npy"
    if not path.exists():
        log.info("drawing '%s'", section.title)
        points = _umap(np.concatenate([cached_embeddings(model, records, flip=False) for records in samples.values()]))
        path.parent.mkdir(exist_ok=True)
        with files.replacing(path) as file:
            np.save(file, points)
    ends = np.cumsum([len(records) for records in samples.values()])
    return dict(zip(samples, np.split(np.load(path), ends[:-1]), strict=True))


def _model(plan: Plan, row: Row | None) -> Model | None:
    if row:
        run = plan.runs_of(row)[0]
        return load(run.folder) if run.folder and run.is_trained() else None
    config = plan.config_of(Row(""))
    architecture, start = untrained_model(
        config.model.weights, build_architecture(config), config.data.height, config.data.width
    )
    return Model(architecture, start.preprocessing, start.variables)


def _umap(embeddings: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of an optional TensorFlow, and that a seed allows one thread.
        import umap

        return umap.UMAP(metric="cosine", random_state=0).fit_transform(embeddings)
