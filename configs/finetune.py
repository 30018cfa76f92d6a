"""DINOv2 fine-tuned on your own images: `reid train finetune --data FOLDER_OR_CSV --workdir DIR`."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 6
    config.batch_size = 32
    config.data.update(height=112, width=112)
    config.sampler.across_cameras = True
    config.augment.update(pad=6, erase=0.0, brightness=0.2, contrast=0.15)
    config.model.backbone = "dinov2_small_patch14"
    # In few steps, proxies teach far more than a classifier that starts at random.
    config.loss.update(identity={"weight": 0.0}, triplet={"weight": 0.0})
    config.loss.update(proxies={"weight": 1.0}, contrastive={"weight": 1.0})
    # Faster rates, or learning in the early layers, undo what DINOv2 knows.
    config.optimizer.update(name="adamw", learning_rate=1.5e-4, weight_decay=0.05, layer_decay=0.8, frozen_layers=5)
    config.optimizer.rate_scale.head = 7.0
    config.schedule.warmup_epochs = 1
    config.run.score_before_training = True
    return config
