"""The one way in which commands write files. It knows what they wrote before, and replaces nothing else.

Each folder that gets an output also gets a hidden ledger, with a line of name, hash and command for every file.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.files import file_sha256, name_key, whole_file, write_whole
from sal360_jax.data_pipeline.pictures import open_picture

LEDGER = ".sal360-outputs"
# Pictures also say so in a comment, which stays with them when they are copied.
SIGNATURE = "Written by sal360"
TRUTH_SIGNATURE = "Ground truth written by sal360"
DATA_MAKERS = ("scenes", "fixations")  # The commands whose files are inputs to others.
BY_PRODUCTS = "fixations (to inspect)"  # Its samples and scanpaths, which are not.


class Origins:
    """Tells which command wrote a file. It reads each folder's ledger once."""

    def __init__(self) -> None:
        self._ledgers: dict[Path, dict[str, dict[str, str]]] = {}

    def command(self, path: Path) -> str | None:
        return self.recorded(path) or _signed_by(path)

    def recorded(self, path: Path) -> str | None:
        """None once the file has been changed."""
        versions = self.versions(path)
        return versions.get(file_sha256(path)) if versions and path.is_file() else None

    def versions(self, path: Path) -> dict[str, str]:
        """The command, by the hash of each content that was written under this name."""
        if path.parent not in self._ledgers:
            self._ledgers.setdefault(path.parent, _read_ledger(path.parent))
        return self._ledgers[path.parent].setdefault(name_key(path.name), {})


class Outputs:
    """Writes one command's files. With `overwrite` it replaces any file but the command's `inputs`."""

    def __init__(self, command: str, *, overwrite: bool = False, inputs: Iterable[Path] = ()) -> None:
        self.command, self.overwrite, self.origins = command, overwrite, Origins()
        self._inputs = set(map(identity, inputs))

    def check(self, path: Path, suffixes: Iterable[str] = ()) -> None:
        """`write` checks too. Call this first, so that no work is done in vain."""
        endings = tuple(suffixes)
        require(not endings or path.suffix.lower() in endings, f"{path}: the name must end in {' or '.join(endings)}")
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        require(folder.is_dir(), f"{folder}: is not a folder")
        if not os.path.lexists(path):
            return
        require(not path.is_dir(), f"{path}: is a folder")
        require(identity(path) not in self._inputs, f"{path}: the output would overwrite this input; write elsewhere")
        if self.overwrite:
            return
        was_written = self.origins.versions(path)
        origin = self.origins.recorded(path) if was_written else _signed_by(path)
        if origin == self.command or (
            origin == "predict" and self.command in ("stages", "reproduce") and not was_written
        ):
            return  # These sign alike.
        whose = "was changed after sal360 wrote it" if was_written else "sal360 has no record of writing"
        whose = f"`sal360 {origin.split()[0]}` wrote" if origin else whose
        raise InputError(f"{path}: the output would overwrite a file that {whose}; write elsewhere, or add --overwrite")

    def write(self, path: Path, content: bytes) -> None:
        is_same = path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content
        if not is_same:
            self.check(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._record(path, hashlib.sha256(content).hexdigest())  # First, so that a kill leaves no file unrecorded.
        write_whole(path, content)

    @contextlib.contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """`write`, for a file that is too large to hold: gives a hidden one to fill."""
        self.check(path)
        with whole_file(path) as partial:
            yield partial
            self.check(path)
            self._record(path, file_sha256(partial))

    def discard(self, paths: Iterable[Path]) -> None:
        """Removes those that are as this command wrote them. They would pass for this run's."""
        for path in paths:
            if self.origins.recorded(path) == self.command:
                path.unlink()

    def adopt(self, path: Path) -> None:
        """Records a file that is known to be this command's."""
        self._record(path, file_sha256(path))

    def _record(self, path: Path, digest: str) -> None:
        versions = self.origins.versions(path)
        if versions.get(digest) != self.command:
            versions[digest] = self.command
            # Appending lets several programs share a folder. Another user's ledger only costs a later --overwrite.
            with contextlib.suppress(PermissionError), (path.parent / LEDGER).open("a") as ledger:
                ledger.write("\n" + json.dumps([path.name, digest, self.command]))


def identity(path: Path) -> str:
    return name_key(str(path.resolve()))


def _read_ledger(folder: Path) -> dict[str, dict[str, str]]:
    entries: dict[str, dict[str, str]] = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        for line in (folder / LEDGER).read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # A kill can cut a line short.
                name, digest, command = json.loads(line)
                entries.setdefault(name_key(name), {})[digest] = command
    return entries


def _signed_by(path: Path) -> str | None:
    if path.suffix.lower() not in (".png", ".jpg"):
        return None
    with contextlib.suppress(InputError), open_picture(path) as image:
        for command, signature in [("predict", SIGNATURE), ("density", TRUTH_SIGNATURE)]:
            if image.info.get("comment") in (signature, signature.encode()):
                return command
    return None
