"""One simulated viewing, as each tracker would log it. The rotations are SciPy's, which the readers do not use."""

import numpy as np
from helpers import direction
from scipy.spatial.transform import Rotation

TARGETS = np.array([(-5, 2), (35, 12), (80, -20), (130, 25), (175, -15), (-150, 30), (-110, -10), (-70, 20)], float)
STAY, JUMP, RATE = 50, 4, 100  # Samples, and samples a second.
TIME = np.arange(len(TARGETS) * (STAY + JUMP) - JUMP) / RATE
STARTS = TIME[:: STAY + JUMP]
BLINK = np.arange(2 * (STAY + JUMP) + 20, 2 * (STAY + JUMP) + 30)  # It parts the third fixation in two.
IS_OPEN = ~np.isin(np.arange(len(TIME)), BLINK)

_knots = np.column_stack([STARTS, STARTS + (STAY - 1) / RATE]).ravel()
_path = np.radians(np.column_stack([np.unwrap(TARGETS[:, 0], period=360), TARGETS[:, 1]]))
GAZE = direction(*(np.interp(TIME, _knots, angles.repeat(2)) for angles in _path.T))
YAW, _up = (np.interp(TIME, STARTS + 0.3, angles) for angles in _path.T)
PITCH, ROLL = -0.7 * _up, 0.2 * np.sin(3 * TIME)  # Unity's pitch is positive downwards.

_head = Rotation.from_euler("YXZ", np.column_stack([YAW, PITCH, ROLL]))
HEAD, FACING, EYES = _head.as_quat(), _head.apply([0, 0, 1]), _head.apply(GAZE, inverse=True)
EULER = np.degrees(np.column_stack([PITCH, YAW, ROLL])) % 360
GAZE_TURN = Rotation.from_euler("YX", np.column_stack([np.arctan2(*GAZE.T[::2]), -np.arcsin(GAZE[:, 1])])).as_quat()
TO_OPENXR = np.array([-1, -1, 1, 1])  # For a quaternion.


def columns(prefix, values, letters="xyzw"):
    return {prefix + letter: column for letter, column in zip(letters, values.T, strict=False)}


def blinking(values, lost):
    return np.where(IS_OPEN[:, None], values, lost)


def flag(good, bad):
    return np.where(IS_OPEN, good, bad)


def ticks(per_second, start=0):
    return np.rint(TIME * per_second).astype(int) + start


def in_one_cell(values):
    return np.array([f"({', '.join(f'{value:.5f}' for value in row)})" for row in values])


def text(table, delimiter=",", *, header=True):
    cells = ([f"{x:.6f}" if isinstance(x, float) else str(x) for x in row] for row in zip(*table.values(), strict=True))
    return "".join(delimiter.join(row) + "\n" for row in [[*table]] * header + [*cells])


def _by_eye(table):
    return {name: np.repeat(values, 2) for name, values in table.items()} | {"ViewIndex": [0, 1] * len(TIME)}


WRONG = np.array([0.6, 0, 0.8])  # In a lost sample that only a flag gives away.
WITH_GAZE = {
    "Salient360!, with quaternions": text(
        {"OcutimeStamp": ticks(1e6, 20324432289), **columns("cameraRotation.", HEAD)}
        | columns("leftEyeDirection.", blinking(EYES, WRONG))
        | columns("rightEyeDirection.", blinking(EYES, WRONG))
        | dict.fromkeys(["valL", "valR"], flag("True", "False"))
    ),
    "Salient360!, with Euler angles": text(
        {"oculoTS": ticks(1e9, 668569913139), **columns("cam_", EULER, ["pitch", "yaw", "roll"])}
        | columns("leftGazeDir.", blinking(EYES, np.nan))
        | columns("rightGazeDir.", blinking(EYES, np.nan))
        | {"binPor.y": ["675.6468True"] * len(TIME), "Lval": ["True"] * len(TIME)}
    ).replace("Lval", "Lval,Rval"),
    "Vive, through SRanipal": text(
        {"time(100ns)": ticks(1e7, 638355570651890788), **dict.fromkeys(["eye_valid_L", "eye_valid_R"], flag(31, 8))}
        | columns("gaze_direct_L.", blinking(EYES * [-1, 1, 1], WRONG))
        | columns("gaze_direct_R.", blinking(EYES * [-1, 1, 1], 0))
        | columns("helmet_rot_", EULER),
        ";",
    ),
    "Quest Pro, through OpenXR": text(
        _by_eye(
            columns("Quaternion", HEAD * TO_OPENXR, "XYZW")
            | columns("GazeQ", blinking(GAZE_TURN * TO_OPENXR, [0, 0, 0, 1]), "XYZW")
            | {"Timestamp": ticks(1e3)}
        )
    ),
    "FOVE": text(
        {"frameTime": TIME + 22.7}
        | columns("leftGaze direction ", blinking(GAZE, [0, 0, 1]))
        | columns("rightGaze direction ", blinking(GAZE, [0, 0, 1]))
    ),
    "Pupil Labs, in a headset": text(
        {"time": TIME, "confidence": flag(0.9, 0.1), **columns("F_", FACING)}
        | columns("L_", 4 * blinking(GAZE, WRONG) + [-19.8, 1.7, -4.1])
        | columns("C_", 0 * GAZE + [-19.8, 1.7, -4.1])
    ),
    "Varjo's Unity example": text(
        {"CaptureTime": ticks(1e9, 10**18), "HMDRotation": in_one_cell(HEAD), "GazeStatus": flag("VALID", "INVALID")}
        | {"CombinedGazeForward": flag(in_one_cell(EYES), "")},
        ";",
    ),
}
HEAD_ONLY = {
    "head trace": text({"t": TIME, **columns("q", HEAD * [-1, 1, -1, 1]), **columns("", FACING)}, header=False),
    "head angles by viewpoint": text(
        {"timestamp": TIME, "viewpoint": ticks(0), **columns("", np.radians(EULER), ["yaw", "pitch", "roll"])}, " "
    ),
}
VARJO_BASE = {"raw_timestamp": ticks(1e9), "status": flag(2, 0)} | {
    name: flag(values, "-nan(ind)") for name, values in columns("gaze_forward_", EYES.astype(str)).items()
}
