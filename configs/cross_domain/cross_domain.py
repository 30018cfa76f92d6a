"""The method of "Establishing a Strong Baseline for Cross-Domain Person ReID", on its fixed split."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-bnneck")
    config.data.update(
        train=("cuhk_sysu", "msmt17", "airport", "three_dpes"),
        test=("market1501", "dukemtmc_reid", "cuhk03", "prid2011", "viper", "grid"),
        pool_splits=True,
        multi_camera_only=True,
    )
    config.augment.erase = 0.0
    config.loss.centre.weight = 0.0
    return config
