"""Finding, naming and writing files."""

import contextlib
import hashlib
import os
import unicodedata
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from etils import epath

from sal360_jax.data_pipeline.errors import InputError


def cache_directory() -> Path:
    """Holds prepared datasets, rendered scenes and compiled code. All of it is safe to delete."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sal360"
    return Path(os.environ.get("SAL360_CACHE") or default).expanduser().absolute()


def name_key(name: str) -> str:
    """Equal for names that some file systems cannot tell apart: in letter case, or in how accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def find_child(folder: Path, *names: str) -> Path | None:
    """folder/name/name/..., in any letter case."""
    for name in names:
        matches = [child for child in folder.iterdir() if name_key(child.name) == name] if folder.is_dir() else []
        if not matches:
            return None
        folder = min(matches)
    return folder


def find_files(folder: Path | None, suffixes: Collection[str] | None = None) -> list[Path]:
    """The files at any depth, or those with these endings, in a fixed order. Hidden files and folders are left out."""
    found, seen = [], set()
    for parent, subfolders, names in os.walk(folder, followlinks=True, onerror=_refuse) if folder else ():
        seen.add(Path(parent).resolve())  # A link back to a parent must not loop.
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and Path(parent, n).resolve() not in seen)
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(path for path in found if suffixes is None or path.suffix.lower() in suffixes)


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}")


def relative_stem(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


def index_by_name(named_paths: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """Paths by the `name_key` of their names, which must differ."""
    index: dict[str, Path] = {}
    for name, path in named_paths:
        if index.setdefault(name_key(name), path) != path:
            raise InputError(f"{index[name_key(name)]} and {path} both stand for {name!r}: keep one")
    return index


def index_by_stem(folder: Path, paths: Collection[Path]) -> dict[str, Path]:
    """By their stems below `folder`. A map that is saved both for MATLAB and in another form counts as that form."""
    index: dict[str, Path] = {}
    for is_mat in (True, False):
        kind = (path for path in paths if (path.suffix.lower() == ".mat") == is_mat)
        index |= index_by_name((relative_stem(path, folder), path) for path in kind)
    return index


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_remote(path: str | os.PathLike[str]) -> bool:
    return "://" in str(path)


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    """Writes all of `content` or nothing, and leaves the old file until then."""
    if is_remote(path):  # Object stores already write that way.
        epath.Path(path).write_bytes(content)
        return
    with whole_file(Path(path)) as partial:
        try:
            partial.write_bytes(content)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def whole_file(target: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the target's place if nothing goes wrong."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        try:
            partial.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        partial.unlink(missing_ok=True)
