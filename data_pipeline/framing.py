"""What a picture shows of the sphere. Prediction, evaluation and training all ask here."""

import contextlib
import dataclasses
import math
import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from sal360_jax.data_pipeline.errors import InputError, remark, require
from sal360_jax.data_pipeline.pictures import Picture, open_picture, upright_shape

PROJECTIONS = ("auto", "equirectangular", "stereo-tb", "stereo-lr", "vr180")
RATIO_TOLERANCE = 0.02
_TAKEN_AS_LEVEL = "the projection equirectangular takes it as level, though its metadata says otherwise."
_NAMESPACE = r"xmlns:(\w{1,40})\s*=\s*[\"']http://ns\.google\.com/photos/1\.0/panorama"


class Pose(NamedTuple):
    """Of a picture's centre, in degrees."""

    heading: float  # Clockwise from north.
    pitch: float
    roll: float


@dataclasses.dataclass(frozen=True)
class Framing:
    """A picture's *own sphere* has the camera's horizon as its equator. Maps and lon,lat are on that sphere."""

    shape: tuple[int, int]  # Of the upright picture.
    eyes: tuple[int, int] = (1, 1)  # Rows and columns of stereo views, of which the first counts.
    # The (left, top, width, height) of that view, as shares of the equirectangular sphere.
    box: tuple[float, float, float, float] = (0, 0, 1, 1)
    is_cylinder: bool = False  # Its rows are even in the tangent of latitude.
    pitch: float = 0  # Photo Sphere's PosePitchDegrees and PoseRollDegrees.
    roll: float = 0
    is_guess: bool = False  # Neither the user nor the metadata has ruled out stereo and fisheye.

    @property
    def is_partial(self) -> bool:
        return self.box != (0, 0, 1, 1)

    @property
    def is_tilted(self) -> bool:
        return bool(self.pitch or self.roll)

    @property
    def sphere_shape(self) -> tuple[int, int]:
        """Of the whole sphere, at the file's own resolution."""
        rows, columns = (max(size // count, 1) for size, count in zip(self.shape, self.eyes, strict=True))
        width = round(columns / self.box[2])
        is_squeezed = self.is_cylinder or self.eyes != (1, 1)
        return max(width // 2, 1) if is_squeezed else round(rows / self.box[3]), width

    def to_sphere(self, points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
        """From (u, v) on the picture. Points on either eye's view land alike."""
        if not self.is_partial and self.eyes == (1, 1):
            return points
        u, v = (points.clip(max=1 - 1e-9) * self.eyes[::-1] % 1).T
        left, top, width, height = self.box
        upper, lower = self.slopes
        v = 0.5 - np.arctan(upper + v * (lower - upper)) / np.pi if self.is_cylinder else top + v * height
        return np.stack([(left + u * width) % 1, v], axis=1)

    @property
    def slopes(self) -> tuple[float, float]:
        """The tangents of the latitudes of the top and the bottom edge."""
        _, top, _, height = self.box
        return math.tan((0.5 - top) * math.pi), math.tan((0.5 - top - height) * math.pi)


def is_panoramic(shape: tuple[int, ...]) -> bool:
    return abs(shape[1] / (2 * shape[0]) - 1) <= RATIO_TOLERANCE


def find_framing(image: Image.Image, name: str, projection: str = "auto") -> Framing | None:
    """From the header alone. None for an ordinary photograph."""
    require_projection(projection)
    shape, fields = upright_shape(image), photo_sphere_fields(image)
    if projection == "equirectangular":
        if any(re.search("[1-9]", fields.get(f"pose{angle}degrees", "")) for angle in ("pitch", "roll")):
            remark(f"{name}: {_TAKEN_AS_LEVEL}")
        return Framing(shape)
    pitch, roll = (_number(fields, f"Pose{angle}Degrees", name) or 0 for angle in ("Pitch", "Roll"))
    framing = Framing(shape, pitch=pitch % 360, roll=roll % 360)
    if projection != "auto":
        return as_projection(framing, projection, name)
    kind = fields.get("projectiontype", "").lower() or "equirectangular"
    if kind not in ("equirectangular", "spherical", "cylindrical"):
        require(not is_panoramic(shape), f"{name}: its ProjectionType is {kind[:30]!r}; export it as equirectangular")
        return None
    if box := stated_box(fields, shape, name, is_cylinder=kind == "cylindrical"):
        return dataclasses.replace(framing, box=box, is_cylinder=kind == "cylindrical")
    return dataclasses.replace(framing, is_guess=True) if is_panoramic(shape) else None


def require_projection(projection: str) -> None:
    require(projection in PROJECTIONS, f"unknown projection {projection!r}: choose from {', '.join(PROJECTIONS)}")


def as_projection(posed: Framing, projection: str, name: str) -> Framing:
    """For any but "auto"."""
    if projection == "equirectangular":
        if posed.is_tilted:
            remark(f"{name}: {_TAKEN_AS_LEVEL}")
        return Framing(posed.shape)
    framing = dataclasses.replace(posed, eyes=(2, 1) if projection == "stereo-tb" else (1, 2))
    return dataclasses.replace(framing, box=(0.25, 0, 0.5, 1)) if projection == "vr180" else framing


def not_a_panorama(name: object, shape: tuple[int, int]) -> InputError:
    rows, columns = shape
    hints = {1.0: "stereo-tb if it is top-bottom stereo", 4.0: "stereo-lr if it is side-by-side stereo"}
    hint = hints.get(columns / rows, "equirectangular if it spans the sphere")
    return InputError(f"{name}: {columns}×{rows} is not a 2:1 panorama; use --projection {hint}")


def photo_sphere_fields(image: Image.Image) -> dict[str, str]:
    """Its GPano metadata."""
    xmp = image.info.get("xmp") or image.info.get("XML:com.adobe.xmp") or b""
    text = xmp.decode(errors="replace") if isinstance(xmp, bytes) else str(xmp)
    return xml_fields(text, photo_sphere_prefixes(text))


def photo_sphere_prefixes(xmp: str) -> str:
    return "|".join(["GPano", *re.findall(_NAMESPACE, xmp)[:1]])


def read_pose(picture: Picture) -> Pose:
    """What other programs will read, whatever projection we were told. A value that is no number counts as 0."""
    with open_picture(picture) as image:
        fields, angles = photo_sphere_fields(image), dict.fromkeys(Pose._fields, 0.0)
    for angle in angles:
        with contextlib.suppress(InputError):
            angles[angle] = _number(fields, f"Pose{angle}Degrees", "") or 0.0
    return Pose(**angles)


def xml_fields(text: str, prefixes: str) -> dict[str, str]:
    """By their names in lower case. A field is an attribute or an element."""
    found = re.findall(rf"(?<![/\w])(?:{prefixes}):(\w{{1,40}})\s*(?:=\s*[\"']|>)([^\"'<]{{0,99}})", text)
    return {key.lower(): value.strip() for key, value in found}


def _number(fields: dict[str, str], key: str, name: str) -> float | None:
    if (text := fields.get(key.lower(), "")).lower() in ("", "nan"):  # As from a camera whose sensor gave nothing.
        return None
    numerator, _, denominator = text.replace(",", ".").partition("/")
    try:
        value = float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    require(abs(value) < 1e9, f"{name}: its Photo Sphere {key} is {text!r}; --projection equirectangular ignores it")
    return value


def stated_box(
    fields: dict[str, str], shape: tuple[int, int] | None, name: str, *, is_cylinder: bool
) -> tuple[float, float, float, float] | None:
    """None for the whole sphere. With no `shape`, the picture may be squeezed."""
    keys = ["FullPanoWidth", "FullPanoHeight", "CroppedAreaImageWidth", "CroppedAreaImageHeight"]
    keys += ["CroppedAreaLeft", "CroppedAreaTop"]
    full_width, full_height, width, height, left, top = (_number(fields, f"{key}Pixels", name) for key in keys)
    unplaced = (
        f"{name}: its Photo Sphere metadata does not say where on the sphere it lies; export it as a 2:1 panorama"
    )
    if not (full_width and width and height):
        require(not is_cylinder, f"{unplaced}, and not as a cylinder")
        return None
    full_height = full_height or full_width / 2
    if not is_cylinder and abs(width / full_width - 1) < 0.005 and abs(height / full_height - 1) < 0.005:
        return None
    if top is None:
        raise InputError(unplaced)
    rows, columns = shape or (height, width)
    # Editors keep the metadata when they resize, which is harmless, and when they crop, which is not.
    same_ratio = abs(columns * height / (rows * width) - 1) <= RATIO_TOLERANCE
    require(same_ratio, f"{name}: it is {columns}×{rows}, but its Photo Sphere metadata describes {width:g}×{height:g}")
    if is_cylinder:  # Its top counts from the horizon.
        upper, lower = (0.5 + math.atan(row * 2 * math.pi / full_width) / math.pi for row in (top, top + height))
        fits = 0 < width <= full_width and upper < lower
    else:
        upper, lower = top / full_height, (top + height) / full_height
        fits = 0 < width <= full_width and 0 < height <= full_height and 0 <= top <= full_height - height + 1
    require(fits, f"{name}: its Photo Sphere metadata puts it outside the sphere")
    return ((full_width - width) / 2 if left is None else left) / full_width, upper, width / full_width, lower - upper
