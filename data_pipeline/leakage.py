"""Finds pictures that two datasets share, even if resized or saved again."""

import base64
import functools
import hashlib

import numpy as np
from jaxtyping import Float, UInt8

from sal360_jax.data_pipeline.pictures import Picture, read_picture

Thumbnails = UInt8[np.ndarray, "n 16 32 3"]
THUMBNAIL_SHAPE = (16, 32)
SAME_PICTURE_CORRELATION = 0.98
_SAME_SCENE_CORRELATION = 0.9
_HASH_BYTES = 16
_SAME_PICTURE_BITS = 14  # Each bit differs with a chance of angle / 180°, so by about 8 at that correlation.


def thumbnail(picture: Picture) -> UInt8[np.ndarray, "16 32 3"]:
    # In two steps, so that a file and a training record of it are filtered alike.
    return read_picture(read_picture(picture, (64, 128)), THUMBNAIL_SHAPE)


def find_copies(training: Thumbnails, held_out: Thumbnails) -> dict[int, int]:
    """Maps the index of each training picture that is also held out to its index there."""
    reference, copies = _signatures(held_out), {}
    for start in range(0, len(training), 1024):
        correlation = _signatures(training[start : start + 1024]) @ reference.T
        for row in np.flatnonzero(correlation.max(axis=1) >= SAME_PICTURE_CORRELATION):
            copies[start + int(row)] = int(correlation[row].argmax())
    return copies


def scene_groups(thumbnails: Thumbnails) -> list[list[int]]:
    """The panoramas by index, with those together that are alike at any yaw, mirrored or not."""
    import scipy.fft
    from scipy.cluster.hierarchy import DisjointSet

    width, turns = THUMBNAIL_SHAPE[1], 4 * THUMBNAIL_SHAPE[1]
    rings = _signatures(thumbnails).reshape(-1, *THUMBNAIL_SHAPE, 3).transpose(2, 0, 1, 3)
    spectra = scipy.fft.rfft(rings.reshape(width, len(thumbnails), -1), axis=0)
    spectra[-1] /= np.sqrt(2)  # Between whole pixels, the highest frequency is counted twice.
    groups = DisjointSet(range(len(thumbnails)))
    for own in range(1, len(thumbnails)):
        # A circular correlation with each earlier one. Without the conjugate, it is the mirror image's.
        products = spectra[:, :own] @ np.stack([spectra[:, own].conj(), spectra[:, own]], axis=-1)
        best = scipy.fft.irfft(products, turns, axis=0).max(axis=(0, 2)) * turns / width
        for other in np.flatnonzero(best >= _SAME_SCENE_CORRELATION).tolist():
            groups.merge(own, other)
    return sorted(map(sorted, groups.subsets()))


def add_hashes(hashes: str, thumbnails: Thumbnails) -> str:
    """A model file's list of the pictures that it learned from. No picture can be made from so few bits."""
    return base64.b64encode(
        np.unique(np.concatenate([decode_hashes(hashes), _hashes(thumbnails)]), axis=0).tobytes()
    ).decode()


def is_among(picture: Picture, hashes: str) -> bool:
    own = _hashes(thumbnail(picture)[None])
    return bool(len(own) and (np.bitwise_count(decode_hashes(hashes) ^ own).sum(axis=1) <= _SAME_PICTURE_BITS).any())


@functools.lru_cache(1)
def decode_hashes(hashes: str) -> UInt8[np.ndarray, "n bytes"]:
    return np.frombuffer(base64.b64decode(hashes), np.uint8).reshape(-1, _HASH_BYTES)


def _hashes(thumbnails: Thumbnails) -> UInt8[np.ndarray, "n bytes"]:
    """On which side of some fixed planes each signature lies. A picture without detail has none."""
    signatures = _signatures(thumbnails)
    # Not NumPy's random numbers, which may change between its versions.
    bits = np.unpackbits(
        np.frombuffer(hashlib.shake_128(b"sal360").digest(signatures.shape[1] * _HASH_BYTES), np.uint8)
    )
    planes = bits.reshape(signatures.shape[1], -1) - np.float32(0.5)
    return np.packbits(signatures[signatures.any(axis=1)] @ planes > 0, axis=1)


def _signatures(thumbnails: Thumbnails) -> Float[np.ndarray, "n features"]:
    # Nearly all panoramas have sky above ground, so what is constant along a row says little.
    detail = thumbnails - thumbnails.mean(axis=2, keepdims=True, dtype=np.float32)
    flat = detail.reshape(len(thumbnails), -1)
    return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-6)
