"""TFDS builders for re-identification. Importing this package registers them with TFDS."""

import logging

import tensorflow_datasets as tfds

from tfds_builders.builder import ReidBuilder
from tfds_builders.demo import Demo
from tfds_builders.market1501 import Market1501

# Otherwise TFDS asks Google's servers for metadata and community datasets, and stalls offline.
tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
# TFDS warns of every dataset that is not yet prepared, and of every size of demo.
_FALSE_ALARMS = ("has no dataset_info.json", "Using custom data configuration: DemoConfig")
logging.getLogger("absl").addFilter(lambda record: not any(a in record.getMessage() for a in _FALSE_ALARMS))

BUILDERS: dict[str, type[ReidBuilder]] = {builder.name: builder for builder in (Demo, Market1501)}
