"""fast-reid's stronger baseline, SBS (He et al., 2020), on Market-1501. The method is this choice of settings.

Published: 95.7 rank-1 and 89.3 mAP, from IBN-Net's ImageNet weights. These are torchvision's, adapted to IBN.
"""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 60
    config.data.update(train=("market1501",), height=384, interpolation="bicubic")
    config.sampler.update(images_per_identity=16, steps_per_epoch=202)  # The training images over the batch size.
    config.augment.update(erase_with="mean", auto_augment=0.1)
    config.model.update(ibn="a", non_local=True, unpadded_stem_pool=True, pooling="gem", head="circle")
    config.loss.triplet.update(margin=0.0, soft=True, after_neck=True)
    config.optimizer.freeze_backbone_epochs = 5  # About 1,000 steps. The warm-up takes 2,000.
    config.schedule.update(warmup_epochs=10, warmup_start=0.1, steady_epochs=30, floor=0.002)
    config.run.checkpoint_every_epochs = 10
    return config
