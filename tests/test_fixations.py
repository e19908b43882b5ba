"""`sal360 fixations` on one log, against a simulated viewing and the Salient360! Toolbox's result on real ones."""

import re

import made_up_logs as made
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, degrees_between, direction, needs_shared, write
from made_up_logs import EULER, EYES, GAZE, HEAD, TARGETS, TIME, columns, flag, text, ticks
from PIL import Image

from sal360_jax.data_pipeline import long_tables
from sal360_jax.data_pipeline.errors import remark

LOGS = SHARED / "tracker_logs"
VIVE = made.WITH_GAZE["Vive, through SRanipal"]
OWN = {"t": ticks(1e3), **columns("h", HEAD), **columns("g", made.blinking(EYES, np.nan))}
DESCRIBED = ["--time=t:ms", "--head-quaternion=hx,hy,hz,hw", "--gaze=gx,gy,gz"]


@pytest.fixture
def run(sal360, tmp_path):
    def fixations(log, *options):
        remark.cache_clear()
        path = write(tmp_path / "raw.csv", log) if isinstance(log, str | bytes) else log
        return sal360("fixations", path, "--out", tmp_path / "out", *options)

    return fixations


@pytest.fixture
def found(run, tmp_path):
    def table(log, *options, name="raw.csv"):
        status, _, errors = run(log, *options)
        assert status == 0 and "probably wrong" not in errors, errors
        return pd.read_csv(tmp_path / "out" / name)

    return table


def directions(table):
    return direction(*np.radians([table.lon, table.lat]))


def assert_the_viewing(table, targets=TARGETS):
    assert [*table] == ["observer", "lon", "lat", "start", "duration"]
    wanted = direction(*np.radians(np.insert(targets, 2, targets[2], axis=0).T))
    assert degrees_between(directions(table), wanted).max() < 0.02
    np.testing.assert_allclose(table.start, np.insert(made.STARTS, 3, TIME[made.BLINK[-1] + 1]), atol=1e-4)
    np.testing.assert_allclose(table.duration, [0.49, 0.49, 0.19, 0.19, *[0.49] * 5], atol=1e-4)


@pytest.mark.parametrize("kind", made.WITH_GAZE)
def test_each_kind_gives_the_same_fixations(run, found, kind):
    assert_the_viewing(found(made.WITH_GAZE[kind]))
    assert f"{kind}, 100 Hz, 2.3% lost, 9 fixations" in run(made.WITH_GAZE[kind])[1]


@pytest.mark.parametrize("log, options", [*((log, []) for log in made.HEAD_ONLY.values()), (VIVE, ["--head-only"])])
def test_the_heads_direction(found, log, options):
    samples = found(log, "--samples", *options, name="samples/raw.csv")
    assert degrees_between(directions(samples), made.FACING).max() < 0.01


def test_samples_are_the_valid_ones_timed_from_the_first_row(found):
    samples = found(
        text(OWN | {"t": ticks(1e3, 5000), "ok": TIME > 0}),
        *DESCRIBED,
        "--samples",
        "--valid=ok=true",
        name="samples/raw.csv",
    )
    kept = made.IS_OPEN & (TIME > 0)
    np.testing.assert_allclose(samples.time, TIME[kept])
    assert [*samples] == ["time", "lon", "lat"] and degrees_between(directions(samples), GAZE[kept]).max() < 0.01


LOST = {"t": ticks(1e6), **columns("g", made.blinking(EYES, made.WRONG))}
BY_ANGLES = "--time t:us --head-euler ex,ey,ez --gaze gx,gy,gz"
CLOCK = (np.datetime64("2026-01-01T23:59:58") + ticks(1e3).astype("timedelta64[ms]")).astype(str)


@pytest.mark.parametrize(
    "table, options",
    [
        (OWN, " ".join(DESCRIBED)),
        (OWN | columns("g", made.blinking(GAZE, 0)), "--time t:ms --gaze gx,gy,gz --gaze-frame world"),
        (OWN | columns("g", made.blinking(EYES * [1, -1, 1], -1)), f"{' '.join(DESCRIBED[:2])} --gaze=gx,-gy,gz"),
        (
            OWN | columns("h", HEAD * made.TO_OPENXR) | columns("g", made.blinking(EYES * [1, 1, -1], np.nan)),
            f"{' '.join(DESCRIBED)} --axes openxr",
        ),
        (
            OWN | columns("e", EULER * [-1, -1, 1]) | columns("g", made.blinking(EYES * [1, 1, -1], np.nan)),
            "--time t:ms --head-euler ex,ey,ez --gaze gx,gy,gz --axes openxr",
        ),
        (OWN | columns("e", np.radians(EULER)), "--time t:ms --head-euler ex,ey,ez:rad --gaze gx,gy,gz"),
        (
            LOST | columns("e", EULER) | {"State": flag("Tracked", "Lost")},
            "--time T:us --head-euler EX,EY,EZ --gaze gx,gy,gz --valid state=tracked",
        ),
        (
            LOST | columns("e", EULER) | {"sure": flag(0.8, 0.3)},
            "--time t:us --head-euler ex,ey,ez --gaze gx,gy,gz --valid sure>=0.6",
        ),
        (LOST | columns("e", EULER) | {"blink": flag(0, 1)}, BY_ANGLES),
        (LOST | columns("e", EULER) | {"b": flag(0, 1)}, f"{BY_ANGLES} --valid b!=1"),
        (LOST | columns("e", EULER) | {"b": flag(0, 9)}, f"{BY_ANGLES} --valid b<=5"),
        (LOST | columns("e", EULER) | {"blink": flag(0, 1), "ok": TIME >= 0}, f"{BY_ANGLES} --valid ok=1"),
        (OWN | {"t": CLOCK}, f"--time t:clock {' '.join(DESCRIBED[1:])}"),
        (made.VARJO_BASE | columns("h", HEAD), "--head-quaternion hx,hy,hz,hw"),
    ],
)
def test_a_log_described_by_options(found, table, options):
    assert_the_viewing(found(text(table), *options.split()))


def test_columns_without_a_header_are_counted(found):
    assert_the_viewing(found(text(OWN, "\t", header=False), "--time=1:ms", "--head-quaternion=2,3,4,5", "--gaze=6,7,8"))


def test_two_eyes_are_averaged_and_one_is_enough(found):
    apart = np.cross(GAZE, [0, 1, 0]) * 0.05 * (TIME < 3.2)[:, None]
    left, right = np.where((TIME < 3.2)[:, None], GAZE + apart, np.nan), GAZE - apart
    table = {"t": TIME, **columns("l", made.blinking(left, 0)), **columns("r", made.blinking(right, 0))}
    options = ["--time=t:s", "--gaze=lx,ly,lz", "--gaze=rx,ry,rz", "--gaze-frame=world"]
    assert_the_viewing(found(text(table), *options))
    assert found(text(table), *options, "--eye=left").lon[0] == pytest.approx(
        -5 - np.degrees(np.arctan(0.05)), abs=0.01
    )


@pytest.mark.parametrize("names", [("left_valid", "right_valid"), ("ValidL", "ValidR")])
@pytest.mark.parametrize("are_named", [False, True])
def test_an_eyes_flag_speaks_only_of_that_eye(found, names, are_named):
    is_good = made.IS_OPEN & (TIME < 3)
    table = {"t": TIME, names[0]: is_good, names[1]: made.IS_OPEN, **columns("R.", made.blinking(GAZE, made.WRONG))}
    log = text(table | columns("L.", np.where(is_good[:, None], GAZE, made.WRONG)))
    options = ["--time=t:s", "--gaze=R.x,R.y,R.z", "--gaze=L.x,L.y,L.z", "--gaze-frame=world"]
    options += [f"--valid={name}=true" for name in names if are_named]
    assert_the_viewing(found(log, *options))
    assert found(log, *options, "--eye=left").start.max() < 3


def test_a_rule_holds_for_the_head_too(found):
    samples = found(text(OWN), *DESCRIBED, "--head-only", "--valid=t<1000", "--samples", name="samples/raw.csv")
    assert samples.time.max() == 0.99


def noisy_log(rate, noise, change=lambda time, gaze: (time, gaze)):
    time = np.arange(0, TIME[-1], 1 / rate)
    gaze = np.column_stack([np.interp(time, TIME, values) for values in GAZE.T])
    time, gaze = change(time, gaze + np.random.default_rng(0).normal(0, np.radians(noise), gaze.shape))
    return text({"t": time, **columns("", gaze)}), "--time=t:s", "--gaze=x,y,z", "--gaze-frame=world"


def assert_the_targets(table):
    assert len(table) == 8 and table.duration.between(0.4, 0.53).all()
    assert degrees_between(directions(table), direction(*np.radians(TARGETS.T))).max() < 0.5


@pytest.mark.parametrize("rate, noise", [(30, 0.5), (120, 0.5), (200, 0.1), (200, 0.5), (1000, 0.15), (1000, 0.5)])
def test_noise_breaks_no_fixation_at_any_rate(found, rate, noise):
    assert_the_targets(found(*noisy_log(rate, noise)))


def test_samples_that_are_stamped_in_batches(found):
    assert_the_targets(found(*noisy_log(200, 0.1, lambda time, gaze: (time * 90 // 1 / 90 + time / 250, gaze))))


@pytest.mark.parametrize("is_held", [True, False])
def test_a_tracker_that_repeats_one_value_has_lost_the_eyes(found, is_held):
    def freeze(time, gaze):
        return time, np.where(time[:, None] < 2.1, gaze, gaze[210] if is_held else [0, 0, 1])

    table = found(*noisy_log(100, 0.05, freeze))
    assert len(table) == 4 and (table.start + table.duration).max() < 2.11


def test_a_head_that_is_sampled_less_often_serves_the_rows_between(found):
    head = np.where((np.arange(len(TIME)) % 2 == 0)[:, None], HEAD, np.nan)
    assert len(found(text(OWN | columns("h", head)).replace("nan", ""), *DESCRIBED, "--threshold=200")) == 9


@pytest.mark.parametrize(
    "table, remarked",
    [
        (OWN | columns("h", HEAD[:, [3, 0, 1, 2]]), "name the column of w last"),
        (OWN | columns("g", EYES.round(1)), "gx,gy,gz has one decimal"),
        (OWN | {"t": ticks(1e2)}, "only 0% of its valid time"),
    ],
)
def test_a_doubtful_log_gets_a_remark(run, table, remarked):
    assert remarked in run(text(table), *DESCRIBED)[2]


def with_rows(log, change):
    return "".join(change(log.splitlines(keepends=True)))


@pytest.mark.parametrize(
    "log",
    [
        VIVE.upper(),
        VIVE.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
        "Session 4, 2.5 minutes\n\n" + VIVE.replace("\n", ";\n"),
        re.sub(r"(?<=\d)\.(?=\d)", ",", VIVE),
        re.sub(r"[^;\n]+", r'"\g<0>"', VIVE),
        with_rows(VIVE, lambda rows: [*rows[:99], "\n", ";;;\n", rows[0], "# resumed\n", rows[98], *rows[99:]]),
        VIVE + VIVE.splitlines()[-1][:30],
    ],
    ids=["capitals", "excel", "title", "decimal commas", "quotes", "stray rows", "cut short"],
)
@pytest.mark.parametrize("block", [2**22, 5000])
def test_a_log_as_people_save_it(found, monkeypatch, log, block):
    monkeypatch.setattr(long_tables, "_BLOCK", block)
    assert_the_viewing(found(log))


def test_a_pause_without_rows_is_a_gap_too(found):
    assert_the_viewing(found(text({name: values[made.IS_OPEN] for name, values in OWN.items()}), *DESCRIBED))


def test_one_lost_sample_is_not_bridged(found):
    table = found(text(OWN | {"ok": np.arange(len(TIME)) != 25}), *DESCRIBED, "--valid=ok=1")
    assert table[["start", "duration"]][:2].to_numpy().tolist() == [[0, 0.24], [0.26, 0.23]]


@pytest.mark.parametrize("lon, lat", [(180, 0), (0, 90)])
def test_a_fixation_on_the_seam_or_the_pole_stays_whole(found, lon, lat):
    centre = direction(*np.radians([lon, lat]))
    gaze = centre + np.random.default_rng(0).normal(0, 0.002, (len(TIME), 3))
    table = found(text({"t": TIME, **columns("", gaze)}), "--time=t:s", "--gaze=x,y,z", "--gaze-frame=world")
    assert len(table) == 1 and degrees_between(directions(table), centre) < 0.05


@pytest.mark.parametrize("options, count", [([], 1), (["--threshold=49"], 0), (["--min-duration=5"], 0)])
def test_the_threshold_and_the_shortest_duration(found, options, count):
    log = text({"t": TIME, **columns("", direction(np.radians(50 * TIME), 0))})
    assert len(found(log, "--time=t:s", "--gaze=x,y,z", "--gaze-frame=world", *options)) == count


def test_the_picture_is_placed_by_a_column_then_mirrored_then_moved(found):
    placing = ["--yaw-column=turn", "--mirror", "--yaw-offset=100"]
    table = found(text(OWN | {"turn": ticks(0, 30)}), *DESCRIBED, *placing)
    assert_the_viewing(table, (TARGETS - [30, 0]) * [-1, 1] + [100, 0])
    assert table.lon.abs().max() <= 180


@pytest.mark.parametrize(
    "option, doubt",
    [
        ("--gaze=-gx,gy,gz", "left and right, so a sign is probably wrong"),
        ("--gaze=gx,-gy,gz", "up and down, so a sign is probably wrong"),
        ("--gaze=gx,gy,-gz", "far from where the head faces"),
        ("--gaze=wx,wy,wz", "--gaze-frame"),
    ],
)
def test_a_wrong_sign_is_noticed(run, option, doubt):
    assert doubt in run(text(OWN | columns("w", GAZE)), *DESCRIBED[:2], option)[2]


def test_someone_who_scans_in_quick_steps_raises_no_doubt(found):
    """More than half of the time is then spent in saccades that go with the head."""
    steps, yaw = np.cumsum(np.arange(len(TIME)) % 20 < 10) * 1.2, 60 * TIME
    table = {"t": TIME, "ex": 0 * yaw, "ey": yaw, "ez": 0 * yaw, **columns("g", direction(np.radians(steps - yaw), 0))}
    assert len(found(text(table), "--time=t:s", "--head-euler=ex,ey,ez", "--gaze=gx,gy,gz", "--threshold=100")) > 15


def test_the_scanpath_is_drawn_where_it_lies_on_the_stimulus(found, tmp_path):
    Image.new("RGB", (200, 100), "blue").save(tmp_path / "room.png")
    found(VIVE, "--stimuli", tmp_path / "room.png")
    pixels = np.asarray(Image.open(tmp_path / "out/scanpaths/raw.jpg"), int)

    def ring(lon, lat):
        x, y = round((lon + 180) / 360 * 1024), round((90 - lat) / 180 * 512)
        return (pixels[y - 9 : y + 9, x - 9 : x + 9, 0] > 150).sum()

    assert pixels[480, 100, 2] > 150 and ring(130, 25) > 40 and ring(-130, 25) < 5 and ring(130, -25) < 5


NO_GAZE = re.sub(r";31;31;", ";0;0;", VIVE)


@pytest.mark.parametrize(
    "log, options, message",
    [
        (NO_GAZE, [], "as if eye tracking was off; --head-only"),
        (text(made.VARJO_BASE), [], "relative to the head, and it has no head rotation"),
        (made.WITH_GAZE["FOVE"], ["--head-only"], "holds no head rotation"),
        ("timestamp [ns],azimuth [deg],elevation [deg]\n1,2,3\n", [], "it has no head rotation"),
        ("\n", [], "is empty"),
        (VIVE.splitlines()[0], [], "no rows below its header"),
        (text(OWN), [], "no log of a known kind; describe it with --time"),
        (VIVE.replace("helmet_rot_y", "yaw"), [], "has no column 'helmet_rot_y'"),
        (text(OWN), ["--time=t:s", *DESCRIBED[1:]], "unit of its time must be another"),
        (text(OWN), ["--time=t", *DESCRIBED[1:]], "give COLUMN:UNIT"),
        (text(OWN), [DESCRIBED[0], DESCRIBED[2]], "give --gaze-frame world"),
        (text(OWN), [*DESCRIBED[:2], "--valid=hx=7"], "no row has hx=7"),
        (text(OWN), [*DESCRIBED, "--valid=t=>7"], "give COLUMN=VALUE"),
        (text(OWN | {"t": CLOCK}), DESCRIBED, "give --time t:clock"),
        (text(OWN), [*DESCRIBED, "--min-duration=80"], "is in seconds"),
        (text(OWN | columns("h", 0 * HEAD)), DESCRIBED, "no row has the head's rotation in hx,hy,hz,hw"),
        (text(OWN | columns("h", 3 * HEAD)), DESCRIBED, "no quaternion of length 1"),
        (text(OWN | {"t": ticks(1e3)[::-1]}), DESCRIBED, "often runs backwards"),
        (text(OWN | {"t": ["6.38356E+17"] * len(TIME)}), DESCRIBED, "has a spreadsheet rounded it"),
        (text(OWN).replace("\n70,", "\n7.0.1,"), DESCRIBED, "row 9: '7.0.1' is not a number"),
        (text(OWN | columns("e", np.radians(EULER))), [*DESCRIBED[::2], "--head-euler=ex,ey,ez"], "may be radians"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(run, tmp_path, log, options, message):
    status, _, errors = run(log, *options)
    assert status == 1 and message in errors and not [*tmp_path.glob("out/**/*.csv")]
    assert ("--head-only" in errors) == (log == NO_GAZE)


def test_a_log_is_never_replaced_by_its_fixations(sal360, tmp_path):
    log = write(tmp_path / "raw.csv", VIVE)
    assert sal360("fixations", log, "--out", tmp_path, "--overwrite")[0] == 1 and log.read_text() == VIVE


@needs_shared
@pytest.mark.parametrize("kind", ["salient360_quaternion", "salient360_euler"])
def test_the_toolboxs_fixations(found, kind):
    ours, theirs = found(LOGS / kind / "raw.csv"), pd.read_csv(LOGS / kind / "fixations.csv")
    during = np.searchsorted(ours.start, (theirs.start_ms + theirs.duration_ms / 2) / 1000) - 1
    assert degrees_between(directions(ours)[during], directions(theirs)).max() < 1 and len(ours) <= len(theirs) + 1


@needs_shared
@pytest.mark.parametrize("kind", ["vive_sranipal", "quest_pro_openxr", "fove", "pupil_vr", "head_quaternion"])
def test_real_logs_give_fixations_and_raise_no_doubt(found, kind):
    assert len(found(LOGS / kind / "raw.csv")) > 3


@needs_shared
def test_the_vives_own_sign_is_noticed(run):
    as_logged = ["--gaze", ",".join(f"gaze_direct_L.{axis}" for axis in "xyz"), "--valid=eye_valid_L=31"]
    assert "left and right" in run(LOGS / "vive_sranipal/raw.csv", *as_logged)[2]
