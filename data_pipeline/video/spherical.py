"""Google's Spherical Video metadata, versions 1 and 2: what it says of a video, and the boxes that say so."""

import dataclasses
import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.framing import Framing, as_projection, is_panoramic, stated_box, xml_fields
from sal360_jax.data_pipeline.video.boxes import Extras, box, find_box, read_extras

_VERSION_1 = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_WHOLE = (0, 0, 1, 1)
_STEREO_MODES = {(1, 1): "mono", (2, 1): "top-bottom", (1, 2): "left-right"}  # In the order of version 2's numbers.
_RIGHT_LEFT = 4
# FFmpeg's AVStereo3D and AVSphericalProjection.
_SIDE_BY_SIDE, _TOP_BOTTOM, _INVERTED = 1, 2, 1
_EYES = {0: (1, 1), _SIDE_BY_SIDE: (1, 2), _TOP_BOTTOM: (2, 1), 8: (1, 1)}
_WHOLE_SPHERE, _CROPPED, _HALF_SPHERE = 0, 2, 3
_OTHER_PROJECTIONS = {1: "a cube map", 4: "a flat video", 5: "a fisheye video"}
_SHAPE_HINTS = {
    1.0: "if it is top-bottom stereo, use --projection stereo-tb; if it is one fisheye circle, stitch it first",
    1.5: "if it is a cube map, export it as equirectangular",
    4.0: "if it is side-by-side stereo, use --projection stereo-lr",
    6.0: "if it is a cube map, export it as equirectangular",
}


@dataclasses.dataclass(frozen=True)
class Sphere:
    """How a video's frames lie on the sphere. Only players need more than `framing`."""

    framing: Framing
    yaw: float = 0
    is_right_eye_first: bool = False
    version_1: bytes = b""  # The video's own XML, which may also name the view to start from.

    def unpacked(self) -> "Sphere":
        """Of a video that shows one eye's view in its place on the whole sphere."""
        return Sphere(dataclasses.replace(self.framing, eyes=(1, 1), box=_WHOLE), self.yaw)


def find_sphere(
    path: Path, shape: tuple[int, int], side_data: Mapping[Any, bytes], tags: Mapping[str, str], projection: str
) -> Sphere:
    """`shape` is the frames' as they are shown, `side_data` FFmpeg's, and `tags` are the track's."""
    track = next(iter(read_extras(path, b"vide")), Extras())
    xml = next(
        (text.encode(errors="surrogateescape") for key, text in tags.items() if key.lower() == "spherical-video"), b""
    )
    xml = find_box(track.in_track, b"uuid", _VERSION_1)[24:] or xml
    mapping = side_data.get("spherical")
    if xml and track.in_description and not find_box(track.in_description, b"sv3d"):
        mapping = None  # FFmpeg made it of the XML, without the crop.
    kind, *pose = struct.unpack_from("=4i", mapping or bytes(16))
    yaw, pitch, roll = (angle / 2**16 for angle in pose)
    framing = Framing(shape, pitch=pitch % 360, roll=roll % 360)
    packing, flags = struct.unpack_from("=2i", side_data.get("stereo_3d", bytes(8)))
    if find_box(track.in_description, b"st3d")[12:] == bytes([_RIGHT_LEFT]):  # FFmpeg does not know that mode.
        packing, flags = _SIDE_BY_SIDE, _INVERTED
    if projection != "auto":
        return Sphere(as_projection(framing, projection, str(path)), yaw, bool(flags & _INVERTED))

    advice = "export it as equirectangular"
    has_mesh = find_box(track.in_description, b"mshp")
    require(not has_mesh, f"{path}: its metadata says that a mesh projects it, as for fisheyes and cube maps; {advice}")
    is_equirectangular = kind in (_WHOLE_SPHERE, _CROPPED, _HALF_SPHERE)
    found = _OTHER_PROJECTIONS.get(kind, "of another projection")
    require(is_equirectangular, f"{path}: its metadata says that it is {found}; {advice}")
    require(packing in _EYES, f"{path}: its eyes' views are interleaved; export them side by side or top-bottom")
    framing = dataclasses.replace(framing, eyes=_EYES[packing])
    fields = xml_fields(xml.decode(errors="replace"), "GSpherical")
    if mapping:
        left, top, right, bottom = (edge / 2**32 for edge in struct.unpack_from("=4I", mapping, 16))
        part = (0.25, 0, 0.5, 1) if kind == _HALF_SPHERE else (left, top, 1 - left - right, 1 - top - bottom)
        framing = dataclasses.replace(framing, box=part)
    elif fields.get("spherical", "").lower() == "true":
        framing = _version_1_framing(framing, fields, str(path))
    else:
        framing = _guessed_framing(framing, str(path))
    require(min(framing.box[2:]) > 0.02, f"{path}: its metadata crops nearly all of the sphere away")
    # Metadata is often added by hand, to whatever the file shows.
    framing = dataclasses.replace(framing, is_guess=framing.eyes == (1, 1) and not framing.is_partial)
    return Sphere(framing, yaw, bool(flags & _INVERTED), xml)


def _version_1_framing(framing: Framing, fields: dict[str, str], name: str) -> Framing:
    kind = fields.get("projectiontype", "").lower() or "equirectangular"
    require(kind == "equirectangular", f"{name}: its ProjectionType is {kind[:30]!r}; export it as equirectangular")
    mode = fields.get("stereomode", "").lower()
    eyes = next((eyes for eyes, stated in _STEREO_MODES.items() if stated == mode), framing.eyes)
    return dataclasses.replace(framing, eyes=eyes, box=stated_box(fields, None, name, is_cylinder=False) or _WHOLE)


def _guessed_framing(framing: Framing, name: str) -> Framing:
    """Flat films are marked as stereo too."""
    (rows, columns), (down, across) = framing.shape, framing.eyes
    if is_panoramic((rows * across, columns * down)):
        return framing
    if is_panoramic(framing.shape):
        require(framing.eyes == (1, 1), f"{name}: it is stereo; use --projection vr180, stereo-lr or stereo-tb")
        return framing
    flat = "it is taken for a flat video; if it does span the sphere, use --projection equirectangular"
    hint = _SHAPE_HINTS.get(round(columns / rows, 2), flat)
    raise InputError(f"{name}: {columns}×{rows} is not a 2:1 panorama, and it has no spherical metadata; {hint}")


def spherical_boxes(sphere: Sphere) -> Extras:
    """Version 2, and version 1 for older players where it can say the same."""
    framing = sphere.framing
    mode = list(_STEREO_MODES).index(framing.eyes)
    mode = _RIGHT_LEFT if sphere.is_right_eye_first and framing.eyes == (1, 2) else mode
    pose = (round(math.remainder(angle, 360) * 2**16) for angle in (sphere.yaw, framing.pitch, framing.roll))
    left, top, width, height = framing.box
    crop = (max(round(edge * 2**32), 0) for edge in (top, 1 - top - height, left, 1 - left - width))
    projection = box(b"prhd", struct.pack(">4x3i", *pose)) + box(b"equi", struct.pack(">4x4I", *crop))
    version_2 = box(b"sv3d", box(b"svhd", b"\0\0\0\0sal360\0") + box(b"proj", projection))
    is_plain = not (framing.is_partial or framing.is_tilted or sphere.yaw or sphere.is_right_eye_first)
    xml = sphere.version_1 or _version_1_xml(framing) * is_plain
    return Extras(box(b"st3d", struct.pack(">4xB", mode)) + version_2, xml and box(b"uuid", _VERSION_1 + xml))


def _version_1_xml(framing: Framing) -> bytes:
    fields = {"Spherical": "true", "Stitched": "true", "StitchingSoftware": "sal360"}
    fields |= {"ProjectionType": "equirectangular", "StereoMode": _STEREO_MODES[framing.eyes]}
    elements = "".join(f"<GSpherical:{key}>{value}</GSpherical:{key}>" for key, value in fields.items())
    names = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/"'
    return f'<?xml version="1.0"?><rdf:SphericalVideo {names}>{elements}</rdf:SphericalVideo>'.encode()
