"""DINOv2-small on Market-1501, sized for about a minute on one H100. Its target is fast-reid's 86.1 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("finetune")
    config.epochs = 35
    config.batch_size = 128
    config.data.update(train=("market1501",), height=252, width=126)
    # A long schedule has time for erasing, for a classifier beside the proxies, and for more layers to learn.
    config.augment.update(pad=10, erase=0.5)
    config.loss.identity.weight = 0.25
    config.optimizer.update(learning_rate=2e-4, frozen_layers=3)
    config.run.update(checkpoint_every_epochs=35, score_before_training=False)
    return config
