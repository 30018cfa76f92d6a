"""DINOv2-small on Market-1501, sized for about a minute on one H100. Its target is fast-reid's 86.1 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("finetune")
    config.epochs = 35
    config.batch_size = 128
    config.data.update(train=("market1501",), height=252, width=126)
    config.augment.pad = 10
    config.optimizer.layer_decay = 0.8
    config.run.update(checkpoint_every_epochs=35, score_before_training=False)
    return config
