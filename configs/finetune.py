"""DINOv2 fine-tuned on your own images: `reid train finetune --data FOLDER_OR_CSV --workdir DIR`."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 6
    config.batch_size = 32
    config.data.update(height=112, width=112)
    config.augment.update(pad=6, brightness=0.2, contrast=0.15)
    config.model.backbone = "dinov2_small_patch14"
    # The early layers must hardly move, and the new classifier must move fast.
    config.optimizer.update(name="adamw", learning_rate=3e-4, weight_decay=0.05, layer_decay=0.7)
    config.optimizer.rate_scale.head = 7.0
    config.schedule.warmup_epochs = 1
    config.run.score_before_training = True
    return config
