"""The settings that define each network. Configs and model files both hold these; the defaults are the papers'."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from sal360_jax import registry
from sal360_jax.data_pipeline.errors import require

PATCH = 14  # The pixels on a side of a vision transformer's patches.
_VIT_WIDTH = "a transformer's model.width must be below 64, or a multiple of it"


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Its fields are numbers, strings and tuples of those, so that JSON can hold them."""

    network: ClassVar[str]  # Its name in the registry.
    defining: ClassVar[tuple[str, ...]] = ()  # These make a variant what it is, so `init_from` never changes them.

    if TYPE_CHECKING:

        @property
        def height(self) -> int:
            """Of the input panorama. A field will do as well."""


@dataclasses.dataclass(frozen=True)
class VFNetArchitecture(Architecture):
    network = "vfnet"
    defining = ("fusion", "backbone")

    height: int = 256  # Of the input panorama.
    blocks: tuple[int, ...] = (3, 4, 6, 3)  # ResNet-34's.
    width: int = 64  # Channels of the backbone's first level.
    channels: int = 64  # Of every layer after the backbone.
    fusion: str = "vfai"
    wrap: bool = False  # Pad and resize across the seam, and predict alike at any yaw.
    equator_bias: float = 0.0  # If not 0, maps are multiplied by exp(−|latitude| / this many degrees).
    initial_logit: float = 0.0  # The bias before the heads' sigmoids when training starts.
    backbone: str = "resnet"  # Its name in the registry.

    def __post_init__(self) -> None:
        require(0 < self.height <= 4096 and self.height % 64 == 0, "model.height must be a multiple of 64, up to 4096")
        require(len(self.blocks) == 4 and 0 < min(self.blocks) <= max(self.blocks) <= 64, "model.blocks: 4 of 1 to 64")
        require(min(self.width, self.channels) > 0, "model.width and model.channels must be positive")
        require(self.fusion in ("vfai", "ac", "mc"), "model.fusion must be vfai, ac or mc")
        require(self.equator_bias >= 0, "model.equator_bias must not be negative")
        registry.backbone(self.backbone)
        require(self.backbone != "dinov2" or self.width < 64 or self.width % 64 == 0, _VIT_WIDTH)


@dataclasses.dataclass(frozen=True)
class MRGANArchitecture(Architecture):
    network = "mrgan360"
    defining = ("cell",)

    view_height: int = 192
    view_width: int = 256
    channels: int = 24
    dilations: tuple[int, ...] = (1, 1, 2, 4, 8, 16)  # Of the recurrent layers L0 to L5.
    stages: int = 6
    cell: str = "gru"
    equator_bias: float = 0.0  # As in VFNet; applied to the assembled panorama.

    def __post_init__(self) -> None:
        sides_fit = all(0 < side <= 2048 and side % 8 == 0 for side in (self.view_height, self.view_width))
        require(sides_fit, "model.view_height and model.view_width must be multiples of 8, up to 2048")
        require(self.channels >= 4, "model.channels must be at least 4")
        require(0 < len(self.dilations) <= 64 and min(self.dilations) > 0, "model.dilations must be positive")
        require(0 < self.stages <= 64, "the number of stages must be from 1 to 64")
        require(self.cell in ("gru", "rnn", "lstm"), "model.cell must be gru, rnn or lstm")
        require(self.equator_bias >= 0, "model.equator_bias must not be negative")

    @property
    def view_shape(self) -> tuple[int, int]:
        return self.view_height, self.view_width

    @property
    def height(self) -> int:
        """Of the panorama from which views are cut: four of them span the equator."""
        return 2 * self.view_width


class Scale(NamedTuple):
    width: int  # Of the panorama.
    windows: int
    rows: int  # Of the band along the equator that the windows cover.


@dataclasses.dataclass(frozen=True)
class Dino360Architecture(Architecture):
    network = "dino360"

    # One number for each scale, coarsest first. The first scale sees the whole sphere.
    widths: tuple[int, ...] = (336, 560, 1120)
    windows: tuple[int, ...] = (1, 2, 5)
    rows: tuple[int, ...] = (168, 168, 252)
    blocks: tuple[int, ...] = (3, 3, 3, 3)  # Of the transformer. The read-out takes the features after each group.
    width: int = 384  # The transformer's channels.
    channels: int = 64  # The read-out's.
    backbone: str = "dinov2"

    def __post_init__(self) -> None:
        is_listed = 0 < len(self.widths) == len(self.windows) == len(self.rows) <= 8
        require(is_listed, "model.widths, model.windows and model.rows need a number for each of 1 to 8 scales")
        for width, windows, rows in self.scales:
            fits = (
                0 < width <= 4096 and windows > 0 and width % (windows * PATCH) == 0 and width // windows >= 2 * PATCH
            )
            require(
                fits and width % (2 * PATCH) == 0, f"model.widths: {width} is not {windows} windows of whole patches"
            )
            require(
                0 < rows <= width // 2 and rows % PATCH == 0,
                f"model.rows: {rows} is not whole patches of that panorama",
            )
        require(2 * self.rows[0] == self.widths[0], "model.rows: the first scale must see the whole sphere")
        require(
            0 < len(self.blocks) <= 8 and 0 < min(self.blocks) <= max(self.blocks) <= 64,
            "model.blocks: 1 to 8 of 1 to 64",
        )
        require(0 < self.width < 64 or (self.width > 0 and self.width % 64 == 0), _VIT_WIDTH)
        require(self.channels >= 2, "model.channels must be at least 2")
        require(self.backbone == "dinov2", "dino360's model.backbone must be dinov2")

    @property
    def scales(self) -> list[Scale]:
        return [Scale(*numbers) for numbers in zip(self.widths, self.windows, self.rows, strict=True)]

    @property
    def height(self) -> int:
        return max(self.widths) // 2


def make_architecture(network: str, settings: Mapping[str, Any]) -> Architecture:
    kind = registry.resolve(registry.network(network).architecture)
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()})
