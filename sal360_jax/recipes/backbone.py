"""What recipes share whose network has a backbone: the setting `backbone`, which names its first weights."""

from collections.abc import Collection, Mapping
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict

from sal360_jax.data_pipeline.errors import require
from sal360_jax.inference import pretrained
from sal360_jax.inference.model_file import require_same_shapes
from sal360_jax.training.recipe import Recipe

_PUBLISHED = ("published", "imagenet")


class BackboneRecipe(Recipe):
    def __init__(self, config: ConfigDict, roles: Collection[str]) -> None:
        super().__init__(config, roles)
        fits = config.init_from or config.backbone not in _PUBLISHED or pretrained.published_for(self.architecture)
        require(
            fits, f'backbone={config.backbone}: no published weights fit this backbone at this size; give a file, or ""'
        )

    def pretrained_weights(self, shapes: Mapping[str, jax.ShapeDtypeStruct]) -> dict[str, np.ndarray]:
        if not self.config.backbone:
            return {}
        weights = self._backbone_weights()
        require_same_shapes({name: x for name, x in shapes.items() if pretrained.SCOPE in name}, weights, "backbone")
        return weights

    def _backbone_weights(self) -> dict[str, np.ndarray]:
        if self.config.backbone in _PUBLISHED:
            return pretrained.published_weights(self.architecture)
        return pretrained.read_backbone(self.architecture, Path(self.config.backbone).expanduser())

    def check_start(self, weights: Mapping[str, np.ndarray], overridden: Collection[str]) -> None:
        source = self.config.backbone
        if source and (source not in _PUBLISHED or "backbone" in overridden):
            # Close and not equal, since a compact model file has float16.
            chosen = self._backbone_weights()
            pairs = [(x, weights.get(name, np.empty(0))) for name, x in chosen.items() if name.startswith("params")]
            require(
                all(x.shape == own.shape and np.allclose(x, own, rtol=1e-3, atol=1e-6) for x, own in pairs),
                f"init_from={self.config.init_from} has a backbone of its own, which is not backbone={source}. "
                'Set backbone to "" to keep the model\'s, or init_from to "" to start from that backbone',
            )
