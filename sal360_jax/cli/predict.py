"""sal360 predict"""

import argparse
import collections
import functools
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from sal360_jax import checks
from sal360_jax.cli import views
from sal360_jax.cli.jobs import Job, plan_jobs, safe_jobs
from sal360_jax.cli.main import complain
from sal360_jax.cli.process import unwinding_on_sigterm
from sal360_jax.data_pipeline.errors import InputError, counted, require
from sal360_jax.data_pipeline.files import find_child, find_files
from sal360_jax.data_pipeline.layouts.folder import maps_folder_of
from sal360_jax.data_pipeline.maps import MAP_SUFFIXES
from sal360_jax.data_pipeline.outputs import Origins, Outputs
from sal360_jax.data_pipeline.pictures import OTHER_PICTURE_SUFFIXES, PICTURE_SUFFIXES, read_picture
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.data_pipeline.video import VIDEO_SUFFIXES, can_read_videos, require_video_extra
from sal360_jax.geometry.panoramas import Panorama, read_own_sphere, read_panorama
from sal360_jax.inference.loading import load
from sal360_jax.inference.map_files import encode_map, encode_picture, overlay
from sal360_jax.inference.predictor import Map, Predictor
from sal360_jax.inference.tiles import tiles_json, tiles_of


def run(arguments: argparse.Namespace) -> int:
    checks.map_rate(arguments.fps)
    checks.number(arguments.segment, "segment", 0.1, 86400)
    suffixes = PICTURE_SUFFIXES + OTHER_PICTURE_SUFFIXES + VIDEO_SUFFIXES * can_read_videos()
    jobs, refusals = plan_jobs(arguments.inputs, suffixes, arguments.out)
    for maps in {maps_folder_of(job.stem if job.is_video else job.stem.parent) for job in jobs}:
        _require_no_dataset(maps)
    outputs = Outputs("predict", overwrite=arguments.overwrite, inputs=[job.source for job in jobs])
    jobs, unsafe = safe_jobs(jobs, lambda job: _endings(job, arguments), outputs)
    refusals += unsafe
    for refusal in refusals:
        complain(refusal)
    if not jobs:
        return 1
    predictor = load(arguments.model, views=arguments.views, stages=arguments.stages)
    pictures, videos = [job for job in jobs if not job.is_video], [job for job in jobs if job.is_video]
    written = _map_pictures(predictor, pictures, arguments, outputs) if pictures else 0
    failed = len(pictures) - written + len(refusals)
    for job in videos:
        count, is_whole = _map_video(predictor, job, arguments, outputs)
        written, failed = written + count, failed + (not is_whole)
    print(f"Wrote {counted(written, 'map')} to {arguments.out}" + (f"; {failed} failed." if failed else "."))
    return int(failed > 0)


def _endings(job: Job, arguments: argparse.Namespace) -> list[str]:
    """Those that are known before a video is read."""
    main, overlaid = (".frames.json", ".overlay.mp4") if job.is_video else (f".{arguments.format}", ".overlay.jpg")
    endings = [main, *[overlaid] * arguments.overlay, *[".tiles.json"] * bool(arguments.tiles)]
    if arguments.viewports:
        shot = ".shot1" * job.is_video
        endings += [".viewports.json", *(f"{shot}.view{rank}.jpg" for rank in range(1, arguments.viewports + 1))]
    return endings


def _map_video(predictor: Predictor, job: Job, arguments: argparse.Namespace, outputs: Outputs) -> tuple[int, bool]:
    """The number of maps, and whether all went well."""
    work = None
    try:
        require_video_extra(job.source)
        from sal360_jax.cli.predict_video import VideoJob

        work = VideoJob(job, arguments, outputs)
        with unwinding_on_sigterm():
            work.run(predictor)
    except (InputError, OSError) as error:
        complain(error)
        return work.count if work else 0, False
    return work.count, True


def _map_pictures(predictor: Predictor, jobs: list[Job], arguments: argparse.Namespace, outputs: Outputs) -> int:
    predictor.expect(len(jobs))
    arguments.out.mkdir(parents=True, exist_ok=True)
    outcomes = map_ahead(
        functools.partial(_write, predictor, arguments, outputs), _predictions(predictor, jobs, arguments.projection)
    )
    return sum(tqdm(outcomes, "Predicting", len(jobs), unit="picture", leave=False, delay=1, disable=None))


def _require_no_dataset(maps: Path | None) -> None:
    """maps/ beside images/ alone is a natural place for predictions, and no dataset will take them for its truth."""
    if maps:
        origins = Origins()
        present = find_files(maps, MAP_SUFFIXES) if maps.is_dir() else []
        has_labels = find_child(maps.parent, "fixations") or any(origins.command(path) != "predict" for path in present)
        require(not has_labels, f"{maps}: is where a dataset keeps its true maps; choose another --out")


def _predictions(predictor: Predictor, jobs: list[Job], projection: str) -> Iterator[tuple[Job, Panorama, Map]]:
    """Names each picture that cannot be read, and goes on."""
    readable: collections.deque[Job] = collections.deque()

    def read(job: Job) -> Panorama | InputError:
        try:
            return read_panorama(job.source, predictor.height, projection)
        except InputError as error:
            return error

    def panoramas() -> Iterator[Panorama]:
        for job, outcome in zip(jobs, map_ahead(read, jobs), strict=True):
            if isinstance(outcome, InputError):
                complain(outcome)
            else:
                readable.append(job)
                yield outcome

    return ((readable.popleft(), panorama, raw) for panorama, raw in predictor.run_many(panoramas()))


def _write(
    predictor: Predictor, arguments: argparse.Namespace, outputs: Outputs, prediction: tuple[Job, Panorama, Map]
) -> bool:
    job, panorama, raw = prediction
    framing = panorama.framing
    try:
        saliency = predictor.finish(raw, framing, None if arguments.size == "input" else arguments.size[::-1])
        files = {f".{arguments.format}": encode_map(saliency, arguments.format)}
        if arguments.overlay or arguments.viewports:
            height = max(len(saliency), views.SOURCE_HEIGHT if arguments.viewports else 0)
            pixels = read_own_sphere(job.source, height, arguments.projection)
        if arguments.overlay:
            files[".overlay.jpg"] = encode_picture(
                overlay(read_picture(pixels, saliency.shape), saliency), "JPEG", quality=90
            )
        if arguments.viewports or arguments.tiles:
            small = predictor.finish(raw, framing, views.MAP_SHAPE)
        if arguments.viewports:
            entries, thumbnails = views.find_views(job, pixels, small, framing, arguments.viewports)
            files |= thumbnails | {".viewports.json": views.views_json(viewports=entries)}
        if arguments.tiles:
            grid = arguments.tiles[::-1]
            files[".tiles.json"] = tiles_json([(0.0, 0.0, tiles_of(small, grid, framing))], grid)
        for ending, content in files.items():
            outputs.write(job.output(ending), content)
    except (InputError, OSError) as error:
        complain(error)
        return False
    return True
