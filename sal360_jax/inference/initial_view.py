"""The view on which a panorama should open, in Photo Sphere's terms and in those of four viewers."""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

from sal360_jax.data_pipeline.framing import Framing, Pose
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import tilt

Direction = Float[np.ndarray, "3"]  # On the picture's own sphere.
_ZOOM_RANGE = (90, 30)  # Photo Sphere Viewer's default vertical fields of view, at its zoom levels 0 and 100.


def angles_of(direction: Direction) -> tuple[float, float]:
    yaw, pitch = sphere.points_to_degrees(sphere.panorama_points(direction)).round(1) + 0.0
    return float(yaw), float(pitch)


def photo_sphere_fields(direction: Direction, fov: tuple[float, float], pose: Pose) -> dict[str, float]:
    heading, pitch = _in_the_world(direction, pose)
    fields = {"InitialViewHeadingDegrees": heading, "InitialViewPitchDegrees": pitch, "InitialViewRollDegrees": 0}
    return fields | {"InitialHorizontalFOVDegrees": fov[0]}


def viewer_settings(
    direction: Direction, fov: tuple[float, float], pose: Pose, framing: Framing
) -> dict[str, dict[str, Any]]:
    """The first two viewers level a picture by its pose, and the others show it as it is stored."""
    heading, world_pitch = _in_the_world(direction, pose)
    zoom = round(float(np.clip(100 * (fov[1] - _ZOOM_RANGE[0]) / (_ZOOM_RANGE[1] - _ZOOM_RANGE[0]), 0, 100)))
    yaw, pitch = angles_of(direction)
    # Pannellum and krpano put the middle of a partial picture at yaw 0.
    centring = sphere.rotation(180 - 360 * (framing.box[0] + framing.box[2] / 2), 0)
    centred = centring @ direction
    # Pannellum turns by the pitch first, so it needs other angles than Photo Sphere's to make the picture level.
    right, up, ahead = centring @ _tilt(pose.pitch, pose.roll)[1]
    lift, roll = (
        round(math.degrees(angle), 2) for angle in (math.atan2(ahead, up), math.atan2(-right, math.hypot(up, ahead)))
    )
    levelled = angles_of(_tilt(0, roll) @ _tilt(lift, 0) @ centred)
    horizon = {"horizonPitch": lift, "horizonRoll": roll} if pose.pitch or pose.roll else {}
    return {
        "pannellum": {"yaw": levelled[0], "pitch": levelled[1], "hfov": fov[0], **horizon},
        "photo-sphere-viewer": {
            "defaultYaw": _radians(heading),
            "defaultPitch": _radians(world_pitch),
            "defaultZoomLvl": zoom,
        },
        "marzipano": {"yaw": _radians(yaw), "pitch": _radians(0 - pitch), "fov": _radians(fov[1])},
        "krpano": {"hlookat": angles_of(centred)[0], "vlookat": 0 - pitch, "fov": fov[1], "fovtype": "VFOV"},
    }


def _in_the_world(direction: Direction, pose: Pose) -> tuple[float, float]:
    """Degrees clockwise from north, and above the horizon."""
    yaw, pitch = angles_of(_tilt(pose.pitch, pose.roll) @ direction)
    return round((yaw + pose.heading) % 360, 1) % 360, pitch


def _tilt(pitch: float, roll: float) -> Float[np.ndarray, "3 3"]:
    return tilt(Framing((1, 2), pitch=pitch, roll=roll))


def _radians(degrees: float) -> float:
    return round(math.radians(degrees), 5)
