"""MGN (Wang et al., 2018), trained as in fast-reid, on MSMT17. Published: 85.1 rank-1 and 65.4 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("msmt17-sbs")
    config.model.update(variant="mgn", non_local=False, pooling="default")
    return config
