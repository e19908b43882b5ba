"""360° video files, through PyAV. That is an extra, so this file alone may be imported without it."""

import importlib.util

from sal360_jax.data_pipeline.errors import require

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm")
# Cameras' own files and playlists. One that is named is told why it is not read.
OTHER_VIDEO_SUFFIXES = (".insv", ".360", ".osv", ".lrv", ".avi", ".ts", ".mts", ".m3u8", ".mpd")
INSTALL_ADVICE = 'videos need the extra `video`: pip install ".[video]" in this project\'s folder'


def can_read_videos() -> bool:
    return importlib.util.find_spec("av") is not None


def require_video_extra(name: object) -> None:
    require(can_read_videos(), f"{name}: {INSTALL_ADVICE}")
