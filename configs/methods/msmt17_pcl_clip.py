"""PCL-CLIP on MSMT17. Published: 89.8 rank-1 and 76.1 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-pcl-clip")
    config.data.train = ("msmt17",)
    return config
