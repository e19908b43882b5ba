import numpy as np
import pytest
from helpers import SHARED, needs_shared, write

from sal360_jax.data_pipeline import gaze
from sal360_jax.data_pipeline.errors import InputError

CLEAN = "observer,lon,lat\n1,-90,45\n1,22.5,-11.25\n2,180,0\n"
POINTS = [[0.25, 0.25], [0.5625, 0.5625], [1, 0.5]]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
MANY = np.random.default_rng(0).uniform((-170, -30), (170, 30), (40, 2)).round(2)


def read_gaze(*arguments):
    return gaze.read_gaze(*arguments).points


def rows(header, values):
    return "\n".join([header, *(",".join(map(str, row)) for row in values)])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",extra\n"),
        CLEAN.replace("lon,lat", "Longitude (°),LATITUDE [deg]"),
        CLEAN.replace("22.5", '"22,5"'),
        CLEAN.replace("-", "−"),
        CLEAN.replace("lat\n", "lat\n,deg,deg\n"),
        CLEAN + CLEAN.splitlines()[0],
        "Gaze study, room 4; lon and lat of fixations\n\n" + CLEAN,
        "Gaze study\n;;\n" + SEMICOLONS,
        "lat,lon\n45,-90\n-11.25,2.25e1\n0,+180",
        CLEAN.encode("utf-8-sig"),
        "# lon lat\n-90 45\n22.5 -11.25\n180 0",
        "# lon lat t\n-90 45 1\n22.5 -11.25 2\n180 0 3",
        "# lon,lat\n-90 45\n22.5 -11.25\n180 0",
        "# lon lat\n-90,45\n22.5,-11.25\n180,0",
        "# lon lat\n-90\t45\n22.5\t-11.25\n180\t0",
        "# lon lat\n7 -90 45\n8 22.5 -11.25\n9 180 0",
        '"lon" "lat"\n"1" -90 45\n"2" 22.5 -11.25\n"3" 180 0',
        'lon,lat,note\n-90,45,"the door\n22.5,-11.25,\n180,0,',
        'lon,lat,note\n-90,45,"the door\n22.5,-11.25,\n180,0,and the wall"',
        'lon,lat,note\n-90,45,"two\nlines, 1"\n22.5,-11.25,5" wide\n180,0,',
        "who,note,lon,lat\n#1,,-90,45\n#1,,22.5,-11.25\n#2,a,180,0",
        "lon,lat,blink,confidence\n-90,45,0,-1\n22.5,-11.25,1,-1\n180,0,3,-1",
        f"```csv\n{CLEAN}```",
        CLEAN.replace("180", "１８０"),
        CLEAN.replace(",", " ").replace("lon lat", "lon (deg) lat (deg) t"),
        CLEAN.replace("\n2,", "\n# observer 2, session 1\n2,"),
        "Columns: observer, lon, lat\n" + SEMICOLONS,
        *(SEMICOLONS.replace("lon;lat", "lon°;lat°").replace("\n1", "\nZoé").encode(e) for e in ("utf-8", "cp1252")),
        *(CLEAN.replace(",", "\t").encode(e) for e in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CLEAN.replace("\n1,", "\nZoë,").encode("cp1252"),
    ],
)
def test_saved_forms_give_the_same_fixations(tmp_path, content):
    assert read_gaze(write(tmp_path / "a.csv", content)).tolist() == POINTS


@pytest.mark.parametrize(
    "content, expected",
    [
        ("X;Y\n50;25,5\n", [[0.25, 0.255]]),
        ("1 0.0 51 26\n2 0.3 1 100\n", [[50.5 / 200, 0.255], [0.5 / 200, 0.995]]),
        ("1 0,5 51 26\n", [[50.5 / 200, 0.255]]),
        ("1, 0.5, 51, 26\n", [[50.5 / 200, 0.255]]),
        ("1,0.0,51,26\n", [[50.5 / 200, 0.255]]),
        ("1\t0,0\t51\t26\n", [[50.5 / 200, 0.255]]),
        ("# Idx, longitude, latitude, start timestamp\n0, 0.1, 0.7, 0\n", [[0.1, 0.7]]),
    ],
)
def test_other_units(tmp_path, content, expected):
    np.testing.assert_allclose(read_gaze(write(tmp_path / "SP1.txt", content), (100, 200)), expected)


@pytest.mark.parametrize(
    "content, message",
    [
        ("lon,lat\n10,10\n\n200,10\n", r"row 4: \(200, 10\) is outside -180…180"),
        ("lon,lat\n10,-91\n", "row 2.*outside"),
        ("lon,lat\n0.1,0.5\n0.9,0.4\n0.3,0.6\n", "row 2.*radians or fractions"),
        ("lon,lat\n-3.1,0.5\n2.9,-1.4\n0.3,0.6\n", "row 2.*radians"),
        ("x,y\n0.1,0.5\n0.9,0.4\n0.3,0.6\n", "row 2.*fractions of the picture"),
        ("x,y\n4001,5\n", "row 2.*outside 0…4000"),
        ("x;y\n950;400\n1.234;500\n", "row 3.*thousands"),
        ("lon,lat\n10,5,20,5\n", "row 2.*decimal commas"),
        ("# lon lat\n10 20 3\n30 40 3\n", "more cells"),
        ("lon,lat\n10,north\n", "row 2.*not a pair of numbers"),
        ("trial no lon lat t\n1 10 20 3\n2 30 40 5\n", "5 words and its rows 4 cells"),
        ("lon,lat,valid\n10,10,1\n20,20,7\n", "'7', which says neither yes nor no"),
        ("scene,lon,lat\nhall,10,10\npark,20,20\n", "holds gaze on hall, park"),
        (rows("x,y", [*(MANY / (360, -180) + 0.5), (1.004, 0.5)]), "fractions of the picture"),
        (rows("x,y", (MANY / (360, -180) + 0.5) * (2000, 1000)), "of a smaller picture"),
        ("lon,lat,lon\n1,2,3\n", "two columns"),
        ("who,lon,lat\nAl,10,20\nwho,lat,lon\nBo,30,40\n", "row 3.*not a pair of numbers"),
        ("10,20\n", "no header"),
        ("1,10.5,20.5,300\n1,11,21,250\n", "no header"),
        ("x (deg),y (deg)\n10,20\n", "must be in pixels"),
        ("x [%],y [%]\n10,20\n", "must be in pixels"),
        ("lon_rad,lat_rad\n1,1\n", "must be in degrees"),
        ("lon,lat\n6.1,0.5\n2.9,2.4\n0.3,0.6\n", "radians"),
        (bytes(range(256)), "no header"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"a\.csv.*{message}"):
        read_gaze(write(tmp_path / "a.csv", content), (2000, 4000))


@pytest.mark.parametrize(
    "column, good, bad",
    [
        *(("t", 1, f"{text},{text},1") for text in ("NaN", "", "N/A", ".", "0", "0.0", "-1", "-999", "inf")),
        ("t", 1, "10"),
        ("valid", 1, "5,5,0"),
        ("Is Valid", "TRUE", "500,oops,False"),
        ("validity", 0, "5,5,4"),
        ("blink", 0, "5,5,1.0"),
        ("confidence", 0.9, "5,5,0.1"),
        ("event", "Fixation", "5,5,Blink"),
        ("left_gaze_point_validity,validity_right", "1,0", "5,5,0,0"),
        ("valid", "WAHR", "5,5,FALSCH"),
        ("left_valid,right_valid", "0,1", "5,5,0,0"),
    ],
)
def test_lost_samples_are_left_out_and_counted(sal360, tmp_path, column, good, bad):
    path = write(tmp_path / "a.csv", rows(f"lon,lat,{column}", [(bad,), *((*point, good) for point in MANY), (bad,)]))
    np.testing.assert_allclose(read_gaze(path), MANY / (360, -180) + 0.5)
    assert "left out 2 of 42 rows" in sal360("density", path, "--out", tmp_path, "--size=64")[2]


def test_a_lost_sample_between_spaces_moves_no_column(tmp_path):
    path = write(tmp_path / "a.txt", "who lon lat t d\n1 -90 45 1 9\n1   2 9\n1 180 0 3 9\n")
    assert read_gaze(path).tolist() == POINTS[::2]


@pytest.mark.parametrize("points", [[(0, 0)], [(0, 0), (0, 0), (90, 0)], [*MANY, (0, 0)], (MANY / 30).round() * 10])
def test_people_do_look_straight_ahead(tmp_path, points):
    assert len(read_gaze(write(tmp_path / "a.csv", rows("lon,lat", points)))) == len(points)


def test_stimuli_are_told_by_the_finest_steady_column_and_share_their_codes(tmp_path):
    table = [("indoor", "ab"[n % 2] if n else "NA", f"f{n}.png", *point, n % 2) for n, point in enumerate(MANY)]
    parts = gaze.read_stimuli(write(tmp_path / "a.csv", rows("scene,image,shot,lon,lat,validity", table)))
    assert {name: len(part.points) for name, part in parts.items()} == {"a": 0, "b": 20}


def test_a_table_for_several_pictures_gives_one_its_own_rows(tmp_path):
    path = write(tmp_path / "a.csv", "stimulus,lon,lat\nhall.jpg,-90,45\n,180,0\npark.jpg,1,1\n")
    assert read_gaze(path, None, "Hall").tolist() == POINTS[::2]


@needs_shared
def test_an_original_salient360_file_reads():
    path = SHARED / "native_samples" / "1_PortoRiverside_fixations.csv"
    np.testing.assert_array_equal(read_gaze(path), np.loadtxt(path, delimiter=",")[:, 1:3])


@pytest.mark.parametrize("number", ["1,203.5", "1.203,5", "1\u00a0203,5"])
def test_thousands_that_are_not_ambiguous(tmp_path, number):
    assert read_gaze(write(tmp_path / "a.csv", f"x;y\n{number};5\n"), (10, 2407)).tolist() == [[0.5, 0.5]]


def test_three_decimals_throughout_are_not_thousands(tmp_path):
    assert read_gaze(write(tmp_path / "a.csv", "x,y\n2.000,500.000\n"), (1000, 2000)).tolist() == [[0.001, 0.5]]
