"""VFNet, as in the paper.

    python train.py --config=configs/vfnet.py --config.data.labelled=Salient360 --config.data.unlabelled=360-SOD

Variants follow a colon and combine with commas, as in configs/vfnet.py:quick,ac.

    quick     a small network with no download, for a first look: a few minutes on two cores
    short     700 steps, for about 15 panoramas: 75 minutes on two cores, and CC 0.62 on the test of docs/papers.md
    shipped   the packaged `vfnet` model: see docs/model-card.md
    finetune  adapts the packaged model to your own gaze data
    dinov2    on a frozen DINOv2 backbone, in place of the ResNet
    ac, mc, no_dropview, no_multilevel, no_bootstrap, no_unlabelled   the ablations of Table 2

docs/training.md explains every setting, and docs/benchmarks.md has run times.
"""

from ml_collections import ConfigDict

from sal360_jax.configs import apply_variants

PERTURBATIONS = ("dropout", "spatial_dropout", "drop_block", "feature_drop", "feature_noise", "drop_view")
_FROZEN_ADAMW = {
    "freeze_backbone": True,
    "augment.yaw": True,
    "bootstrap_threshold": 1.0,
    "new_layer_rate_factor": 1.0,
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.05,
}
VARIANTS = {
    "quick": {
        "steps": 300,
        "log_every": 25,
        "validate_every": 100,
        "checkpoint_every": 100,
        "checkpoint_gap": 0.0,
        "backbone": "",
        "model.height": 64,
        "model.blocks": (1, 1, 1, 1),
        "model.width": 16,
        "model.channels": 16,
        "model.initial_logit": -2.0,
        "new_layer_rate_factor": 1.0,
        "optimizer.name": "adamw",
        "optimizer.learning_rate": 5e-3,
        "optimizer.warmup_steps": 10,
    },
    # About the paper's 40 passes, over 61 unlabelled panoramas. Turning them makes up for having few with labels.
    "short": {"steps": 700, "checkpoint_every": 25, "augment.yaw": True},
    "shipped": {
        **_FROZEN_ADAMW,
        "steps": 2000,
        "batch_size": 2,
        "validate_every": 500,
        "checkpoint_every": 500,
        "model.wrap": True,
        "model.equator_bias": 35.0,
        "model.initial_logit": -2.0,
        "optimizer.learning_rate": 2e-3,
    },
    "finetune": {
        **_FROZEN_ADAMW,
        "init_from": "vfnet",
        "steps": 300,
        "validate_every": 50,
        "checkpoint_every": 50,
        "optimizer.learning_rate": 3e-4,
        "optimizer.warmup_steps": 20,
    },
    "dinov2": {
        **_FROZEN_ADAMW,
        "backbone": "published",
        "model.backbone": "dinov2",
        "model.blocks": (3, 3, 3, 3),
        "model.width": 384,
    },
    "ac": {"model.fusion": "ac"},
    "mc": {"model.fusion": "mc"},
    "no_dropview": {"consistency.perturbations": PERTURBATIONS[:-1]},
    "no_multilevel": {"consistency.multilevel": False},
    "no_bootstrap": {"bootstrap_threshold": 1.0},
    "no_unlabelled": {"consistency.weight": 0.0},
}


def get_config(variants: str = "") -> ConfigDict:
    settings = {
        "network": "vfnet",
        "seed": 0,
        "steps": 5000,  # 40 passes over 500 unlabelled images.
        "batch_size": 4,  # Of labelled images, and as many unlabelled ones.
        "log_every": 20,
        "validate_every": 500,
        "checkpoint_every": 250,
        "checkpoint_gap": 60.0,  # The fewest seconds between checkpoints. A GPU takes those steps in a few.
        "precision": "auto",
        "init_from": "",
        "data": {"labelled": "", "unlabelled": "", "pretrain": "", "validation": "", "test": "", "projection": "auto"},
        "model": {
            "height": 256,
            "blocks": (3, 4, 6, 3),
            "width": 64,
            "channels": 64,
            "fusion": "vfai",
            "wrap": False,
            "equator_bias": 0.0,
            "initial_logit": 0.0,
            "backbone": "resnet",
        },
        "backbone": "imagenet",  # The first weights of model.backbone.
        "freeze_backbone": False,
        "optimizer": {
            "name": "sgd",
            "learning_rate": 1e-3,
            "momentum": 0.9,
            "weight_decay": 1e-4,
            "poly_power": 0.9,
            "warmup_steps": 50,
            "clip_norm": 5.0,
            "custom": None,  # Or a function from the learning rate to any optax optimizer.
        },
        "loss": None,  # Or a function of (prediction, density, fixated), in place of Eq. 10.
        "new_layer_rate_factor": 10.0,
        "bootstrap_threshold": 0.7,  # λ of Eq. 11.
        "consistency": {"weight": 1.0, "ramp": 0.2, "perturbations": PERTURBATIONS, "multilevel": True},
        "augment": {"flip": True, "yaw": False},
        # The paper has no pre-training. These two matter only with data.pretrain.
        "pretrain_share": 0.5,
        "photo_wall": {"zoom": (0.7, 1.4), "contrast": 0.8},
    }
    return apply_variants(ConfigDict(settings), VARIANTS, variants)
