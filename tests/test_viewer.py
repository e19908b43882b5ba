"""Drives the viewer in Chromium, from a file:// address, and judges it by its pixels."""

import io
import re
import shutil

import numpy as np
import pytest
from helpers import degrees_between, direction, save, sphere_directions
from made_up_videos import Redness, inject, scene, version_2, write_video
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from scipy.spatial.transform import Rotation

from sal360_jax.cli.main import main

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on the PATH")
OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
OFFLINE += ["--disable-component-update", "--disable-sync"]
ODD_NAME = "</script><img src=x onerror=alert(1)> #&?%20'\"é".replace("/", "\\")
expect.set_options(timeout=30_000)
RED, GREEN, BLUE = np.eye(3) * 200 + 20


def marked(turn=(0, 0)):
    """Red at yaw 90, pitch 30, with green 20° to its right and blue 15° above it. `turn` is a pose's pitch and roll."""
    rays = sphere_directions(256) @ Rotation.from_euler("XZ", np.negative(turn), degrees=True).as_matrix().T
    camera, pixels = Rotation.from_euler("YX", [90, -30], degrees=True), np.full((256, 512, 3), 120, np.uint8)
    for colour, place in [(RED, (0, 0)), (GREEN, (20, 0)), (BLUE, (0, 15))]:
        pixels[degrees_between(rays, camera.apply(direction(*np.radians(place)))) < 5] = colour
    return pixels


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("viewer")
    save(marked(), root / "in/a.png")
    save(marked(), root / "in" / f"{ODD_NAME}.png")
    save(marked((25, -40)), root / "in/posed.jpg", xmp=b'GPano:PosePitchDegrees="25" GPano:PoseRollDegrees="-40"')
    frames = [np.vstack([scene(seed, lon, 20), scene(9)]) for seed, lon in [(0, 60)] * 7 + [(1, -100)] * 8]
    inject(
        write_video(root / "in/film.mp4", frames, codec="libvpx-vp9", ticks=range(3000, 4500, 100)),
        version_2(stereo=1),
        b"vp09",
    )
    write_video(root / "in/prores.mov", [scene(0, 60, 20)], codec="prores", pix_fmt="yuv422p10le")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sal360_jax.cli.predict.load", lambda *_, **__: Redness())
        assert main(["predict", f"{root}/in", f"--out={root}/out", "--viewer"]) == 0
        patch.setattr("sal360_jax.viewer.gallery.MOST_VIDEO_BYTES", 10)
        assert main(["predict", f"{root}/in/film.mp4", f"--out={root}/large", "--viewer"]) == 0
    (root / "in").rename(root / "elsewhere")
    return (root / "out").rename(root / "moved #1")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 640, "height": 520}, has_touch=True, offline=True) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        yield page
    assert not faults


def visit(page, path, fields=""):
    page.goto("about:blank")
    page.goto(f"{path.as_uri()}#{fields}")
    if fields:
        page.wait_for_selector("#viewer.ready")


def seen(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    shot = page.screenshot(clip=page.locator("#sphere").bounding_box(), style="#marks, #message { display: none }")
    pixels = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), float)
    pixels[-140:, -280:] = 120  # The small map.
    return pixels


def angles_of(is_there):
    """Degrees right of and above the middle, in a view of 90°."""
    rows, columns = np.nonzero(is_there)
    height, width = is_there.shape
    return np.degrees(np.arctan([(columns.mean() + 0.5) * 2 / width - 1, (height - 1 - 2 * rows.mean()) / width]))


def where(pixels, colour):
    return angles_of(np.abs(pixels - colour).max(axis=-1) < 50)


def heat(pixels):
    return angles_of((pixels[..., 0] > 170) & (pixels[..., 1] > 110) & (pixels[..., 0] > pixels[..., 2] + 30))


def shows_heat(page, angles, tolerance):
    """A new map takes a moment to decode."""
    return any(heat(seen(page)) == pytest.approx(angles, abs=tolerance) for _ in range(20))


def shows(page, text):
    expect(page.locator("#angles")).to_have_text(text)


@pytest.mark.parametrize("name", ["a", "posed"])
def test_a_view_shows_its_part_of_the_panorama_with_the_map_in_the_same_place(page, site, name):
    visit(page, site / "index.html", f"picture={name}&yaw=90&pitch=30&fov=90&opacity=0")
    pixels = seen(page)
    assert [where(pixels, each) for each in (RED, GREEN, BLUE)] == pytest.approx(
        np.array([(0, 0), (20, 0), (0, 15)]), abs=0.7
    )
    page.locator("#opacity").fill("100")
    assert heat(seen(page)) == pytest.approx((0, 0), abs=1)


def test_the_gallery_opens_a_picture_on_its_best_view_and_names_stay_text(page, site):
    visit(page, site / "index.html")
    assert page.locator("li").all_inner_texts() == [ODD_NAME, "a", "film", "posed", "prores"]
    page.wait_for_function("[...document.images].slice(0, 2).every((image) => image.naturalWidth == 480)")
    page.locator("li a").first.click()
    shows(page, "yaw 90, pitch 30")
    assert page.locator("#name").inner_text() == ODD_NAME
    expect(page.locator("#play")).to_be_hidden()
    page.keyboard.press("PageDown")
    expect(page.locator("#name")).to_have_text("a")
    page.go_back()
    expect(page.locator("#viewer")).to_be_hidden()


def test_mouse_keys_and_fingers_move_the_view_and_a_link_brings_it_back(page, site):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, site / "index.html", "picture=a&yaw=0&pitch=0&fov=90&opacity=0")
    page.mouse.move(300, 200)
    page.mouse.down()
    page.mouse.move(268, 216)
    page.mouse.up()
    shows(page, "yaw 5.7, pitch 2.9")
    page.keyboard.press("ArrowLeft")
    shows(page, "yaw 0.7, pitch 2.9")
    page.locator("#flat").click(position={"x": 52, "y": 26})
    shows(page, "yaw -90, pitch 45")
    page.locator("#views button").first.click()
    shows(page, "yaw 90, pitch 30")
    mark, stage = (page.locator(each).first.bounding_box() for each in ("#marks button", "#sphere"))
    assert mark["x"] + mark["width"] / 2 == pytest.approx(stage["width"] / 2, abs=2)

    touch = page.context.new_cdp_session(page)
    for kind, reach in [("touchStart", 40), ("touchMove", 80), ("touchEnd", None)]:
        points = [{"x": 320 + side * reach, "y": 100, "id": side + 1} for side in (-1, 1)] if reach else []
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.locator("#link").click()
    page.wait_for_function("navigator.clipboard.readText().then(Boolean)")
    link, before = page.evaluate("navigator.clipboard.readText()"), where(seen(page), GREEN)
    assert float(link.split("fov=")[1].split("&")[0]) == pytest.approx(53.1, abs=1)
    visit(page, site / "index.html", link.split("#")[1])
    assert where(seen(page), GREEN) == pytest.approx(before, abs=0.5)


def test_it_fits_a_phone(page, site):
    page.set_viewport_size({"width": 340, "height": 640})
    visit(page, site / "index.html", "picture=film")
    for control in page.locator("#viewer :is(header, footer) :is(button, input):visible").all():
        box = control.bounding_box()
        assert 0 <= box["x"] <= 340 - box["width"] and 0 <= box["y"] <= 640 - box["height"]
    assert page.locator("#sphere").bounding_box()["height"] > 320


@pytest.mark.parametrize("is_copied", [True, False])
def test_a_video_plays_with_its_maps(page, site, is_copied):
    visit(page, (site if is_copied else site.with_name("large")) / "index.html", "picture=film&opacity=100")
    if not is_copied:
        expect(page.locator("#message")).to_contain_text("film.mp4 is too large")
        page.locator("#file").set_input_files(site.with_name("elsewhere") / "film.mp4")
    expect(page.locator("#clock")).to_have_text("0.0 s")
    assert heat(seen(page)) == pytest.approx((0, 0), abs=3)
    page.locator("#play").click()
    expect(page.locator("#clock")).to_have_text(re.compile(r"1\.[45] s"))
    page.keyboard.press("1")
    expect(page.locator("#angles")).to_contain_text("yaw -100,")
    assert shows_heat(page, (0, 0), 3)
    page.locator("#opacity").fill("0")
    assert where(seen(page), (230, 20, 20)) == pytest.approx((0, 0), abs=3)


def test_it_says_what_it_cannot_do(page, site):
    visit(page, site / "index.html", "picture=prores")
    expect(page.locator("#message")).to_contain_text("cannot play prores.mov")
    page.goto(shutil.copy(site / "index.html", site.parent / "alone.html").as_uri() + "#picture=a")
    expect(page.locator("#message")).to_contain_text("Keep that folder")
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    page.goto(f"{(site / 'index.html').as_uri()}#picture=a")
    expect(page.locator("#message")).to_contain_text("no WebGL")


def test_the_report_switches_between_the_truth_and_each_model(page, sal360, tmp_path):
    save(marked(), tmp_path / "data/images/a.png")
    for folder, lon in [("data/maps", 0), ("left", -30), ("right", 30)]:
        spot = degrees_between(sphere_directions(128), direction(np.radians(lon), 0)) < 6
        save((spot * 255).astype("B"), tmp_path / folder / "a.png")
    folders = [f"--predictions={tmp_path / name}" for name in ("left", "right")]
    assert sal360("evaluate", tmp_path / "data", *folders, "--report", tmp_path / "r.html")[0] == 0
    visit(page, tmp_path / "r.html")
    page.get_by_alt_text("left").click()
    page.wait_for_selector("#viewer.ready")
    for name, lon in [("left", -30), ("right", 30), ("Truth", 0)]:
        expect(page.locator("#choice")).to_have_value(name)
        assert shows_heat(page, (lon, 0), 1)
        page.keyboard.press("m")
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
