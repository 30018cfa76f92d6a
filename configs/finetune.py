"""An ImageNet ResNet fine-tuned on your own images: `reid train finetune --data FOLDER_OR_CSV --workdir DIR`."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 12
    config.batch_size = 32
    config.data.update(height=128, width=128)
    config.augment.update(pad=6, brightness=0.2, contrast=0.15)
    config.model.backbone = "resnet18"
    config.schedule.warmup_epochs = 2
    config.run.score_before_training = True
    return config
