"""The clothes-adversarial loss (Gu et al., 2022) on DeepChange. Any dataset with clothes labels will do."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 60
    config.data.update(train=("deepchange",), height=384, width=192)
    config.model.pooling = "max+average"
    config.loss.triplet.weight = 0.0
    config.loss.clothes.weight = 1.0
    config.schedule.update(decay="steps", milestones=(20, 40))
    return config
