"""PCB (Sun et al., "Beyond Part Models", 2018) with four stripes, as torchreid's PCB_P4, on Market-1501."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 60
    config.data.update(train=("market1501",), height=384, width=128)
    config.sampler.images_per_identity = 0
    config.augment.update(pad=0, erase=0.0)
    config.model.update(pooling="stripes", head="pcb", neck="none")
    config.loss.triplet.weight = 0.0
    config.optimizer.update(name="sgd", learning_rate=0.1, rate_scale={"backbone": 0.1})
    config.schedule.update(decay="steps", milestones=(40,))
    config.run.checkpoint_every_epochs = 5
    return config
