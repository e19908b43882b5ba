"""The rules between the rooms that import-linter cannot check."""

import re
import tomllib

from helpers import ROOT, run_python

PACKAGE = ROOT / "sal360_jax"
WITHOUT_JAX = ["data_pipeline/*", "data_pipeline/*/*", "evaluation/*", "inference/*", "synthetic/*", "viewer/*"]
WITHOUT_JAX += [
    "geometry/sphere",
    "geometry/density",
    "geometry/panoramas",
    "checks",
    "registry",
    "models/architectures",
    "models/backbones/resnet_weights",
]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def test_these_rooms_need_neither_jax_nor_tensorflow():
    modules = [module_name(path) for pattern in WITHOUT_JAX for path in PACKAGE.glob(f"{pattern}.py")]
    assert len(modules) > 35
    run_python(
        f"import sys; sys.modules['jax'] = None; import {', '.join(modules)}; assert 'tensorflow' not in sys.modules"
    )


def test_help_imports_nothing_heavy():
    run_python("import sys, sal360_jax.cli.main; assert not {'numpy', 'jax'} & sys.modules.keys()")


def test_only_a_command_that_reads_a_table_waits_for_pandas():
    run_python("import sys, sal360_jax.cli.predict, sal360_jax.cli.evaluate; assert 'pandas' not in sys.modules")


def test_only_dispatch_asks_for_the_kind_of_device():
    asks = re.compile(r"default_backend|compute_capability|(?<!sys)\.platform\b")
    assert [path.name for path in PACKAGE.rglob("*.py") if asks.search(path.read_text("utf-8"))] == ["dispatch.py"]


def test_every_folder_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    assert set(listed) == {
        module_name(path) for depth in range(3) for path in PACKAGE.glob("*/" * depth + "__init__.py")
    }


def test_the_docs_name_only_files_that_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8")
        for name in re.findall(r"`([\w/]+/\w+\.py)`", text):
            assert (ROOT / name).exists() or (PACKAGE / name).exists(), f"{page.name}: {name}"
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
