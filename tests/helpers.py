import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs real gaze data")

# Tiny networks spend their time compiling, and these flags take two thirds off that. They also round unevenly enough to
# expose a gradient that counts on equal values.
QUICK_COMPILATION = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"

VFNET, MRGAN, TOY = "vfnet", "mrgan360", "toy"
# Tiny models that need no training first.
SAVED = {network: DATA / "format-1" / network for network in (VFNET, MRGAN)}
TINY = {
    VFNET: {"model.width": 4, "model.channels": 4, "consistency.perturbations": "dropout,drop_view"}
    | {"optimizer.name": "sgd"},
    MRGAN: {"model.view_height": 16, "model.view_width": 16, "model.channels": 4, "model.dilations": "1,2"}
    | {"model.stages": 2, "discriminator_width": 2, "validation_views": 6, "test_views": 6},
    TOY: {},
}
EXTRA_DATA = {
    VFNET: ("data.unlabelled", "unlabelled"),
    MRGAN: ("data.pretrain", "flat"),
    TOY: ("data.pretrain", "flat"),
}


def train_arguments(network, scenes, workdir, **changes):
    """A tiny run. In `changes`, two underscores stand for a dot, and None leaves a setting out."""
    key, part = EXTRA_DATA[network]
    settings = TINY[network] | {"steps": 8, "batch_size": 4, "log_every": 1, "checkpoint_every": 2}
    settings |= {"data.labelled": scenes / "train", "data.validation": scenes / "val", key: scenes / part}
    settings |= {name.replace("__", "."): value for name, value in changes.items()}
    flags = [f"--config.{name}={value}" for name, value in settings.items() if value is not None]
    return ["train", f"--config={config_spec(network)}", f"--workdir={workdir}", *flags]


def config_spec(network):
    return f"{ROOT}/tests/toy.py" if network == TOY else f"{ROOT}/configs/{network}.py:quick"


def make_recipe(spec, settings=(), roles=None):
    from sal360_jax import registry
    from sal360_jax.training.config import load_config

    config = load_config(spec, {key: str(value) for key, value in dict(settings).items()})
    kind = registry.resolve(registry.network(config.network).recipe)
    return kind(config, roles or kind.scene_roles)


def tiny_recipe(network, **settings):
    return make_recipe(config_spec(network), TINY[network] | {"batch_size": 4} | settings)


def relative_error(found, expected):
    """Of two trees as wholes, since a gradient that is zero in exact arithmetic has no scale of its own."""
    import jax

    assert jax.tree.structure(found) == jax.tree.structure(expected)
    found, expected = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]) for tree in (found, expected))
    return np.linalg.norm(found.astype(float) - expected) / np.linalg.norm(expected.astype(float))


def run_python(code, *arguments, **options):
    """Gives what it printed."""
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def read_rows(workdir):
    return [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]


def smooth_picture(seed, size=(256, 128)):
    noise = np.random.default_rng(seed).integers(0, 256, (6, 12, 3), np.uint8)
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def save(picture, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def sphere_directions(height):
    lat = np.radians(90 - (np.arange(height) + 0.5) * 180 / height)[:, None]
    lon = np.radians((np.arange(2 * height) + 0.5) * 180 / height - 180)
    return direction(lon, lat)


def direction(lon, lat):
    return np.stack(np.broadcast_arrays(np.cos(lat) * np.sin(lon), np.sin(lat), np.cos(lat) * np.cos(lon)), axis=-1)


def degrees_between(a, b):
    a, b = np.asarray(a, float), np.asarray(b, float)
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(axis=-1)))


def correlation(a, b):
    return np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]


def random_like(shapes, seed=0):
    """Flat Flax variables with every entry random, so that no zero bias or unit scale hides a mistake."""
    random = np.random.default_rng(seed)

    def draw(name, shape):
        if name.endswith("kernel"):
            return random.normal(size=shape) * np.sqrt(1.5 / np.prod(shape[:-1]))
        return random.uniform(0.7, 1.3, shape) if name.endswith(("scale", "var")) else random.normal(0, 0.2, shape)

    return {name: draw(name, x.shape).astype(np.float32) for name, x in shapes.items()}


def random_state(recipe):
    import jax

    from sal360_jax.training.first_state import state_shapes

    shapes = state_shapes(recipe)
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)._replace(weights=random_like(shapes.weights))


def random_batch(phase, size):
    def record(seed, shape):
        random = np.random.default_rng(seed)
        return {
            "image": (np.asarray(smooth_picture(seed, shape[::-1])) * 0.8 + random.uniform(0, 50, (*shape, 3))).astype(
                "B"
            ),
            "density": (np.asarray(smooth_picture(seed + 50, shape[::-1]).convert("L"), "f") / 255) ** 3,
            "fixations": random.uniform(size=(60, 2)).astype("f"),
            "view": np.int32(7 * seed % 54),
            "key": np.array([0, seed], np.uint32),
        }

    batch = {}
    for index, (role, source) in enumerate(phase.sources.items()):
        records = [record(index * size + row, source.shape) for row in range(size)]
        batch[role] = {name: np.stack([record[name] for record in records]) for name in records[0]}
    return batch


def obvious_conv(x, kernel, *, stride=1, dilation=1, wrap=False):
    import jax.numpy as jnp

    (height, width), margin = x.shape[1:3], dilation * (len(kernel) // 2)
    x = jnp.pad(x, [(0, 0), (0, 0), (margin, margin), (0, 0)], "wrap" if wrap else "constant")
    x = jnp.pad(x, [(0, 0), (margin, margin), (0, 0), (0, 0)])
    taps = np.ndindex(kernel.shape[:2])
    y = sum(x[:, i * dilation :, j * dilation :][:, :height, :width] @ kernel[i, j] for i, j in taps)
    return y[:, ::stride, ::stride]
