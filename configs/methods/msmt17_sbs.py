"""fast-reid's SBS on MSMT17. Published: 83.9 rank-1 and 60.6 mAP."""

from ml_collections import ConfigDict

import reid_jax


def get_config() -> ConfigDict:
    config = reid_jax.recipe("market1501-sbs")
    config.data.train = ("msmt17",)
    config.sampler.steps_per_epoch = (
        509  # Its longer epochs make the 1,000 frozen and 2,000 warm-up steps fewer epochs.
    )
    config.optimizer.freeze_backbone_epochs = 2
    config.schedule.warmup_epochs = 4
    return config
