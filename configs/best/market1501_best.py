"""DINOv2-base on Market-1501, with large images and a long schedule. Its target is 95 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-fast")
    config.epochs = 60
    config.batch_size = 64
    config.data.update(height=336, width=168)
    config.augment.pad = 14
    config.model.backbone = "dinov2_base_patch14"
    config.optimizer.update(learning_rate=1e-4, frozen_layers=1)
    config.schedule.warmup_epochs = 3
    config.run.checkpoint_every_epochs = 10
    return config
