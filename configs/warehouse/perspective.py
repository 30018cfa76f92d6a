"""The warehouse paper's classifier of centred and rotated views."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe(task="perspective")
    config.data.train = ("pallet_block502/paper",)
    config.run.checkpoint_every_epochs = 5
    return config
