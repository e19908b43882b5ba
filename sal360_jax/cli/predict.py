"""sal360 predict"""

import argparse
from pathlib import Path

from sal360_jax import checks
from sal360_jax.cli.jobs import Job, plan_jobs, safe_jobs
from sal360_jax.cli.main import complain
from sal360_jax.cli.predict_pictures import map_pictures
from sal360_jax.cli.process import unwinding_on_sigterm
from sal360_jax.data_pipeline.errors import InputError, counted, remark, require
from sal360_jax.data_pipeline.files import find_child, find_files
from sal360_jax.data_pipeline.layouts.folder import maps_folder_of
from sal360_jax.data_pipeline.maps import MAP_SUFFIXES
from sal360_jax.data_pipeline.outputs import Origins, Outputs
from sal360_jax.data_pipeline.pictures import OTHER_PICTURE_SUFFIXES, PICTURE_SUFFIXES
from sal360_jax.data_pipeline.video import VIDEO_SUFFIXES, can_read_videos, require_video_extra
from sal360_jax.inference.loading import load
from sal360_jax.inference.predictor import Predictor
from sal360_jax.viewer.gallery import Gallery


def run(arguments: argparse.Namespace) -> int:
    checks.map_rate(arguments.fps)
    checks.number(arguments.segment, "segment", 0.1, 86400)
    suffixes = PICTURE_SUFFIXES + OTHER_PICTURE_SUFFIXES + VIDEO_SUFFIXES * can_read_videos()
    jobs, refusals = plan_jobs(arguments.inputs, suffixes, arguments.out)
    for maps in {maps_folder_of(job.stem if job.is_video else job.stem.parent) for job in jobs}:
        _require_no_dataset(maps)
    outputs = Outputs("predict", overwrite=arguments.overwrite, inputs=[job.source for job in jobs])
    gallery = Gallery(arguments.out, outputs) if arguments.viewer else None
    jobs, unsafe = safe_jobs(jobs, lambda job: _endings(job, arguments), outputs)
    refusals += unsafe
    for refusal in refusals:
        complain(refusal)
    if not jobs:
        return 1
    predictor = load(arguments.model, views=arguments.views, stages=arguments.stages)
    pictures, videos = [job for job in jobs if not job.is_video], [job for job in jobs if job.is_video]
    counts = [map_pictures(predictor, pictures, arguments, outputs, gallery)] if pictures else []
    counts += [_map_video(predictor, job, arguments, outputs, gallery) for job in videos]
    written, failed = sum(maps for maps, _ in counts), len(refusals) + sum(failures for _, failures in counts)
    print(f"Wrote {counted(written, 'map')} to {arguments.out}" + (f"; {failed} failed." if failed else "."))
    if gallery and gallery.finish(Path(arguments.model).name):
        print(f"To look around, open {gallery.page}")
    return int(failed > 0)


def _endings(job: Job, arguments: argparse.Namespace) -> list[str]:
    """Those that are known before a video is read."""
    main, overlaid = (".frames.json", ".overlay.mp4") if job.is_video else (f".{arguments.format}", ".overlay.jpg")
    endings = [main, *[overlaid] * arguments.overlay, *[".tiles.json"] * bool(arguments.tiles)]
    endings += [".tagged.jpg"] * (arguments.initial_view and not job.is_video)
    if arguments.viewports:
        shot = ".shot1" * job.is_video
        endings += [".viewports.json", *(f"{shot}.view{rank}.jpg" for rank in range(1, arguments.viewports + 1))]
    return endings


def _map_video(
    predictor: Predictor, job: Job, arguments: argparse.Namespace, outputs: Outputs, gallery: Gallery | None
) -> tuple[int, int]:
    """The numbers of maps and of failures."""
    if arguments.initial_view:
        remark("Videos get no tagged copy: --initial-view is for pictures.")
    work = None
    try:
        require_video_extra(job.source)
        from sal360_jax.cli.predict_video import VideoJob

        work = VideoJob(job, arguments, outputs, gallery)
        with unwinding_on_sigterm():
            work.run(predictor)
    except (InputError, OSError) as error:
        complain(error)
        return work.count if work else 0, 1
    return work.count, 0


def _require_no_dataset(maps: Path | None) -> None:
    """maps/ beside images/ alone is a natural place for predictions, and no dataset will take them for its truth."""
    if maps:
        origins = Origins()
        present = find_files(maps, MAP_SUFFIXES) if maps.is_dir() else []
        has_labels = find_child(maps.parent, "fixations") or any(origins.command(path) != "predict" for path in present)
        require(not has_labels, f"{maps}: is where a dataset keeps its true maps; choose another --out")
