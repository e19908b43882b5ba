"""Parses the command line and runs a command. Each command's module is imported only when it is run."""

import importlib
import sys
from collections.abc import Sequence

from tqdm import tqdm

from sal360_jax.cli import process
from sal360_jax.cli.arguments import parse_arguments
from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.user_code import run_file


def complain(error: Exception) -> None:
    is_about_file = isinstance(error, OSError) and error.filename
    tqdm.write(f"sal360: {f'{error.filename}: {error.strerror}' if is_about_file else error}", sys.stderr)  # type: ignore[attr-defined]


def main(argv: Sequence[str] | None = None, *, is_program: bool = False) -> int:
    """With no `argv`, or `is_program`, this is all that the process does, and so it may be restarted."""
    process.write_any_text()
    arguments = parse_arguments(argv)
    if (argv is None or is_program) and "config" in arguments:
        process.restart_with_huge_pages()
    process.configure_process()
    try:
        if getattr(arguments, "code", None):
            run_file(arguments.code)
        command = importlib.import_module(f"sal360_jax.cli.{arguments.command.replace('-', '_')}")
        return command.run(arguments) or 0
    except (InputError, OSError) as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        return 130
