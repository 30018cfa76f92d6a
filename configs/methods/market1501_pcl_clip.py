"""PCL-CLIP (Li and Gong, 2023) on Market-1501: CLIP's ViT-B, fine-tuned against a memory of centroids.

Published: 95.9 rank-1 and 91.4 mAP.
"""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 60
    config.batch_size = 256
    config.data.update(train=("market1501",), interpolation="bicubic", normalisation="half")
    config.sampler.update(images_per_identity=8, steps_per_epoch=200)
    config.model.backbone = "clip_base_patch16"
    config.model.options = {"projection": True}
    config.loss.identity.weight = 0.25
    config.loss.triplet.weight = 0.0
    config.loss.memory.weight = 1.0
    config.optimizer.update(name="sgd", frozen_names=("patch_embed",))
    config.schedule.update(warmup_epochs=10, warmup_start=0.1, decay="steps", milestones=(30, 50))
    config.run.checkpoint_every_epochs = 10
    return config
