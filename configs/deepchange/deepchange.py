"""DeepChange's training protocol, with a plain ResNet-50. `deepchange/1` to `deepchange/64` are the paper's rows."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe()
    config.epochs = 200  # A bound: early stopping ends the run.
    config.batch_size = 192
    config.data.update(train=("deepchange",), interpolation="bilinear")
    config.sampler.images_per_identity = 0
    config.augment.update(pad=0, erase=0.0)
    config.model.update(last_stride=2, neck="none")
    config.loss.identity.smoothing = 0.0
    config.loss.triplet.weight = 0.0
    config.optimizer.update(learning_rate=1e-4, weight_decay=0.0)
    config.schedule.update(decay="steps", milestones=tuple(range(20, 200, 20)))
    config.validation.update(every_epochs=1, patience_epochs=30)
    return config
