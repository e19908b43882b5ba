"""Adds Photo Sphere fields to a copy of a picture. Of a JPEG, only the XMP segment changes."""

import io
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from PIL import ExifTags, Image

from sal360_jax.data_pipeline.errors import remark, require
from sal360_jax.data_pipeline.framing import Framing, photo_sphere_fields, photo_sphere_prefixes
from sal360_jax.data_pipeline.pictures import decode, open_picture, upright_shape

_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_APP0, _APP1, _APP2, _COMMENT, _SCAN = 0xE0, 0xE1, 0xE2, 0xFE, 0xDA
_MOST_BYTES = 65533  # In a segment.
_DESCRIPTIVE = "ImageDescription Make Model Software DateTime Artist Copyright ExifOffset GPSInfo"
_DESCRIPTIVE_TAGS = {ExifTags.Base[name] for name in _DESCRIPTIVE.split()}
_RDF = 'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF {_RDF}>\n</rdf:RDF></x:xmpmeta>'


def tagged_copy(path: Path, framing: Framing, fields: Mapping[str, float]) -> bytes:
    """It also gets the fields without which viewers would not take it for a panorama, or not level it."""
    with open_picture(path) as image:
        present = photo_sphere_fields(image)
        content = path.read_bytes() if image.format in ("JPEG", "MPO") else _as_jpeg(image, path)
    segments = list(_segments(content))
    packets = [span for kind, span in segments if kind == _APP1 and content[span].startswith(_XMP, 4)]
    old = next(iter([span for span in packets if b"/panorama" in content[span]] or packets), None)
    text = content[old][4 + len(_XMP) :].decode(errors="surrogateescape") if old else ""
    xmp = _XMP + _with_fields(text, _missing_fields(present, framing) | dict(fields)).encode(errors="surrogateescape")
    require(len(xmp) <= _MOST_BYTES, f"{path}: its XMP metadata is full, so it gets no tagged copy")

    # Further pictures in the file are found by their distance from the APP2 segment, so nothing after that may move.
    place = next(span.start for kind, span in segments if kind not in (_APP0, _APP1) or span == old)
    rest = content[place:]
    if old:
        is_pinned = any(
            kind == _APP2 and content[span].startswith(b"MPF", 4) and span.start < old.start for kind, span in segments
        )
        filler = _segment(_COMMENT, b" " * (old.stop - old.start - 4)) * is_pinned
        rest = content[place : old.start] + filler + content[old.stop :]
    return content[:place] + _segment(_APP1, xmp) + rest


def _as_jpeg(image: Image.Image, path: Path) -> bytes:
    remark(f"{path}: is no JPEG, so its tagged copy is compressed as one, and keeps only EXIF and XMP.")
    exif = Image.Exif()
    for tag, value in image.getexif().items():  # A TIFF's also has the tags that lay out its pixels.
        if tag in _DESCRIPTIVE_TAGS:
            exif[tag] = image.getexif().get_ifd(tag) if tag in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo) else value
    pixels, buffer = decode(image, upright_shape(image)), io.BytesIO()
    kept = {"exif": exif, "xmp": image.info.get("xmp")}
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95, subsampling=0, icc_profile=profile, **kept)
    return buffer.getvalue()


def _segments(content: bytes) -> Iterator[tuple[int, slice]]:
    """Those up to the pixels, each with its marker."""
    marker, place, kind = re.compile(rb"\xff[^\x00\xff]"), 2, 0
    while kind != _SCAN and (found := marker.search(content, place)):
        kind, place = found[0][1], found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        yield kind, slice(found.start(), place)


def _segment(kind: int, content: bytes) -> bytes:
    return bytes([0xFF, kind]) + (len(content) + 2).to_bytes(2) + content


def _missing_fields(present: Mapping[str, str], framing: Framing) -> dict[str, float | str]:
    wanted: dict[str, float | str] = {"ProjectionType": "equirectangular", "UsePanoramaViewer": "True"}
    if {"posepitchdegrees", "poserolldegrees"} & present.keys():
        wanted |= {"PosePitchDegrees": 0, "PoseRollDegrees": 0}
    (height, width), (left, top, _, _) = framing.sphere_shape, framing.box
    area = {"FullPanoWidthPixels": width, "FullPanoHeightPixels": height}
    area |= {"CroppedAreaImageWidthPixels": framing.shape[1], "CroppedAreaImageHeightPixels": framing.shape[0]}
    area |= {"CroppedAreaLeftPixels": round(left * width), "CroppedAreaTopPixels": round(top * height)}
    has_area = framing.is_cylinder or all(name.lower() in present for name in area)
    return {name: value for name, value in wanted.items() if not present.get(name.lower())} | ({} if has_area else area)


def _with_fields(xmp: str, fields: Mapping[str, float | str]) -> str:
    """As text, since viewers search the text, and a parser would write all the rest anew."""
    name = rf"(?:{photo_sphere_prefixes(xmp)}):(?:{'|'.join(fields)})"
    xmp = re.sub(
        rf"""\s{name}\s*=\s*(?:"[^"]*"|'[^']*')|<{name}\s*/>|<({name})(?:\s[^<>]*)?>[^<]*</\1\s*>""",
        "",
        xmp,
        flags=re.I,
    )
    if len(xmp.encode(errors="surrogateescape")) > _MOST_BYTES - 2000:
        xmp = re.sub(r"[\s\0]{200,}", "\n", xmp)  # Editors leave this as room.
    xmp = re.sub(r"<(\w+:RDF)(\s[^<>]*)/>", r"<\1\2></\1>", xmp)
    xmp = xmp if re.search(r"</\w+:RDF\s*>", xmp) else xmp + _EMPTY
    about = next(iter(re.findall(r"""\w:about\s*=\s*("[^"]*"|'[^']*')""", xmp)), '""')
    attributes = "".join(f'\n GPano:{key}="{value}"' for key, value in fields.items())
    names = f'{_RDF} xmlns:GPano="http://ns.google.com/photos/1.0/panorama/"'
    added = f"<rdf:Description rdf:about={about} {names}{attributes}/>\n"
    return re.sub(r"</\w+:RDF\s*>", lambda end: added + end[0], xmp, count=1)
