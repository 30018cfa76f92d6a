"""TransReID on MSMT17. Published: 85.3 rank-1 and 67.8 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-transreid")
    config.data.train = ("msmt17",)
    return config
