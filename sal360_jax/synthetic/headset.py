"""Simulated logs of a headset, in the columns of Varjo's Unity example, for trying a study without observers."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from sal360_jax.geometry import sphere
from sal360_jax.synthetic.scenes import make_scene

_RATE, _FIXATIONS = 100, 40
_SACCADE, _BLINK = 4, 12  # Samples.
_HEAD_LAG = 0.4  # Seconds.
_NOISE = 0.1  # Degrees.


def log_files(part: str, scenes: int, observers: int) -> Iterator[tuple[str, bytes]]:
    """Each observer looks at some of the scene's simulated fixations."""
    for number in range(scenes if observers else 0):
        fixations = make_scene(part, number)[2]
        for observer in range(observers):
            random = np.random.default_rng([number, observer])
            targets = fixations[random.choice(len(fixations), _FIXATIONS, replace=False)]
            yield f"logs/P{observer + 1:02}_{part}_{number:03}.csv", simulate_log(random, _round_trip(random, targets))


def _round_trip(random: np.random.Generator, targets: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 2"]:
    """Once round the horizon from straight ahead, to the left or to the right."""
    return targets[np.argsort((random.choice([-1, 1]) * targets[:, 0] + random.uniform(0, 25, len(targets))) % 360)]


def simulate_log(random: np.random.Generator, targets: Float[np.ndarray, "n 2"]) -> bytes:
    """The eyes jump from one (lon, lat) to the next, and the head follows slowly."""
    import scipy.signal
    from scipy.spatial.transform import Rotation

    stays = random.integers(15, 50, len(targets))
    knots = np.cumsum(np.column_stack([np.full_like(stays, _SACCADE), stays])) - _SACCADE
    ticks, path = np.arange(knots[-1]), np.column_stack([np.unwrap(targets[:, 0], period=360), targets[:, 1]])
    gaze = np.column_stack([np.interp(ticks, knots, np.repeat(angles, 2)) for angles in path.T])
    step = 1 / (_HEAD_LAG * _RATE)
    yaw, pitch = (gaze[0] + scipy.signal.lfilter([step], [1, step - 1], gaze - gaze[0], axis=0)).T
    head = Rotation.from_euler("YX", np.column_stack([yaw, -0.6 * pitch]), degrees=True)
    noisy = sphere.degrees_to_points(gaze + random.normal(0, _NOISE, gaze.shape))
    eyes = head.apply(sphere.panorama_directions(noisy), inverse=True)
    is_blink = np.convolve(random.uniform(size=len(ticks)) < 0.3 / _RATE, np.ones(_BLINK), "same") > 0

    def cell(values: np.ndarray) -> str:
        return f"({', '.join(f'{value:.4f}' for value in values)})"

    rows = (
        f"{tick};{tick * 10**9 // _RATE};{cell(turn)};{'INVALID;' if is_lost else f'VALID;{cell(eye)}'}\n"
        for tick, turn, eye, is_lost in zip(ticks, head.as_quat(), eyes, is_blink, strict=True)
    )
    return "".join(["Frame;CaptureTime;HMDRotation;GazeStatus;CombinedGazeForward\n", *rows]).encode()
