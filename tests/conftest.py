import os
from pathlib import Path

import pytest
from helpers import MRGAN, VFNET, train_arguments

from sal360_jax.cli.main import main

# Set before JAX is imported, and inherited by subprocesses. Without these variables no cluster is looked for.
os.environ["JAX_PLATFORMS"] = os.environ.get("SAL360_TEST_PLATFORMS", "cpu")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "xla"))
for name in ("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "TPU_WORKER_HOSTNAMES"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    from sal360_jax import runtime

    os.environ["SAL360_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    runtime.configure_jax()


@pytest.fixture(params=["cpu", "gpu"])
def each_form(request, monkeypatch):
    """Runs a test on the CPU twice: in its own forms of the layers, and in those written for a GPU."""
    import jax

    if request.param == "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        jax.clear_caches()
        request.addfinalizer(jax.clear_caches)


@pytest.fixture
def sal360(capsys):
    """Runs a command, and gives its status and what it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from sal360_jax.training.scenes import write_scenes

    root = tmp_path_factory.mktemp("scenes")
    for part, count in [("train", 5), ("val", 3), ("unlabelled", 3), ("flat", 6)]:
        write_scenes(root / part, part, count)
    return root


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The work directories of a tiny run of each network."""
    root = tmp_path_factory.mktemp("trained")
    for network in (VFNET, MRGAN):
        assert main(train_arguments(network, scenes, root / network)) == 0
    return {network: root / network for network in (VFNET, MRGAN)}


@pytest.fixture(scope="session")
def imagenet():
    from sal360_jax import InputError
    from sal360_jax.inference.backbone import imagenet_weights

    try:
        return imagenet_weights()
    except InputError as error:
        pytest.skip(str(error))
