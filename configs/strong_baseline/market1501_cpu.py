"""The strong baseline cut down for a CPU: ResNet-18, half-size images, five epochs."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 5
    config.data.update(train=("market1501",), height=128, width=64)
    config.augment.update(pad=5, erase=0.0)
    config.model.backbone = "resnet18"
    config.optimizer.learning_rate = 7e-4
    config.schedule.warmup_epochs = 1
    return config
