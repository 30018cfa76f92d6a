"""The warehouse paper's CycleGAN as its authors' saved settings have it."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("cyclegan")
    config.augment.zoom = 0.0
    config.loss.identity = 0.0
    config.schedule.steady_epochs = 0
    return config
