"""sal360 predict"""

import argparse
import collections
import functools
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from sal360_jax.cli.jobs import Job, plan_jobs, safe_jobs
from sal360_jax.cli.main import complain
from sal360_jax.data_pipeline.errors import InputError, counted, require
from sal360_jax.data_pipeline.files import find_child, find_files
from sal360_jax.data_pipeline.framing import Framing
from sal360_jax.data_pipeline.layouts.folder import maps_folder_of
from sal360_jax.data_pipeline.maps import MAP_SUFFIXES
from sal360_jax.data_pipeline.outputs import Origins, Outputs
from sal360_jax.data_pipeline.pictures import OTHER_PICTURE_SUFFIXES, PICTURE_SUFFIXES, read_picture
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.geometry import sphere
from sal360_jax.geometry.panoramas import Panorama, level_map, read_own_sphere, read_panorama, tilt
from sal360_jax.geometry.remap import view_of
from sal360_jax.inference.loading import load
from sal360_jax.inference.map_files import Pixels, encode_map, encode_picture, overlay
from sal360_jax.inference.predictor import Map, Predictor
from sal360_jax.inference.viewports import FIELD_OF_VIEW, best_viewports

_THUMBNAIL_SHAPE = (342, 480)  # Square pixels in the viewports' field of view.
_THUMBNAIL_SOURCE_HEIGHT = 1024


def run(arguments: argparse.Namespace) -> int:
    endings = [f".{arguments.format}", *[".overlay.jpg"] * arguments.overlay]
    if arguments.viewports:
        endings += [".viewports.json", *(f".view{rank}.jpg" for rank in range(1, arguments.viewports + 1))]
    jobs, refusals = plan_jobs(arguments.inputs, PICTURE_SUFFIXES + OTHER_PICTURE_SUFFIXES, arguments.out)
    for maps in {maps_folder_of(folder) for folder in {job.stem.parent for job in jobs}}:
        _require_no_dataset(maps)
    outputs = Outputs("predict", overwrite=arguments.overwrite, inputs=[job.source for job in jobs])
    jobs, unsafe = safe_jobs(jobs, endings, outputs)
    refusals += unsafe
    for refusal in refusals:
        complain(refusal)
    if not jobs:
        return 1
    predictor = load(arguments.model, views=arguments.views, stages=arguments.stages)
    predictor.expect(len(jobs))
    arguments.out.mkdir(parents=True, exist_ok=True)
    outcomes = map_ahead(
        functools.partial(_write, predictor, arguments, outputs), _predictions(predictor, jobs, arguments.projection)
    )
    written = sum(tqdm(outcomes, "Predicting", len(jobs), unit="picture", leave=False, delay=1, disable=None))
    failed = len(jobs) - written + len(refusals)
    print(f"Wrote {counted(written, 'map')} to {arguments.out}" + (f"; {failed} failed." if failed else "."))
    return int(failed > 0)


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
            height = max(len(saliency), _THUMBNAIL_SOURCE_HEIGHT if arguments.viewports else 0)
            pixels = read_own_sphere(job.source, height, arguments.projection)
        if arguments.overlay:
            files[".overlay.jpg"] = encode_picture(
                overlay(read_picture(pixels, saliency.shape), saliency), "JPEG", quality=90
            )
        if arguments.viewports:
            files |= _viewport_files(
                job, pixels, predictor.finish(raw, framing, (180, 360)), framing, arguments.viewports
            )
        for ending, content in files.items():
            outputs.write(job.output(ending), content)
    except (InputError, OSError) as error:
        complain(error)
        return False
    return True


def _viewport_files(job: Job, pixels: Pixels, saliency: Map, framing: Framing, count: int) -> dict[str, bytes]:
    """The views are upright in the world, and are listed by their centres on the picture."""
    files, entries = {}, []
    for rank, view in enumerate(best_viewports(level_map(saliency, framing), count), 1):
        turn = tilt(framing).T @ sphere.rotation(view.yaw, view.pitch)
        thumbnail = view_of(pixels, turn, _THUMBNAIL_SHAPE, FIELD_OF_VIEW)
        files[f".view{rank}.jpg"] = encode_picture(thumbnail.round().astype(np.uint8), "JPEG", quality=90)
        entries.append(view._asdict() | {"thumbnail": job.output(f".view{rank}.jpg").name})
        if framing.is_tilted:
            yaw, pitch = sphere.points_to_degrees(sphere.panorama_points(turn[:, 2])).round(1).tolist()
            entries[-1] |= {"yaw": yaw, "pitch": pitch, "level_yaw": view.yaw, "level_pitch": view.pitch}
    if len(entries) < count:
        tqdm.write(f"{job.source}: only {len(entries)} views fit without overlap.")
    listing = {"horizontal_fov": FIELD_OF_VIEW[0], "vertical_fov": FIELD_OF_VIEW[1], "viewports": entries}
    return files | {".viewports.json": json.dumps(listing, indent=2).encode()}
