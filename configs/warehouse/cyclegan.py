"""The warehouse paper's CycleGAN as its text has it: Zhu et al.'s defaults, at 640×1280, from view C to view RL."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe(task="cyclegan")
    config.data.train = ("pallet_block502/paper",)
    config.augment.zoom = 1.0
    config.run.update(checkpoint_every_epochs=5, sample_every_epochs=5)
    return config
