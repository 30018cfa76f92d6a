"""A model folder's thresholds. Each holds only for the weights that it was found for."""

from typing import Any

from reid_jax import files
from reid_jax.retrieval.model import Model
from reid_jax.training.model_folder import FORMAT_VERSION, read_versioned

FILE_NAME = "calibration.json"


def stored_calibration(model: Model) -> dict[str, Any] | None:
    return _by_model(model).get(model.identifier)


def store_calibration(model: Model, calibration: dict[str, Any]) -> None:
    if model.folder:
        by_model = _by_model(model) | {model.identifier: calibration}
        files.write_json(model.folder / FILE_NAME, {"format_version": FORMAT_VERSION, "by_model": by_model})


def _by_model(model: Model) -> dict[str, Any]:
    path = model.folder and model.folder / FILE_NAME
    return read_versioned(path)["by_model"] if path and path.exists() else {}
