"""Every setting, with its default. Recipes state only how they differ."""

from typing import Any

from ml_collections import ConfigDict

from reid_jax.errors import unknown


def default_config(task: str = "reid") -> ConfigDict:
    """The settings of one kind of run."""
    if task not in TASKS:
        raise unknown("task", str(task), TASKS)
    shared = {
        "task": task,
        "seed": 0,
        "precision": "auto",  # "float32", "bfloat16", or "auto": bfloat16 where the hardware is faster in it.
    }
    return ConfigDict(shared | TASKS[task]()).lock()


def _run() -> dict[str, Any]:
    """The checkpoint settings of every task. They do not affect the weights, and may change when a run resumes."""
    return {
        "checkpoint_every_epochs": 1,
        "checkpoint_every_minutes": 10.0,
        "keep_checkpoints": 2,  # The latest ones, besides the best. 0 keeps all.
    }


def _reid() -> dict[str, Any]:
    return {
        "epochs": 30,
        "batch_size": 64,  # Over all devices.
        "data": {
            "train": (),  # Builders' names, image folders, CSV manifests, or your own FILE.py:NAME.
            "test": (),  # Empty: the test splits of the training datasets. ("none",): no testing.
            "pool_splits": False,  # Train on all splits of the training datasets, test identities included.
            "multi_camera_only": False,  # Leave out identities that only one camera saw, if there are cameras.
            "height": 256,
            "width": 128,
            "interpolation": "default",  # "bilinear", "bicubic", or "default": that of the starting weights.
            "normalisation": "default",  # That of the starting weights, or "half": a mean and deviation of 0.5.
            # These two are read only if model.modalities names them.
            "edges": "sobel",  # Or "forest", which downloads OpenCV's model; a copy of that; or a folder of maps.
            "keypoints": "",  # "rtmpose", which downloads it; an RTMPose .onnx; OpenPose's folder; or a COCO .json.
        },
        "sampler": {
            "images_per_identity": 4,  # K of a P×K batch. 0 shuffles images without regard to identity.
            "across_cameras": False,  # An identity's K images come from as many cameras as possible.
            "balance_sources": False,  # Each training dataset fills an equal share of every batch.
            "steps_per_epoch": 0,  # With 0, an epoch goes through the training images about once.
        },
        "augment": {
            "flip": 0.5,  # Probability.
            "zoom": 0.0,  # Probability of enlarging by an eighth and cropping back.
            "pad": 10,  # Pixels of black border before a random crop.
            "erase": 0.5,  # Probability of random erasing.
            "erase_with": "default",  # The strong baseline's colour. Or the "mean" colour, or "noise".
            "auto_augment": 0.0,  # Probability of AutoAugment's ImageNet policy.
            "brightness": 0.0,  # These three factors are drawn within this much of 1.
            "contrast": 0.0,
            "saturation": 0.0,
            "hue": 0.0,  # Fraction of the circle, each way.
        },
        "model": {
            "backbone": "resnet50",  # Or your own, as FILE.py:NAME.
            # "default" (the backbone's published weights), "none", a hub name, a file or a model folder.
            "weights": "default",
            "variant": "none",  # "transreid" for a ViT, or "mgn" for a ResNet.
            "options": {},  # Of the backbone and its variant, such as a ViT's patch_stride. See docs/models.md.
            "last_stride": 1,  # For ResNets and DenseNets. The published classifiers have 2.
            "ibn": "none",  # For ResNets, as are the next three. Instance normalisation as in IBN-Net: "a" or "b".
            "mixstyle": 0.0,  # Probability, for a batch, of mixing styles after the first two stages.
            "non_local": False,  # fast-reid's non-local blocks.
            "unpadded_stem_pool": False,  # fast-reid's first pool, which rounds up instead of padding.
            "last_relu": True,  # For DenseNets. ReIDCaps goes without.
            "modalities": ("rgb",),  # Any of "rgb", "grey", "edges" and "keypoints". Each gets a branch.
            "modality_weights": (),  # For ViTs: one for each image modality, to fuse their patches instead.
            # "average", "gem", "max+average", "stripes", or "default": the backbone's token, else the average.
            "pooling": "default",
            "parts": 4,  # How many stripes.
            "neck": "bnneck",  # Or "linear" (a layer, then batch norm), "dense" (that and a ReLU), or "none".
            "neck_width": 512,  # Of the linear and dense necks.
            "head": "linear",  # The classifier. Or "circle", "arcface", "pcb" or "reidcaps".
            "flip": False,  # An embedding is the sum of the image's and its mirror image's.
        },
        "loss": {  # A weight of 0 leaves a loss out.
            # `scale` and `margin` are for the circle and arcface heads.
            "identity": {"weight": 1.0, "smoothing": 0.1, "scale": 64.0, "margin": 0.35},
            # `soft` puts a softplus in place of the hinge. `after_neck` takes the embedding, not the pooled feature.
            "triplet": {"weight": 1.0, "margin": 0.3, "soft": False, "after_neck": False},
            "memory": {"weight": 0.0, "temperature": 0.05, "momentum": 0.2},  # PCL-CLIP's memory of centroids.
            "proxies": {"weight": 0.0, "temperature": 0.05, "momentum": 0.2},  # One for each identity and camera.
            "contrastive": {"weight": 0.0, "temperature": 0.1},  # Among the images of a batch.
            "centre": {"weight": 0.0, "learning_rate": 0.5},  # The centres have their own plain SGD.
            "capsule": {"weight": 0.0},  # Adds ReIDCaps's capsule layers, and their margin loss. They never decay.
            "clothes": {"weight": 0.0, "after_epochs": 25},  # The clothes-adversarial loss, CAL.
            # Your own: FILE.py:NAME, which is called with the network's outputs, the labels and any `options`.
            "custom": {"weight": 0.0, "function": "", "options": {}},
        },
        # Your own: FILE.py:NAME, which takes the training set's labels and any `options`, and returns a `Method`.
        "method": {"function": "", "options": {}},
        "optimizer": {
            "name": "adam",  # "adam" and "sgd" add decay to the gradient; "adamw" decouples it.
            "learning_rate": 3.5e-4,
            "weight_decay": 5e-4,
            "momentum": 0.9,  # Adam's β1.
            "rate_scale": {"backbone": 1.0, "head": 1.0, "bias": 1.0},  # The head is all but the backbone.
            # The bundled CNNs before ConvNeXt ignore these two.
            "layer_decay": 1.0,  # Each block has this share of the next one's rate.
            "frozen_layers": 0,  # So many first layers keep their pretrained weights: the stem, then each block.
            "frozen_names": (),  # The backbone's weights that have one of these in their names never learn.
            "freeze_backbone_epochs": 0,
            "average_from_epoch": 0,  # From 1: the model is the mean of all steps from this epoch on.
        },
        "schedule": {
            "warmup_epochs": 0,
            "warmup_start": 0.01,  # Fraction of the learning rate.
            "decay": "cosine",  # Or "steps", under which the rate changes only between epochs.
            "steady_epochs": 0,  # For "cosine": it begins after this epoch, or else after the warm-up.
            "floor": 0.0,  # For "cosine": the fraction of the learning rate that it ends at.
            "milestones": (),  # For "steps": epochs at which the rate is multiplied by `factor`.
            "factor": 0.1,
        },
        "validation": {
            "every_epochs": 0,  # Above 0, the best checkpoint by validation mAP becomes the run's model.
            "held_out": 0.0,  # Fraction of training identities to validate on, in place of `val` splits.
            "patience_epochs": 0,  # Above 0: stop once so many epochs have passed without a better mAP.
        },
        "run": _run()
        | {
            "rematerialise": False,  # Less memory, more time.
            "score_before_training": False,
        },
    }


def _two_domains() -> dict[str, Any]:
    return {
        "train": (),  # One dataset, or two plain folders: the source's and the target's.
        "source": "view=C",  # With one dataset: view=NAME or camera=NAME. With two folders: empty.
        "target": "view=RL",
        "height": 640,
        "width": 1280,
    }


def _cyclegan() -> dict[str, Any]:
    return {
        "epochs": 200,
        "batch_size": 1,  # Images of each domain, over all devices.
        "data": _two_domains(),
        "augment": {"flip": 0.0, "zoom": 0.0},  # Probabilities. A flip would turn a left view into a right one.
        # With `keep_brightness`, each output is scaled by its input's mean, which the first layer cancels.
        "generator": {"width": 64, "blocks": 9, "keep_brightness": False},
        "discriminator": {"width": 64, "pool": 50},  # The pool holds earlier fakes of each domain.
        "loss": {  # Weights. 0 leaves a loss out.
            "cycle": 10.0,
            "identity": 5.0,
            "paired": 0.0,  # The distance to each image's counterpart, for data that has pairs.
        },
        "optimizer": {"learning_rate": 2e-4, "momentum": 0.5},  # Adam, and its β1.
        "schedule": {"steady_epochs": 100},  # After these, the rate falls linearly to 0.
        "run": _run() | {"rematerialise": False, "sample_every_epochs": 1},
    }


def _perspective() -> dict[str, Any]:
    return {
        "epochs": 20,
        "batch_size": 1,
        "data": _two_domains() | {"test": ()},  # Empty: the test split of the training dataset.
        "classifier": {"width": 16, "hidden": 128},  # Filters of the first stage; units of the dense layer.
        "optimizer": {"learning_rate": 1e-3, "momentum": 0.9},
        "run": _run(),
    }


TASKS = {"reid": _reid, "cyclegan": _cyclegan, "perspective": _perspective}
