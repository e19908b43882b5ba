import os
from pathlib import Path

import filelock
import pytest
from helpers import QUICK_COMPILATION, TOY, train_arguments

from sal360_jax.cli.main import main

# Set before JAX is imported, and inherited by subprocesses. Without these variables no cluster is looked for.
os.environ["JAX_PLATFORMS"] = os.environ.get("SAL360_TEST_PLATFORMS", "cpu")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "xla"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
for name in (
    "OMPI_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "TPU_WORKER_HOSTNAMES",
    "TPU_PROCESS_ADDRESSES",
    "SAL360_REFERENCE",
):
    os.environ.pop(name, None)
if os.environ["JAX_PLATFORMS"] != "cpu":
    os.environ |= {"JAX_DEFAULT_MATMUL_PRECISION": "float32", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def pytest_configure(config):
    """`-m slow` runs with the compiler's flags as users have them."""
    os.environ["OMP_NUM_THREADS"] = "1"  # PyTorch's idle threads spin, and would take the other worker's core.
    if not config.option.markexpr.startswith("slow") and os.environ["JAX_PLATFORMS"] == "cpu":
        os.environ.setdefault("XLA_FLAGS", QUICK_COMPILATION)


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One for all of pytest-xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def own_cache(shared_folder):
    os.environ["SAL360_CACHE"] = str(shared_folder / "cache")


@pytest.fixture(params=["cpu", "gpu", "reference"])
def each_form(request):
    """Runs a test in a CPU's forms of the ops, in a GPU's, and in the plain ones, whatever the device is."""
    from sal360_jax.ops import dispatch

    with dispatch.reference_mode() if request.param == "reference" else dispatch.using(dispatch.Forms(request.param)):
        yield


@pytest.fixture
def sal360(capsys):
    """Runs a command, and gives its status and what it printed."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


def made_once(path, make):
    with filelock.FileLock(f"{path}.lock"):
        if not Path(f"{path}.done").exists():
            make()
            Path(f"{path}.done").touch()
    return path


@pytest.fixture(scope="session")
def scenes(shared_folder):
    from sal360_jax.synthetic.scenes import write_scenes

    root, counts = shared_folder / "scenes", {"train": 5, "val": 3, "unlabelled": 3, "flat": 6}
    return made_once(root, lambda: [write_scenes(root / part, part, count) for part, count in counts.items()])


@pytest.fixture(scope="session")
def trained(scenes, shared_folder):
    """Gives the work directory of a tiny run of a network. Tests must not change it."""

    def workdir(network):
        def train():
            assert main(train_arguments(network, scenes, shared_folder / network)) == 0

        if network == TOY:
            import toy  # noqa: F401  Registers it, in case another worker did the training.
        return made_once(shared_folder / network, train)

    return workdir


def downloaded(network):
    from sal360_jax import InputError
    from sal360_jax.inference.pretrained import published_weights
    from sal360_jax.models.architectures import make_architecture

    try:
        return published_weights(make_architecture(network, {}))
    except InputError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def imagenet():
    return downloaded("vfnet")


@pytest.fixture(scope="session")
def dinov2():
    return downloaded("dino360")
