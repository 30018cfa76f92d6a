"""Studies: tables of runs, described as data."""

from reid_jax.studies.description import Best, Counts, DomainMap, Row, Study, Table
from reid_jax.studies.loading import load_study

__all__ = ["Best", "Counts", "DomainMap", "Row", "Study", "Table", "load_study"]
