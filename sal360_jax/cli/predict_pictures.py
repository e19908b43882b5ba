"""sal360 predict, on pictures."""

import argparse
import collections
import functools
from collections.abc import Iterator

from tqdm import tqdm

from sal360_jax.cli.jobs import Job
from sal360_jax.cli.main import complain
from sal360_jax.cli.views import MAP_SHAPE, Views
from sal360_jax.data_pipeline.errors import InputError, remark
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.geometry.panoramas import Panorama, read_own_sphere, read_panorama
from sal360_jax.inference.map_files import encode_map, encode_picture, overlay
from sal360_jax.inference.predictor import Map, Predictor
from sal360_jax.inference.tiles import tiles_json, tiles_of
from sal360_jax.viewer.gallery import Gallery, picture_height

Prediction = tuple[Job, Panorama, Map]


def map_pictures(
    predictor: Predictor, jobs: list[Job], arguments: argparse.Namespace, outputs: Outputs, gallery: Gallery | None
) -> tuple[int, int]:
    """The numbers of maps and of failures."""

    def write(prediction: Prediction) -> tuple[bool, bool]:
        job, written = prediction[0], set[str]()
        try:
            for ending, content in _files(predictor, prediction, arguments, gallery):
                outputs.write(job.output(ending), content)
                written.add(ending)
            if arguments.viewports:
                thumbnails = {f".view{rank}.jpg" for rank in range(1, 65)}
                outputs.discard(map(job.output, thumbnails - written))
        except (InputError, OSError) as error:
            complain(error)
            return bool(written), False
        return True, True

    predictor.expect(len(jobs))
    arguments.out.mkdir(parents=True, exist_ok=True)
    outcomes = map_ahead(write, _predictions(predictor, jobs, arguments.projection))
    done = list(tqdm(outcomes, "Predicting", len(jobs), unit="picture", leave=False, delay=1, disable=None))
    return sum(has_map for has_map, _ in done), len(jobs) - sum(is_whole for _, is_whole in done)


def _files(
    predictor: Predictor, prediction: Prediction, arguments: argparse.Namespace, gallery: Gallery | None
) -> Iterator[tuple[str, bytes]]:
    """By their endings, the map first. It also adds the picture to the gallery."""
    job, panorama, raw = prediction
    framing, views = panorama.framing, Views(job, panorama.framing, arguments)
    saliency = predictor.finish(raw, framing, None if arguments.size == "input" else arguments.size[::-1])
    yield f".{arguments.format}", encode_map(saliency, arguments.format)

    heights = [
        (arguments.overlay, len(saliency)),
        (arguments.viewports, views.source_height),
        (gallery, picture_height(framing)),
    ]
    if height := max((height for is_wanted, height in heights if is_wanted), default=0):
        pixels = read_own_sphere(job.source, height, arguments.projection)
    if arguments.overlay:
        yield (
            ".overlay.jpg",
            encode_picture(overlay(read_picture(pixels, saliency.shape), saliency), "JPEG", quality=90),
        )

    small = functools.cache(lambda: predictor.finish(raw, framing, MAP_SHAPE))
    if arguments.tiles:
        grid = arguments.tiles[::-1]
        yield ".tiles.json", tiles_json([(0.0, 0.0, tiles_of(small(), grid, framing))], grid)
    best = views.find(small()) if arguments.viewports or arguments.initial_view or gallery else []
    if arguments.viewports:
        entries, thumbnails = views.thumbnails(best, pixels)
        yield from thumbnails.items()
        yield ".viewports.json", views.as_json(viewports=entries, viewers=views.for_viewers(best[0]))
    if gallery:
        gallery.add(job.name_under(arguments.out), pixels, small(), framing, [(0, best)])
    if arguments.initial_view and framing.eyes != (1, 1):
        remark(f"{job.source}: gets no tagged copy, since Photo Sphere metadata cannot describe two eyes.")
    elif arguments.initial_view:
        yield ".tagged.jpg", views.tagged(best[0])


def _predictions(predictor: Predictor, jobs: list[Job], projection: str) -> Iterator[Prediction]:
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
