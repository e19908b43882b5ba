"""MRGAN360, as in the paper.

    python train.py --config=configs/mrgan360.py --config.data.pretrain=SALICON --config.data.labelled=Salient360

Variants follow a colon and combine with commas, as in configs/mrgan360.py:quick,lstm.

    quick             a small network, for a first look: a few minutes on two cores
    short             300 adversarial steps from the packaged model, for about 15 panoramas: up to an hour on two
                      cores, and CC 0.48 on the test of docs/papers.md, or 0.64 with the latitude prior
    shipped           the packaged `mrgan360` model: see docs/model-card.md
    no_discriminator  Table II
    rnn, lstm         other cells in place of the ConvGRU

docs/training.md explains every setting, and docs/benchmarks.md has run times.
"""

from ml_collections import ConfigDict

from sal360_jax.configs import apply_variants

VARIANTS = {
    "quick": {
        "steps": 800,
        "log_every": 50,
        "validate_every": 400,
        "checkpoint_every": 200,
        "checkpoint_gap": 0.0,
        "test_views": 54,
        "model.view_height": 24,
        "model.view_width": 32,
        "model.channels": 16,
        "model.dilations": (1, 2, 4),
        "model.stages": 3,
        "discriminator_width": 8,
        "pretrain_optimizer.learning_rate": 3e-3,
        "optimizer.learning_rate": 2e-3,
        "optimizer.poly_power": 0.9,
        "optimizer.clip_norm": 5.0,
    },
    # The generator's rates add up to about those of the paper's 100 passes, over 15 panoramas.
    "short": {
        "init_from": "mrgan360",
        "steps": 300,
        "batch_size": 2,
        "log_every": 25,
        "checkpoint_every": 5,
        "test_views": 18,
        "optimizer.learning_rate": 4e-4,
        "optimizer.poly_power": 0.9,
        "optimizer.warmup_steps": 10,
        "discriminator_rate_factor": 0.025,  # The paper's rate, on average. At the generator's, its loss swings widely.
    },
    "shipped": {"steps": 12000, "validate_every": 2000, "model.equator_bias": 20.0},
    "no_discriminator": {"adversarial": False},
    "rnn": {"model.cell": "rnn"},
    "lstm": {"model.cell": "lstm"},
}


def get_config(variants: str = "") -> ConfigDict:
    settings = {
        "network": "mrgan360",
        "seed": 0,
        "steps": 45000,
        "pretrain_share": 0.4,  # Leaves the paper's 27,000 steps of fine-tuning: 100 passes over 1,620 views.
        "batch_size": 6,
        "log_every": 50,
        "validate_every": 1500,
        "checkpoint_every": 500,
        "checkpoint_gap": 60.0,  # The fewest seconds between checkpoints. A GPU takes those steps in a few.
        "validation_views": 54,
        "test_views": 486,
        "precision": "auto",
        "init_from": "",
        "data": {"pretrain": "", "labelled": "", "validation": "", "test": "", "projection": "auto"},
        "model": {
            "view_height": 192,
            "view_width": 256,
            "channels": 24,
            "dilations": (1, 1, 2, 4, 8, 16),
            "stages": 6,
            "cell": "gru",
            "equator_bias": 0.0,
        },
        "loss": None,  # Or a function of (prediction, density, fixated), in place of Eq. 7.
        "adversarial": True,
        "discriminator_width": 32,
        "discriminator_rate_factor": 1.0,
        "flip": True,  # In pre-training.
        "pretrain_optimizer": {
            "name": "adamw",
            "learning_rate": 1e-3,
            "momentum": 0.9,
            "weight_decay": 5e-7,
            "poly_power": 0.9,
            "warmup_steps": 50,
            "clip_norm": 5.0,
            "custom": None,  # Or a function from the learning rate to any optax optimizer.
        },
        "optimizer": {
            "name": "adam",
            "learning_rate": 5e-6,
            "momentum": 0.9,
            "weight_decay": 5e-7,
            "poly_power": 0.0,
            "warmup_steps": 0,
            "clip_norm": 0.0,
            "custom": None,
        },
    }
    return apply_variants(ConfigDict(settings), VARIANTS, variants)
