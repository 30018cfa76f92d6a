"""High-throughput re-identification in JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from reid_jax.errors import ReidError

if TYPE_CHECKING:
    from reid_jax.benchmarking.evaluate import evaluate
    from reid_jax.benchmarking.score import score
    from reid_jax.config.recipes import recipe
    from reid_jax.data.audit import check_data
    from reid_jax.evaluation.protocols import Trials
    from reid_jax.evaluation.reranking import Rerank
    from reid_jax.inference.model import load
    from reid_jax.methods.launch import train
    from reid_jax.retrieval.calibration import calibrate
    from reid_jax.retrieval.export import export
    from reid_jax.retrieval.index import Index
    from reid_jax.studies.running import study
    from reid_jax.synthesis.generating import translate

__all__ = [
    "Index",
    "ReidError",
    "Rerank",
    "Trials",
    "calibrate",
    "check_data",
    "evaluate",
    "export",
    "load",
    "recipe",
    "score",
    "study",
    "train",
    "translate",
]

# Imported on first use, so that `reid --help` does not wait for JAX.
_MODULES = {
    "Index": "retrieval.index",
    "Rerank": "evaluation.reranking",
    "Trials": "evaluation.protocols",
    "calibrate": "retrieval.calibration",
    "check_data": "data.audit",
    "evaluate": "benchmarking.evaluate",
    "export": "retrieval.export",
    "load": "inference.model",
    "recipe": "config.recipes",
    "score": "benchmarking.score",
    "study": "studies.running",
    "train": "methods.launch",
    "translate": "synthesis.generating",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reid_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"reid_jax.{_MODULES[name]}"), name)
