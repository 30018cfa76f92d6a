"""The best model that two CPU cores train and test in a quarter of an hour: DINOv2-small, on small images."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 8
    config.batch_size = 32
    config.data.update(train=("market1501",), height=112, width=56)
    config.sampler.update(across_cameras=True, steps_per_epoch=104)
    config.augment.update(pad=4, erase=0.0, brightness=0.2, contrast=0.15)
    config.model.backbone = "dinov2_small_patch14"
    config.loss.update(identity={"weight": 0.0}, triplet={"weight": 0.0})
    config.loss.update(proxies={"weight": 1.0}, contrastive={"weight": 1.0})
    config.optimizer.update(name="adamw", learning_rate=1.2e-4, weight_decay=0.05, layer_decay=0.8, frozen_layers=5)
    config.optimizer.rate_scale.head = 7.0
    config.schedule.warmup_epochs = 1
    config.run.checkpoint_every_epochs = 8
    return config
