"""What the columns of each kind of log mean. To add a kind, add its description to KINDS."""

import dataclasses
from typing import Literal, NamedTuple

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "100ns": 1e-7, "ns": 1e-9, "clock": 1.0}
WIDTHS = {"vector": 3, "quaternion": 4, "euler": 3, "degrees": 3, "radians": 3}


class Rule(NamedTuple):
    """A sample is valid if its cell in `column` stands in this relation to the value."""

    column: str
    value: str
    relation: str = "="

    def __str__(self) -> str:
        return f"{self.column}{self.relation}{self.value}"


@dataclasses.dataclass(frozen=True)
class Pose:
    """Where a head or an eye points.

    The columns are x, y, z, and for a quaternion w. A minus before a name negates it. One column may hold them all,
    as in "(0.1, 0.0, 0.9)". Euler angles are applied as Ry·Rx·Rz; "euler" ones are degrees, unless they look otherwise.
    """

    form: Literal["vector", "quaternion", "euler", "degrees", "radians"]
    columns: tuple[str, ...]
    origin: tuple[str, ...] = ()  # Subtracted from a vector that is really a point.
    valid: tuple[Rule, ...] = ()
    untracked: tuple[float, ...] = ()  # What the tracker writes when it has no value.
    flags: tuple[str, ...] = ()  # Columns like `blink`, which count as they do in a gaze table.


@dataclasses.dataclass(frozen=True)
class Kind:
    """A log is of this kind if it has all the columns that are named here."""

    name: str
    time: tuple[str, str]  # The column and its unit.
    head: Pose | None = None
    eyes: tuple[Pose, ...] = ()  # Those that are valid are averaged.
    eye: str = "both"  # Which of two to take, unless the user says.
    frame: Literal["head", "world"] | None = "head"  # Of the eyes.
    axes: Literal["unity", "openxr"] = "unity"
    valid: tuple[Rule, ...] = ()
    eye_column: str = ""  # If each eye has a row: it is 0 in a sample's first.
    other_columns: tuple[str, ...] = ()
    caveat: str = ""
    refusal: str = ""  # Why it gives no directions on the sphere.

    @property
    def columns(self) -> list[str]:
        poses = [pose for pose in (self.head, *self.eyes) if pose]
        rules = [*self.valid, *(rule for pose in poses for rule in pose.valid)]
        names = [self.time[0], *(name for pose in poses for name in pose.columns + pose.origin)]
        return [*filter(None, [*names, *(rule.column for rule in rules), self.eye_column, *self.other_columns])]


def _each(prefix: str, letters: str = "xyz") -> tuple[str, ...]:
    return tuple(prefix + letter for letter in letters)


KINDS = (
    Kind(
        "Salient360!, with quaternions",
        ("OcutimeStamp", "us"),
        Pose("quaternion", _each("cameraRotation.", "xyzw")),
        (  # Its meanGazeDirection is wrong.
            Pose("vector", _each("leftEyeDirection."), valid=(Rule("valL", "true"),)),
            Pose("vector", _each("rightEyeDirection."), valid=(Rule("valR", "true"),)),
        ),
        eye="right",  # As its Toolbox does.
    ),
    Kind(
        "Salient360!, with Euler angles",
        ("oculoTS", "ns"),
        Pose("degrees", ("cam_pitch", "cam_yaw", "cam_roll")),
        (  # A missing comma moves Lval and Rval, but a lost eye is also NaN.
            Pose("vector", _each("leftGazeDir.")),
            Pose("vector", _each("rightGazeDir.")),
        ),
        eye="right",
        caveat="the picture is turned in the world; for gaze on it, give --yaw-column sphere_yaw --yaw-offset -90",
    ),
    Kind(
        "Vive, through SRanipal",
        ("time(100ns)", "100ns"),
        Pose("degrees", _each("helmet_rot_")),
        tuple(  # The eyes' x points left.
            Pose("vector", (f"-{name}x", f"{name}y", f"{name}z"), valid=(Rule(valid, "31"),))
            for name, valid in [("gaze_direct_L.", "eye_valid_L"), ("gaze_direct_R.", "eye_valid_R")]
        ),
    ),
    Kind(
        "Quest Pro, through OpenXR",
        ("Timestamp", "ms"),
        Pose("quaternion", _each("Quaternion", "XYZW")),
        (Pose("quaternion", _each("GazeQ", "XYZW"), untracked=(0, 0, 0, 1)),),
        frame="world",
        axes="openxr",
        eye_column="ViewIndex",
    ),
    Kind(
        "FOVE",
        ("frameTime", "s"),
        eyes=tuple(Pose("vector", _each(f"{eye}Gaze direction "), untracked=(0, 0, 1)) for eye in ("left", "right")),
        frame="world",
    ),
    Kind(
        "Pupil Labs, in a headset",
        ("time", "s"),
        Pose("vector", _each("F_")),
        (Pose("vector", _each("L_"), _each("C_"), (Rule("confidence", "0.5", ">="),)),),
        frame="world",
    ),
    Kind(
        "Varjo Base",
        ("raw_timestamp", "ns"),
        eyes=(Pose("vector", _each("gaze_forward_"), valid=(Rule("status", "2"),)),),
    ),
    Kind(
        "Varjo's Unity example",
        ("CaptureTime", "ns"),
        Pose("quaternion", ("HMDRotation",)),
        (Pose("vector", ("CombinedGazeForward",), valid=(Rule("GazeStatus", "VALID"),)),),
    ),
    Kind(
        "head angles by viewpoint",
        ("timestamp", "s"),
        Pose("radians", ("yaw", "pitch", "roll")),
        other_columns=("viewpoint",),
        caveat="`pitch` is read as the yaw and `yaw` as the pitch, since that is how the published ones move",
    ),
    Kind(
        "head quaternions by viewpoint",
        ("timestamp", "s"),
        other_columns=("viewpoint", "w", "x", "y", "z"),
        refusal="it was made from Euler angles in another order than Unity's; give the file of those angles",
    ),
    Kind(
        "Pupil Labs glasses",
        ("timestamp [ns]", "ns"),
        other_columns=("azimuth [deg]", "elevation [deg]"),
        refusal="its gaze is relative to the head, and it has no head rotation (Invisible's imu.csv has no yaw)",
    ),
    Kind(
        "the motion sensor of Pupil Labs glasses",
        ("timestamp [ns]", "ns"),
        other_columns=("gyro x [deg/s]",),
        refusal="it holds no gaze, and nothing ties the glasses' heading to a picture",
    ),
)
# Eight columns and no header: the time, a quaternion, and its direction with y negated.
HEAD_TRACE = Kind("head trace", ("1", "s"), Pose("vector", ("6", "7", "8")))
