"""A run's work directory: its name, its lock, and the record by which a later run may resume it."""

import contextlib
import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from sal360_jax.data_pipeline.errors import InputError, remark, require
from sal360_jax.data_pipeline.files import is_remote, write_whole
from sal360_jax.data_pipeline.locks import heartbeat, locked
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.training.config import flatten, split_spec
from sal360_jax.training.own_code import is_description

RunRecord = dict[str, Any]  # config.json: the settings, with `data_content`, `pretrain_steps` and `python`.
# Settings that may change on resuming. Data paths may too, because the data's content is compared.
_FREE = (
    "steps",
    "pretrain_steps",
    "python",
    "precision",
    "log_every",
    "checkpoint_every",
    "checkpoint_gap",
    "validate_every",
    "validation_views",
    "test_views",
    "data.",
)
# A record may lack a setting that has this value, or None. It is still the same run, with the same default directory.
_IMPLIED = {"model.backbone": "resnet", "discriminator_rate_factor": 1.0}
_RESULTS = ("parameters.txt", "model.safetensors", "curves.png", "samples.png", "best.safetensors", "test.json")


def _identity(record: RunRecord) -> dict[str, Any]:
    settings = flatten(json.loads(json.dumps(record)))
    return {key: value for key, value in settings.items() if not key.startswith(_FREE) and value != _IMPLIED.get(key)}


def default_workdir(spec: str, record: RunRecord) -> str:
    path, variants = split_spec(spec)
    digest = hashlib.sha256(json.dumps(_identity(record), sort_keys=True).encode()).hexdigest()[:8]
    return "runs/" + "-".join(filter(None, [path.stem, *variants.split(","), digest]))


def read_record(workdir: epath.Path, *, overwrite: bool = False) -> RunRecord | None:
    """The record of the run that has left results here, if one has."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        record = json.loads((workdir / "config.json").read_bytes())
        if isinstance(record, dict) and "data_content" in record:
            return record
    numbered = [path for path in workdir.glob("checkpoints/*") if path.name.isdigit()]  # Orbax would delete these.
    require(not numbered, f"{workdir}: has checkpoints but no run's config.json; choose another folder")
    for name in () if overwrite else ("config.json", "metrics.jsonl", *_RESULTS):
        way_out = "choose another folder, or add --overwrite"
        require(not (workdir / name).exists(), f"{workdir / name}: is not a sal360 run's, and would be lost; {way_out}")
    return None


def require_resumable(workdir: epath.Path, step: int, *, overwrite: bool) -> None:
    is_free = step or overwrite or not (workdir / "model.safetensors").exists()
    require(is_free, f"{workdir}: holds a model but no checkpoint to resume; choose another folder")


class ResultFiles:
    """What a run writes beside its record, metrics and checkpoints."""

    def __init__(self, workdir: epath.Path, *, overwrite: bool) -> None:
        self._workdir, self._outputs = workdir, Outputs("train", overwrite=overwrite)

    def make_room(self, *, is_resumed: bool) -> None:
        """Renames a file that the user has put in a result's place, or that an earlier run has left.

        A refusal would stop a job that is requeued with nobody at hand.
        """
        if is_remote(self._workdir):
            return
        origins, paths = self._outputs.origins, [Path(self._workdir, name) for name in _RESULTS]
        has_ledger = any(map(origins.versions, paths))
        for path in filter(Path.exists, paths):
            if is_resumed and not has_ledger:
                self._outputs.adopt(path)
            elif not (is_resumed and origins.recorded(path) == "train") and (
                is_resumed or path.suffix == ".safetensors"
            ):
                aside = path.rename(path.with_stem(f"{path.stem}-kept-{time.time_ns()}"))
                remark(f"{path}: is not this run's, and is kept as {aside.name}.")

    def write(self, name: str, content: bytes) -> None:
        if is_remote(self._workdir):  # Objects cannot be appended to, so there is no ledger.
            write_whole(self._workdir / name, content)
        else:
            self._outputs.write(Path(self._workdir, name), content)


def write_record(workdir: epath.Path, record: RunRecord) -> None:
    write_whole(workdir / "config.json", json.dumps(record, indent=2).encode())


def require_same_run(workdir: epath.Path, earlier: RunRecord, record: RunRecord) -> None:
    old, new = _identity(earlier), _identity(record)
    if old["network"] != new["network"]:
        old, new = {"network": old["network"]}, {"network": new["network"]}
    elif earlier.get("python") != record["python"]:  # Another Python compiles the same source to another hash.
        code = [
            key for key in new if is_description(old.get(key)) and is_description(new[key]) and old[key] != new[key]
        ]
        if code:
            remark(
                f"{workdir}: was begun under another Python, so edits to {', '.join(code)} since then cannot be told."
            )
        old |= {key: new[key] for key in code}
    changes = [
        f"the content of data.{key.partition('.')[2]}"
        if key.startswith("data_content.")
        else f"{key} (was {(_IMPLIED | old).get(key)!r}, now {(_IMPLIED | new).get(key)!r})"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    require(not changes, f"{workdir}: holds a run that differs in {', '.join(changes)}; choose another folder")


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[None]:
    """Refuses a directory that a live run is using. A killed run's claim lapses by itself."""
    workdir.mkdir(parents=True, exist_ok=True)
    lock = workdir / ".sal360-lock"
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(heartbeat(lock) if is_remote(workdir) else locked(Path(lock), wait=False))
        except TimeoutError:
            raise InputError(f"{workdir}: is in use by another run") from None
        yield
