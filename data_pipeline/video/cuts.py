"""Tells a cut from motion."""

import collections
import math
import statistics

import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Float

from sal360_jax.data_pipeline.video.reading import Shown

Detail = Float[np.ndarray, "h w"]
_FASTEST_TURN = 90.0  # Degrees a second.
_WIDEST_TURN = 45.0  # Between two frames. More is taken for a cut.
_LEAST_CUT = 0.3  # 0 is the same picture, and 1 an unrelated one.
_ABOVE_MOTION = 2.5  # A cut also changes this many times as much as recent frames did.
_RECENT = 0.45  # Seconds.
_REPEATED = 0.01  # Of the contrast.
_BLANK, _FILLED = 1.0, 3.0  # Deviations, in grey levels.


class Cuts:
    """Must see the frames in order."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._last: tuple[Detail, float] | None = None
        self._changes: collections.deque[tuple[float, float]] = collections.deque(maxlen=5)
        self._was_filled = self._has_faded = False

    def is_before(self, shown: Shown) -> bool:
        # Reading a few pixels is 15 times quicker than averaging all of a 4K frame.
        dots = self._scaler.reformat(shown.frame, 256, 128, "gray", interpolation="POINT", threads=1).to_ndarray()
        detail = detail_of(dots.reshape(32, 4, 64, 4).sum(axis=1, dtype=np.float32).sum(axis=2) / 16)
        contrast = float(detail.std())
        detail /= math.hypot(contrast, _BLANK)  # A flash or a change of exposure is no cut.
        is_cut = self._has_faded and contrast > _FILLED
        if self._last:
            before, time = self._last
            if not is_cut and contrast > _BLANK and np.abs(detail - before).mean() < _REPEATED:
                return False  # The motion is in the frames that differ.
            likeness, _ = best_turn(before, detail, shown.start - time)
            change = float(np.square(before).mean() + np.square(detail).mean()) / 2 - likeness
            recent = [size for when, size in self._changes if shown.start - when < _RECENT]
            is_cut |= change > max(
                _LEAST_CUT, _ABOVE_MOTION * statistics.median_low(recent if len(recent) > 1 else [0])
            )
            self._changes.append((shown.start, change))
        self._was_filled = contrast > _FILLED or (self._was_filled and not is_cut)
        self._has_faded = self._was_filled and not is_cut and (self._has_faded or contrast < _BLANK)
        self._last = detail, shown.start
        return is_cut


def detail_of(grey: Float[np.ndarray, "h w"]) -> Detail:
    """Without the rows' means: most panoramas have the sky above and the ground below."""
    return grey - grey.mean(axis=1, keepdims=True)


def best_turn(before: Detail, after: Detail, seconds: float) -> tuple[float, float]:
    """The two's mean product after the yaw that matches them best, and that yaw, in whole turns to the right."""
    width = 4 * before.shape[1]  # It is found to a quarter of a pixel.
    spectrum = (np.fft.rfft(before).conj() * np.fft.rfft(after)).sum(axis=0)[:-1]
    products = np.fft.irfft(spectrum, width) * 4 / before.size
    turns = np.fft.fftfreq(width)
    best = np.where(np.abs(turns) * 360 <= min(_FASTEST_TURN * abs(seconds), _WIDEST_TURN), products, -np.inf).argmax()
    return float(products[best]), float(turns[best])
