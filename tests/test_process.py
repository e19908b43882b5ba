"""What the commands do to their process, and what the library leaves alone."""

import os
import platform
import subprocess
import sys

import pytest
from helpers import MRGAN, SAVED, TOY, config_spec, run_python, write

from sal360_jax.cli import process

PROGRAM = """
import os, pathlib, sys
from sal360_jax.cli import process
process._HUGE_PAGE_POLICY = pathlib.Path(sys.argv[1])
process.restart_with_huge_pages()
print(os.environ["GLIBC_TUNABLES"])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    "policy, before, after",
    [
        ("always [madvise] never", "", "glibc.malloc.hugetlb=1"),
        ("always [madvise] never", "glibc.malloc.top_pad=1", "glibc.malloc.top_pad=1:glibc.malloc.hugetlb=1"),
        ("always [madvise] never", "glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
        ("[always] madvise never", "", ""),
        (None, "", ""),
    ],
)
def test_the_program_restarts_only_where_that_helps(tmp_path, policy, before, after):
    if policy:
        (tmp_path / "enabled").write_text(policy)
    command, environment = [sys.executable, "-c", PROGRAM, tmp_path / "enabled"], {"GLIBC_TUNABLES": before}
    assert subprocess.check_output(command, env=os.environ | environment, text=True, timeout=60) == f"{after}\n"


@pytest.mark.parametrize("arguments", [[], ["--config=vfnet"]])
def test_a_notebook_that_runs_the_program_is_not_restarted(monkeypatch, arguments):
    monkeypatch.setattr(process, "_huge_pages_are_given_on_request", lambda: True)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("restarted"))
    monkeypatch.setattr(sys, "argv", ["train.py", *arguments])
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    process.restart_with_huge_pages()


SETTINGS = """
import logging, os, signal, sys
import jax, numpy as np
from PIL import Image

def settings():
    loggers = [logging.getLogger(name) for name in ("", "absl", "asyncio", "sal360_jax")]
    return {
        "environment": dict(os.environ),
        "jax": dict(jax.config.values),
        "pixels": Image.MAX_IMAGE_PIXELS,
        "loggers": [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }

Image.MAX_IMAGE_PIXELS = 100  # Fewer than the picture has.
before = settings()
import sal360_jax
sal360_jax.load(sys.argv[1], views=6).predict(sys.argv[2])
assert settings() == before, [name for name, value in settings().items() if value != before[name]]
sal360_jax.configure_process()
print(jax.config.jax_compilation_cache_dir)
"""


def without_a_cache(**changes):
    return {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name} | changes


def test_the_library_leaves_the_process_alone_until_asked(scenes, tmp_path):
    picture, environment = scenes / "val" / "images" / "val_000.jpg", without_a_cache(SAL360_CACHE=str(tmp_path))
    assert run_python(SETTINGS, SAVED[MRGAN], picture, env=environment).strip() == str(tmp_path / "xla")


def test_a_command_keeps_its_compiled_code(scenes, tmp_path):
    arguments = ["predict", scenes / "val" / "images", "--model", SAVED[MRGAN], "--views=6", "--out", tmp_path / "maps"]
    subprocess.run([sys.executable, "-m", "sal360_jax", *arguments], env=without_a_cache(SAL360_CACHE=str(tmp_path)))
    assert any((tmp_path / "xla").iterdir())


def test_a_cache_entry_that_was_cut_short_is_replaced(tmp_path):
    code = "import sal360_jax; sal360_jax.configure_process(); import jax; jax.jit(lambda x: x + 1)(1.0)"
    environment = without_a_cache(SAL360_CACHE=str(tmp_path))
    run_python(code, env=environment)
    (entry,) = (tmp_path / "xla").glob("*lambda*")
    size = len(entry.read_bytes())
    write(entry, entry.read_bytes()[: size // 2])
    run_python(code, env=environment)
    assert len(entry.read_bytes()) > 0.9 * size


def test_the_users_own_modules_of_our_names_do_no_harm(tmp_path):
    for name in ("data_pipeline", "configs"):
        write(tmp_path / f"{name}.py", "raise SystemExit('imported')")
    code = "import sal360_jax.configs.vfnet; print(sal360_jax.load('equator').input_size)"
    assert run_python(code, cwd=tmp_path) == "(128, 64)\n"


FORK = """
import os, runpy, sys
import numpy as np
import sal360_jax

runpy.run_path(sys.argv[1])
model, picture = sal360_jax.load(sys.argv[2]), np.zeros((8, 16, 3), np.uint8)
model.predict(picture)
if os.fork() == 0:
    try:
        model.predict(picture)
    except sal360_jax.InputError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


def test_a_forked_child_gets_a_message_and_does_not_hang(trained):
    assert "spawn" in run_python(FORK, config_spec(TOY), trained(TOY), timeout=120)
