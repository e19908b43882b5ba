"""Parses the command line and runs a command. Each command's module is imported only when it is run."""

import importlib
import logging
import sys
from collections.abc import Sequence

from tqdm import tqdm

from data_pipeline.errors import InputError
from sal360_jax.cli.arguments import parse_arguments
from sal360_jax.huge_pages import restart_with_huge_pages


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), sys.stdout)
        sys.stdout.flush()


def complain(error: Exception) -> None:
    is_about_file = isinstance(error, OSError) and error.filename
    tqdm.write(f"sal360: {f'{error.filename}: {error.strerror}' if is_about_file else error}", sys.stderr)  # type: ignore[attr-defined]


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    if argv is None and arguments.command == "train":
        restart_with_huge_pages()
    log = logging.getLogger("sal360_jax")
    log.handlers, log.propagate = [_AboveProgressBars()], False
    log.setLevel(logging.INFO)
    try:
        return importlib.import_module(f"sal360_jax.cli.{arguments.command}").run(arguments) or 0
    except (InputError, OSError) as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        return 130
