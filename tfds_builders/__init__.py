"""TFDS builders for re-identification. Importing this package registers them with TFDS."""

import logging

import tensorflow_datasets as tfds

from tfds_builders.airport import Airport
from tfds_builders.builder import ReidBuilder
from tfds_builders.celeb_reid import CelebReid
from tfds_builders.cuhk01 import Cuhk01
from tfds_builders.cuhk02 import Cuhk02
from tfds_builders.cuhk03 import Cuhk03
from tfds_builders.cuhk_sysu import CuhkSysu
from tfds_builders.deepchange import Deepchange
from tfds_builders.demo import Demo
from tfds_builders.demo_blocks import DemoBlocks
from tfds_builders.dukemtmc_reid import DukemtmcReid
from tfds_builders.grid import Grid
from tfds_builders.ilids import Ilids
from tfds_builders.ltcc import Ltcc
from tfds_builders.market1501 import Market1501
from tfds_builders.msmt17 import Msmt17
from tfds_builders.nkup import Nkup
from tfds_builders.pallets import PalletBlock502, PalletBlock32965
from tfds_builders.prcc import Prcc
from tfds_builders.prid2011 import Prid2011
from tfds_builders.real28 import Real28
from tfds_builders.three_dpes import ThreeDpes
from tfds_builders.vehicles import Vehicles
from tfds_builders.veri776 import Veri776
from tfds_builders.viper import Viper

# Otherwise TFDS asks Google's servers for metadata and community datasets, and stalls offline.
tfds.core.utils.gcs_utils._is_gcs_disabled = True
tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
# TFDS warns of every dataset that is not yet prepared, and of every size of demo.
_FALSE_ALARMS = ("has no dataset_info.json", "Using custom data configuration: DemoConfig")
logging.getLogger("absl").addFilter(lambda record: not any(a in record.getMessage() for a in _FALSE_ALARMS))

BUILDERS: dict[str, type[ReidBuilder]] = {
    builder.name: builder
    for builder in (
        Demo,
        DemoBlocks,
        Vehicles,
        Market1501,
        DukemtmcReid,
        Cuhk01,
        Cuhk02,
        Cuhk03,
        Msmt17,
        CuhkSysu,
        Airport,
        ThreeDpes,
        Prid2011,
        Grid,
        Viper,
        Ilids,
        Deepchange,
        Ltcc,
        Prcc,
        Real28,
        Nkup,
        CelebReid,
        Veri776,
        PalletBlock502,
        PalletBlock32965,
    )
}
