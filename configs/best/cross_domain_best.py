"""DINOv2-base on all of Market-1501, for other cameras. Its target is a rank-1 of 50 on VIPeR.

The schedule is short and the colours vary more, so that it keeps what it knew and learns less of Market's cameras.
"""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-fast")
    config.epochs = 8
    config.data.update(test=("viper",), pool_splits=True)
    config.augment.update(erase=0.0, brightness=0.4, contrast=0.35, saturation=0.3, hue=0.02)
    config.model.backbone = "dinov2_base_patch14"
    config.optimizer.update(learning_rate=1e-4, layer_decay=0.75)
    config.run.checkpoint_every_epochs = 2
    return config
