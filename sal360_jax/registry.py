"""Networks, backbones and shipped models, by name. A program of your own may add to these dictionaries.

A part is an object, or a "module:name" that is imported on first use, so that looking a name up never waits for JAX.
"""

import dataclasses
import math
import pkgutil
from collections.abc import Mapping
from typing import Any

from sal360_jax.data_pipeline.errors import require

type Part = Any


@dataclasses.dataclass(frozen=True)
class Network:
    title: str  # As its paper writes it.
    architecture: Part  # A subclass of `Architecture`.
    predictor: Part  # Of `FlaxPredictor`.
    recipe: Part  # Of `Recipe`.
    twin: Part = None  # The PyTorch module, if there is one.
    load_options: tuple[str, ...] = ()  # Which of `views` and `stages` it has.
    ablations: tuple[str, ...] = ()  # The variants of its config that `reproduce` trains, unless told.
    protocols: tuple[str, ...] = ()  # What `reproduce` scores the paper's datasets by, besides their own protocol.
    compiles_after: float = math.inf  # For more panoramas than this, JAX is quicker on a CPU than ONNX Runtime.


@dataclasses.dataclass(frozen=True)
class Published:
    """A backbone's weights, as model.safetensors in a repository on Hugging Face."""

    repository: str
    revision: str  # A commit, since a branch may come to hold another file.
    sha256: str
    settings: Mapping[str, Any]  # Of the architecture that they fit.


@dataclasses.dataclass(frozen=True)
class Backbone:
    # A Flax module that is made from VFNet's architecture, and takes (images, mode) to feature maps, finest first.
    module: Part
    # Each colour, from 0 to 1, has the mean taken off and is divided by the deviation. The defaults are ImageNet's.
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    deviation: tuple[float, float, float] = (0.229, 0.224, 0.225)
    # From the tensors of a weights file to the module's variables, named like "params.stem.kernel".
    import_weights: Part = dict
    published: Published | None = None


NETWORKS = {
    "dino360": Network(
        "Dino360",
        architecture="sal360_jax.models.architectures:Dino360Architecture",
        predictor="sal360_jax.inference.backends.dino360:Dino360Predictor",
        recipe="sal360_jax.recipes.dino360:Dino360Recipe",
        twin="sal360_jax.torch_reference.dino360:Dino360",
    ),
    "vfnet": Network(
        "VFNet",
        architecture="sal360_jax.models.architectures:VFNetArchitecture",
        predictor="sal360_jax.inference.backends.vfnet:VFNetPredictor",
        recipe="sal360_jax.recipes.vfnet:VFNetRecipe",
        twin="sal360_jax.torch_reference.vfnet:VFNet",
        ablations=("ac", "mc", "no_dropview", "no_multilevel", "no_bootstrap", "no_unlabelled"),
        compiles_after=100,  # It takes about 50 once the compiled code is in the cache, and 200 before.
    ),
    "mrgan360": Network(
        "MRGAN360",
        architecture="sal360_jax.models.architectures:MRGANArchitecture",
        predictor="sal360_jax.inference.backends.mrgan360:MRGANPredictor",
        recipe="sal360_jax.recipes.mrgan360:MRGANRecipe",
        twin="sal360_jax.torch_reference.mrgan360:Generator",
        load_options=("views", "stages"),
        ablations=("no_discriminator",),
        protocols=("salient360-2017",),  # The paper does not say which tool scored it.
    ),
}

BACKBONES = {
    "resnet": Backbone(
        "sal360_jax.models.backbones.resnet:ResNet",
        import_weights="sal360_jax.models.backbones.resnet_weights:from_torchvision",
        # ResNet-34 as torchvision trained it on ImageNet (BSD-3-Clause).
        published=Published(
            "timm/resnet34.tv_in1k",
            "1b7b21cca82ff974d341713f777bf740c2db38c4",
            "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
            {"blocks": (3, 4, 6, 3), "width": 64},
        ),
    ),
    "dinov2": Backbone(
        "sal360_jax.models.backbones.vit:ViTPyramid",
        import_weights="sal360_jax.models.backbones.vit_weights:from_transformers",
        # Meta's ViT-S/14 with registers (Apache-2.0).
        published=Published(
            "facebook/dinov2-with-registers-small",
            "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
            "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7",
            {"blocks": (3, 3, 3, 3), "width": 384},
        ),
    ),
}

SHIPPED_MODELS = ("dino360", "vfnet", "mrgan360")  # The files in inference/weights.
DEFAULT_MODEL = "dino360"


def network(name: str) -> Network:
    return _entry("network", NETWORKS, name)


def backbone(name: str) -> Backbone:
    return _entry("backbone", BACKBONES, name)


def resolve(part: Part) -> Any:
    return pkgutil.resolve_name(part) if isinstance(part, str) else part


def _entry[Entry](kind: str, entries: Mapping[str, Entry], name: str) -> Entry:
    require(
        name in entries,
        f"unknown {kind} {name!r}; there are {', '.join(entries)}. If it is your own, "
        "give the file that registers it as --code FILE.py, or in Python import that file first",
    )
    return entries[name]
