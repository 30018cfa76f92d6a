"""TransReID (He et al., 2021) on Market-1501: ViT-B with overlapping patches, SIE and JPM.

Published: 95.1 rank-1 and 89.0 mAP.
"""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 120
    config.data.update(train=("market1501",), interpolation="bicubic", normalisation="half")
    config.augment.erase_with = "noise"
    config.model.update(backbone="vit_base_patch16", weights="timm/vit_base_patch16_224.orig_in21k_ft_in1k")
    config.model.update(variant="transreid", neck="none")
    config.model.options = {"patch_stride": 12, "drop_path": 0.1}
    config.loss.identity.smoothing = 0.0
    config.loss.triplet.update(margin=0.0, soft=True)
    config.optimizer.update(name="sgd", learning_rate=0.008, weight_decay=1e-4, rate_scale={"bias": 2.0})
    config.schedule.update(warmup_epochs=5, floor=0.002)
    config.run.checkpoint_every_epochs = 10
    return config
