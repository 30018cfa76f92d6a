"""The BNNeck strong baseline (Luo et al., "Bag of Tricks", 2019), with centre loss, on Market-1501.

Published: 94.5 rank-1 and 85.9 mAP.
"""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 120
    config.data.train = ("market1501",)
    config.loss.centre.weight = 5e-4
    config.schedule.update(warmup_epochs=10, decay="steps", milestones=(40, 70))
    config.run.checkpoint_every_epochs = 10
    return config
