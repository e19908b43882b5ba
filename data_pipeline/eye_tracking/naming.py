"""Whose a log is, and of which picture."""

import dataclasses
import glob
import os
import re
from pathlib import Path

from sal360_jax.data_pipeline.errors import InputError, did_you_mean, require
from sal360_jax.data_pipeline.files import index_by_name, name_key
from sal360_jax.data_pipeline.labels import picture_names
from sal360_jax.data_pipeline.layouts.pairing import find_pictures

# A picture's name is the more likely to hold the separator, so it takes what is in doubt.
_FIELDS = {"{observer}": "(?P<observer>[^/]+?)", "{stimulus}": "(?P<stimulus>[^/]+)", "*": "[^/]*?"}


@dataclasses.dataclass(frozen=True)
class Names:
    """A pattern for the end of a log's path, like "{observer}/trial_*_{stimulus}"."""

    pattern: str

    def __post_init__(self) -> None:
        fields = re.findall(r"\{.*?\}", self.pattern)
        is_sound = fields and len({*fields}) == len(fields) and {*fields} <= _FIELDS.keys()
        require(
            is_sound, f"--names {self.pattern!r}: use {{observer}}, {{stimulus}} or both, once each, and * for the rest"
        )
        require(self.pattern.count("*") <= 4, "--names takes at most four *")

    def read(self, path: Path) -> dict[str, str]:
        parts = re.split(r"(\{.*?\}|\*)", self.pattern.replace("\\", "/"))
        expression = "(?i)(?:.*/)?" + "".join(_FIELDS.get(part) or re.escape(part) for part in parts)
        for spelling in (path.absolute().with_suffix(""), path.absolute()):
            if match := re.fullmatch(expression, spelling.as_posix()):
                found = match.groupdict()
                if label := found.get("stimulus"):
                    found["stimulus"] = picture_names([label], path)[label]
                return found
        raise InputError(f"{path}: its name does not fit --names {self.pattern!r}")


def observer_of(log: Path, stimulus: str) -> str:
    """The log's stem, unless that names the picture or other folders have it too."""
    folder = Path(os.path.normpath(log.absolute())).parent
    if name_key(log.stem) == name_key(stimulus):
        return folder.name
    is_common = len([*folder.parent.glob(f"*/{glob.escape(log.name)}")]) > 1
    return f"{folder.name}/{log.stem}" if is_common else log.stem


class Stimuli:
    """A folder of pictures by their stems, or one picture that all logs are of."""

    def __init__(self, location: Path) -> None:
        require(location.exists(), f"{location}: no such picture or folder")
        self.location = location
        pictures = find_pictures(location) if location.is_dir() else [location]
        require(pictures, f"{location}: the folder holds no pictures")
        self.pictures = index_by_name((path.stem, path) for path in pictures)

    def find(self, name: str) -> Path | None:
        return self.pictures.get(name_key(name))

    def shown_in(self, log: Path, name: str) -> Path:
        """A log that names no picture is of the only one, or of the one with its own stem."""
        if picture := self.find(name or log.stem) if name or self.location.is_dir() else self.location:
            return picture
        hint = did_you_mean(name, [path.stem for path in self.pictures.values()]) if name else "; give --names"
        raise InputError(f"{log}: {self.location} has no picture named {name or log.stem!r}{hint}")
