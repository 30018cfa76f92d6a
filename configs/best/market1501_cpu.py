"""DINOv2-small on small images, sized for two CPU cores to train and test in about a quarter of an hour."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("finetune")
    config.epochs = 8
    config.data.update(train=("market1501",), height=112, width=56)
    config.sampler.steps_per_epoch = 104  # So that training takes as long on any data.
    config.augment.pad = 4
    config.optimizer.learning_rate = 1.2e-4
    config.run.update(checkpoint_every_epochs=8, score_before_training=False)
    return config
