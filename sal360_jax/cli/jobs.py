"""Finds a command's input files, and gives each the name of its outputs."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from sal360_jax.data_pipeline.errors import InputError, counted, first_few, remark, require
from sal360_jax.data_pipeline.files import find_files, name_key
from sal360_jax.data_pipeline.outputs import DATA_MAKERS, Origins, Outputs, identity
from sal360_jax.data_pipeline.video import INSTALL_ADVICE, OTHER_VIDEO_SUFFIXES, VIDEO_SUFFIXES


@dataclasses.dataclass(frozen=True)
class Job:
    source: Path
    stem: Path  # An output's path is this with an ending.

    @property
    def is_video(self) -> bool:
        return self.source.suffix.lower() in VIDEO_SUFFIXES + OTHER_VIDEO_SUFFIXES

    def name_under(self, out: Path) -> str:
        return self.stem.relative_to(out).as_posix()

    def output(self, ending: str) -> Path:
        return self.stem.with_name(self.stem.name + ending)


def plan_jobs(
    inputs: Sequence[Path], suffixes: Collection[str], out: Path, makers: Collection[str] = DATA_MAKERS
) -> tuple[list[Job], list[InputError]]:
    """A job for each file, and an error for each input that gives none. In folders, only `makers`' outputs count."""
    require(out.is_dir() or not out.exists(), f"{out}: --out must be a folder")
    names, errors = _gather(inputs, suffixes, makers)
    # Files that would share a stem keep their endings, and if that is not enough their folders' names.
    stems = {source: name.with_suffix("") for source, name in names.items()}
    # A video's stem is a folder too. It gives way, so that adding a video changes no picture's name.
    taken = collections.Counter(name_key(str(part)) for stem in stems.values() for part in (stem, *stem.parents))
    crowded = (Job(source, stem) for source, stem in stems.items() if taken[name_key(str(stem))] > 1)
    stems |= {job.source: names[job.source] for job in crowded if job.is_video}
    for rename in (lambda source: names[source], lambda source: source.absolute().parent.name / names[source]):
        counts = collections.Counter(name_key(str(stem)) for stem in stems.values())
        stems |= {source: rename(source) for source, stem in stems.items() if counts[name_key(str(stem))] > 1}
    return [Job(source, out / stem) for source, stem in stems.items()], errors


def safe_jobs(
    jobs: Sequence[Job], endings: Callable[[Job], Sequence[str]], outputs: Outputs
) -> tuple[list[Job], list[InputError]]:
    """The jobs whose outputs may be written, and why the others' may not."""
    safe, errors, owners = [], [], dict[str, Path]()
    for job in jobs:
        targets = {identity(target): target for target in map(job.output, endings(job))}
        try:
            for key, target in targets.items():
                require(key not in owners, f"{job.source}: its output would overwrite that of {owners.get(key)}")
                outputs.check(target)
        except InputError as error:
            errors.append(error)
        else:
            safe.append(job)
            owners |= dict.fromkeys(targets, job.source)
    return safe, errors


def _gather(
    inputs: Sequence[Path], suffixes: Collection[str], makers: Collection[str]
) -> tuple[dict[Path, Path], list[InputError]]:
    """Each file, once, with its path below the folder that the user named."""
    found: dict[Path, tuple[Path, Path]] = {}
    errors = []
    for given in inputs:
        if given.is_dir():
            files = {path: path.relative_to(given) for path in _usable_files(given, suffixes, makers)}
        else:
            files = {given: Path(given.name)} if given.exists() else {}
        if not files:
            empty = f"the folder holds no {', '.join(list(suffixes)[:5])} or similar files, apart from sal360's outputs"
            errors.append(InputError(f"{given}: {empty if given.is_dir() else 'no such file or folder'}"))
        for path, name in files.items():
            found.setdefault(path.parent.resolve() / path.name, (path, name))
    return dict(found.values()), errors


def _usable_files(folder: Path, suffixes: Collection[str], makers: Collection[str]) -> list[Path]:
    """Earlier outputs are passed over, and files of other kinds are named."""
    origins = Origins()
    files = [path for path in find_files(folder) if origins.command(path) in (None, *makers)]
    if others := [path for path in files if path.suffix.lower() not in suffixes]:
        kinds = first_few([*{path.suffix.lower(): path.name for path in reversed(others)}.values()], 8)
        remark(f"{folder}: left out {counted(len(others), 'file')} that this command does not read, such as {kinds}")
        if ".jpg" in suffixes and any(path.suffix.lower() in VIDEO_SUFFIXES for path in others):
            remark(f"{folder}: {INSTALL_ADVICE}")
    return [path for path in files if path.suffix.lower() in suffixes]
