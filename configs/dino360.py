"""Dino360, the default model: a read-out of frozen DINOv2 features.

    python train.py --config=configs/dino360.py --config.data.pretrain=photos/train --config.data.validation=photos/val

That is the packaged `dino360` before its calibration: see docs/model-card.md. On two cores the features take four
minutes, once, and the run one more. It reaches CC 0.81 on photos/val. Variants follow a colon.

    finetune  adapts the packaged model to your own gaze data, given as data.labelled

docs/training.md explains every setting.
"""

from ml_collections import ConfigDict

from sal360_jax.configs import apply_variants

VARIANTS = {
    "finetune": {
        "init_from": "dino360",
        "steps": 100,
        "batch_size": 2,
        "log_every": 20,
        "validate_every": 50,
        "optimizer.learning_rate": 2e-4,
        "optimizer.warmup_steps": 10,
    },
}


def get_config(variants: str = "") -> ConfigDict:
    settings = {
        "network": "dino360",
        "seed": 0,
        "steps": 1200,
        "batch_size": 8,
        "log_every": 50,
        "validate_every": 1200,
        "checkpoint_every": 250,
        "checkpoint_gap": 60.0,  # The fewest seconds between checkpoints.
        "precision": "auto",
        "init_from": "",
        "data": {"pretrain": "", "labelled": "", "validation": "", "test": "", "projection": "auto"},
        "model": {
            "widths": (336, 560, 1120),
            "windows": (1, 2, 5),
            "rows": (168, 168, 252),
            "blocks": (3, 3, 3, 3),
            "width": 384,
            "channels": 64,
            "backbone": "dinov2",
        },
        "backbone": "published",  # The weights of model.backbone, which stay as they are.
        "dropout": 0.5,  # Of the features' channels.
        "optimizer": {
            "name": "adamw",
            "learning_rate": 2e-3,
            "momentum": 0.9,
            "weight_decay": 0.05,
            "poly_power": 1.0,
            "warmup_steps": 40,
            "clip_norm": 0.0,
            "custom": None,  # Or a function from the learning rate to any optax optimizer.
        },
        "loss": None,  # Or a function of (prediction, density, fixated).
        "pretrain_share": 0.8,  # If there are both photographs and panoramas.
    }
    return apply_variants(ConfigDict(settings), VARIANTS, variants)
