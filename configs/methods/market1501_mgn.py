"""MGN (Wang et al., 2018), trained as in fast-reid, on Market-1501. Published: 95.8 rank-1 and 89.8 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-sbs")
    config.model.update(variant="mgn", non_local=False, pooling="default")
    return config
