"""Orbax checkpoints. The step is the whole position of a run, since data order and random draws follow from it."""

import contextlib
import errno
import hashlib
import logging
import os
import shutil
import time
from collections.abc import Iterator, Mapping

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.files import is_remote
from sal360_jax.inference.model_file import require_same_shapes
from sal360_jax.training import devices
from sal360_jax.training.recipe import State

log = logging.getLogger(__name__)
FORMAT_VERSION = 1


class _Failure(InputError):
    """Of the disk or the files, and not of the settings."""


class Checkpoints(contextlib.AbstractContextManager):
    """Keeps the last two. A save becomes visible only when it is whole."""

    def __init__(self, directory: epath.Path, *, is_own: bool) -> None:
        """`is_own` says that the folder is known to be a run's, and so may be tidied."""
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, enable_async_checkpointing=False, cleanup_tmp_directories=is_own
        )
        self.directory = directory
        with _reported(f"{directory}: could not be opened"):
            try:
                self._manager = ocp.CheckpointManager(directory, options=options)
            except (ValueError, TypeError):  # These notes can be damaged too, and no checkpoint needs them.
                for notes in directory.glob("*/_CHECKPOINT_METADATA") if is_own else ():
                    notes.unlink(missing_ok=True)
                self._manager = ocp.CheckpointManager(directory, options=options)

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def latest_step(self) -> int:
        return self._manager.latest_step() or 0

    def save(self, step: int, state: State) -> None:
        arrays = _by_path(state)
        summary = {"version": FORMAT_VERSION, "sha256": _checksum(arrays)}
        items = ocp.args.Composite(state=ocp.args.StandardSave(arrays), format=ocp.args.JsonSave(summary))
        with _reported(f"{self.directory}: could not save step {step}; the last whole checkpoint is kept"):
            # Checked first, because a write that fails midway floods the terminal from Orbax's threads.
            needed = 2**21 + 2 * sum(x.nbytes for x in jax.tree.leaves(state))
            if not is_remote(self.directory) and shutil.disk_usage(self.directory).free < needed:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            self._manager.save(step, args=items, force=True)

    def restore(self, template: State) -> tuple[int, State]:
        """The last sound checkpoint and its step. Damaged ones after it are renamed, so that they can be saved anew."""
        failures: dict[int, _Failure] = {}
        for step in sorted(self._manager.all_steps(), reverse=True):
            try:
                state = self._restore(step, template)
            except _Failure as failure:
                failures[step] = failure
                continue
            require(devices.is_same_everywhere(step), f"{self.directory}: not all processes can read its last step")
            for damaged, cause in failures.items():
                aside = self.directory.parent / f"damaged-checkpoint-{damaged}-{int(time.time())}"
                if devices.is_primary():
                    (self.directory / str(damaged)).rename(aside)
                    log.warning("%s. It is moved to %s, and the run falls back to step %d.", cause, aside.name, step)
            if failures:
                devices.wait_for_all()
                self._manager.reload()
            return step, state
        causes = "; ".join(map(str, failures.values()))
        raise InputError(
            f"{causes}. No checkpoint is sound; start anew in another --workdir, with init_from if you like"
        )

    def _restore(self, step: int, template: State) -> State:
        """Into NumPy, whatever devices it was saved from. `template` gives the shapes."""
        targets = {path: np.empty(x.shape, x.dtype) for path, x in _by_path(template).items()}
        with _reported(f"{self.directory / str(step)}: is damaged"):
            summary = self._manager.restore(step, args=ocp.args.Composite(format=ocp.args.JsonRestore())).format
            version = summary["version"]
            require(version <= FORMAT_VERSION, f"{self.directory}: has format version {version}; upgrade sal360-jax")
            arrays = self._manager.restore(step, args=ocp.args.Composite(state=ocp.args.StandardRestore(targets))).state
            if "sha256" in summary and summary["sha256"] != _checksum(arrays):
                raise ValueError("its checksum does not match")
        require_same_shapes(targets, arrays, self.directory / str(step))
        return jax.tree.unflatten(jax.tree.structure(template), [arrays[path] for path in targets])


def _checksum(arrays: Mapping[str, jax.Array]) -> str:
    digest = hashlib.sha256()
    for path in sorted(arrays):
        digest.update(path.encode())
        digest.update(np.asarray(arrays[path]).tobytes())
    return digest.hexdigest()


def _by_path(state: State) -> dict[str, jax.Array]:
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in jax.tree.leaves_with_path(state)}


@contextlib.contextmanager
def _reported(message: str) -> Iterator[None]:
    """Orbax reports a full disk or a damaged file as any of several errors."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = "no space left on the disk" if "No space left" in repr(error) else str(error).split("\n")[0][:200]
        raise _Failure(f"{message} ({cause})") from error
