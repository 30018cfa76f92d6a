"""Study files: Python files whose `get_study()` returns a `Study`."""

from pathlib import Path

from reid_jax.config.recipes import run_file
from reid_jax.errors import ReidError
from reid_jax.studies.description import Study, ViewStudy


def load_study(name: str | Path) -> Study | ViewStudy:
    """A bundled study, or that of a `.py` file."""
    study = run_file("study", name, "get_study")
    if not isinstance(study, Study | ViewStudy):
        raise ReidError(f"{name} must define get_study(), which returns a Study or a ViewStudy.")
    return study
