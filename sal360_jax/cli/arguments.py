"""The command line's grammar. It imports nothing heavy, so that --help is instant."""

import argparse
import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.registry import DEFAULT_MODEL

_MODEL_HELP = "a shipped model's name, `equator`, a work directory or a .safetensors file"
_PROJECTIONS = ["auto", "equirectangular", "stereo-tb", "stereo-lr", "vr180"]
_PROTOCOLS = ["sphere", "salient360-2017", "salient360-2018", "salient360-toolbox", "mit"]


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sal360", description="Predicts where people look in 360° pictures and videos."
    )
    parser.suggest_on_error = True
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, add_arguments, summary in [
        ("predict", _predict, "write saliency maps of panoramas and 360° videos"),
        ("encode", _encode, "write a 360° video in fewer bits, spent where people look"),
        ("train", _train, "train a network, or resume its run"),
        ("evaluate", _evaluate, "score and compare models or folders of maps on a dataset"),
        ("cross-validate", _cross_validate, "train on parts of a dataset, and score each picture as a new one"),
        ("calibrate", _calibrate, "fit a model's contrast, blur and latitude prior to your own gaze"),
        ("fixations", _fixations, "find fixations in a headset's raw logs, and make a dataset of them"),
        ("density", _density, "make ground-truth maps from fixation files"),
        ("stages", _stages, "score and draw each stage of an MRGAN360 model"),
        ("reproduce", _reproduce, "train a paper's model and its ablations, and print its tables"),
        ("convert", _convert, "move a model between JAX and PyTorch"),
        ("compare", _compare, "print the differences between JAX and PyTorch, layer by layer"),
        ("export", _export, "save a model as a file that runs without this package"),
        ("scenes", _scenes, "write held-out rendered scenes with simulated gaze"),
    ]:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        if name != "compare":
            command.add_argument("--overwrite", action="store_true", help="also replace files that it did not write")
    arguments, rest = parser.parse_known_args(argv)
    arguments.overrides = {}
    while rest and "config" in arguments and rest[0].startswith("--config."):
        key, has_value, value = rest.pop(0).removeprefix("--config.").partition("=")
        if not has_value:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        arguments.overrides[key] = value
    if rest:
        parser.error(f"unrecognised arguments: {' '.join(rest)}")
    return arguments


class _Once(argparse.Action):
    """For options that someone may repeat in the hope of getting both."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        value: object,
        option_string: str | None = None,
    ) -> None:
        if vars(namespace).setdefault(f"_{self.dest}", value) != value:
            parser.error(f"{option_string} takes one value, and is given twice; run the command once for each")
        setattr(namespace, self.dest, value)


def _path(text: str) -> Path:
    if not text or "://" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a local path")
    return Path(_home(text))


def _home(text: str) -> str:
    """The shell leaves the ~ of --out=~/maps as it is."""
    return os.path.expanduser(text)  # noqa: PTH111  Path's would turn gs:// into gs:/.


def _size(text: str) -> tuple[int, int]:
    from sal360_jax.checks import map_shape

    try:
        shape = map_shape(int(text) if re.fullmatch(r"\d{1,9}", text) else text)
    except InputError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT: {error}") from None
    if not shape:
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT")
    return shape[1], shape[0]


def _size_or_input(text: str) -> tuple[int, int] | str:
    return "input" if text.lower() == "input" else _size(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 64:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 64")
    return int(text)


def _pair(kind: Callable[[str], float], least: int, most: int, example: str) -> Callable[[str], tuple[float, ...]]:
    def parse(text: str) -> tuple[float, ...]:
        with contextlib.suppress(ValueError):
            sides = tuple(map(kind, re.split("[xX×]", text)))
            if len(sides) == 2 and all(least <= side <= most for side in sides):
                return sides
        raise argparse.ArgumentTypeError(f"{text!r} is not two numbers from {least} to {most}, as in {example}")

    return parse


def _add_map_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=_path, required=True, metavar="DIR")
    formats = ["png", "npy", "bin"]
    parser.add_argument(
        "--format", action=_Once, type=str.lower, choices=formats, default="png", help="default: 16-bit grey png"
    )


def _add_code(parser: argparse.ArgumentParser) -> None:
    summary = "a Python file to run first, which registers the model's backbone or network if that is your own"
    parser.add_argument("--code", type=_path, metavar="FILE.py", help=summary)


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    _add_code(parser)
    parser.add_argument("--views", type=int, choices=[6, 18, 54, 486], help="MRGAN360's views (default: 54)")
    parser.add_argument("--stages", type=_count, metavar="N", help="MRGAN360's stages (default: as trained)")


def _add_dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="DATASET", help="a folder in any of the known layouts")
    parser.add_argument("--split", action=_Once, help="default: test or val if the dataset has one, else all")
    parser.add_argument(
        "--protocol", action=_Once, type=str.lower, choices=_PROTOCOLS, help="default: the dataset's own"
    )
    _add_projection(parser)


def _add_projection(parser: argparse.ArgumentParser) -> None:
    summary = "what the pictures show (default: a 2:1 panorama, or what their metadata says)"
    parser.add_argument("--projection", type=str.lower, choices=_PROJECTIONS, default="auto", help=summary)


def _add_model(parser: argparse.ArgumentParser) -> None:
    summary = f"{_MODEL_HELP} (default: %(default)s)"
    parser.add_argument("--model", type=_home, action=_Once, default=DEFAULT_MODEL, metavar="M", help=summary)


def _add_fps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fps", type=float, default=2.0, metavar="N", help="maps for each second of video (default: 2)"
    )


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=_path, nargs="+", metavar="FILE_OR_FOLDER")
    _add_map_output(parser)
    _add_model(parser)
    parser.add_argument(
        "--size", type=_size_or_input, default=(1024, 512), metavar="WxH|input", help="default: 1024x512"
    )
    parser.add_argument("--overlay", action="store_true", help="also draw each map over its picture")
    parser.add_argument("--viewports", type=_count, metavar="K", help="also write the K best views that do not overlap")
    add = parser.add_argument
    add(
        "--viewport-fov",
        type=_pair(float, 5, 150, "64x48"),
        default=(64.0, 48.0),
        metavar="HxV",
        help="in degrees (default: 64x48)",
    )
    add(
        "--viewport-size",
        type=_pair(int, 1, 8192, "1280x720"),
        metavar="WxH",
        help="of thumbnails (default: 1024 on the longer side)",
    )
    add("--initial-view", action="store_true", help="also write a copy of each picture that opens on its best view")
    add("--viewer", action="store_true", help="also write index.html, to look around each panorama with its map")
    add(
        "--tiles",
        type=_pair(int, 1, 64, "8x4"),
        action=_Once,
        metavar="COLUMNSxROWS",
        help="also write each tile's weight, for streaming",
    )
    add("--segment", type=float, default=1.0, metavar="SECONDS", help="of a video's tiles (default: 1)")
    _add_fps(parser)
    _add_projection(parser)
    _add_model_options(parser)


def _encode(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("video", type=_path, metavar="VIDEO")
    add("--out", type=_path, required=True, metavar="FILE.mp4")
    _add_model(parser)
    add(
        "--crf", type=float, default=23.0, metavar="N", help="from 1 to 51; higher is smaller and coarser (default: 23)"
    )
    add("--codec", type=str.lower, choices=["h264", "hevc"], help="default: h264, or hevc for more than 8 bits")
    add("--strength", type=float, default=1.0, metavar="N", help="from 0, a plain encode, to 2 (default: 1)")
    _add_fps(parser)
    _add_projection(parser)
    _add_code(parser)


def _train(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--config.KEY=VALUE changes any setting, as in --config.data.labelled=DIR --config.steps=100"
    parser.add_argument("--config", required=True, metavar="FILE[:VARIANT]", help="as in configs/vfnet.py:quick")
    parser.add_argument("--workdir", metavar="DIR", help="default: a folder in runs/, named after the config and data")
    cluster = parser.add_argument_group("several hosts (found automatically under Cloud TPU, Slurm and Open MPI)")
    cluster.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    cluster.add_argument("--num-processes", "--num_processes", type=int, metavar="N")
    cluster.add_argument("--process-id", "--process_id", type=int, metavar="I")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    _add_dataset(parser)
    parser.add_argument("--model", type=_home, action="append", dest="sources", metavar="M", help=_MODEL_HELP)
    parser.add_argument(
        "--predictions",
        type=_path,
        action="append",
        dest="sources",
        metavar="DIR",
        help="maps named after the pictures",
    )
    parser.epilog = "Give --model and --predictions as often as you like: every pair is then tested."
    _add_ceiling(parser)
    parser.add_argument("--json", type=_path, metavar="FILE", help="write the scores of every image")
    parser.add_argument("--csv", type=_path, metavar="FILE", help="write the table for a spreadsheet")
    parser.add_argument("--latex", type=_path, metavar="FILE", help="write the table for \\input in a paper")
    parser.add_argument("--report", type=_path, metavar="FILE.html", help="write a page with every image, worst first")
    _add_model_options(parser)


def _add_ceiling(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ceiling", action="store_true", help="add how well the observers predict each other")


def _cross_validate(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Name the data as for train: --config.data.labelled=DIR"
    parser.add_argument("--config", required=True, metavar="FILE[:VARIANT]", help="as in configs/dino360.py:finetune")
    parser.add_argument("--folds", type=_count, default=5, metavar="N", help="default: 5")
    parser.add_argument("--out", type=_path, required=True, metavar="DIR", help="gets the tables, and each fold's run")
    _add_ceiling(parser)


def _fixations(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=_path, nargs="+", metavar="LOG_OR_FOLDER")
    parser.add_argument("--out", type=_path, required=True, metavar="DIR")
    add = parser.add_argument
    add("--samples", action="store_true", help="also write every valid sample")
    add("--head-only", action="store_true", help="take the head's direction in place of the gaze")
    add("--eye", choices=["left", "right", "both"], default="", help="default: both; in Salient360!'s logs, right")
    add("--threshold", type=float, metavar="DEGREES_A_SECOND", help="default: 120, and 20 for a head")
    add("--min-duration", type=float, default=0.08, metavar="SECONDS", help="default: 0.08")

    add = parser.add_argument_group("where the picture lies (applied in this order)").add_argument
    add("--yaw-column", default="", metavar="COLUMN", help="the degrees by which the picture is turned to the right")
    add("--mirror", action="store_true", help="negate every longitude")
    add("--yaw-offset", type=float, default=0.0, metavar="DEGREES", help="add this to every longitude")

    add = parser.add_argument_group("a study (--names or --stimulus-column makes --out a dataset)").add_argument
    add("--stimuli", type=_path, metavar="PICTURE_OR_FOLDER", help="what was shown; scanpaths are drawn over it")
    add(
        "--names",
        metavar="PATTERN",
        help="how the logs are named, as in '{observer}_{stimulus}' or '{observer}/*_{stimulus}'",
    )
    add("--stimulus-column", default="", metavar="COLUMN")
    add("--observer-column", default="", metavar="COLUMN", help="default: one like observer, participant or subject")
    _add_projection(parser)

    summary = "X,Y,Z are columns' names, or their numbers if there is no header. Write --gaze=-X,Y,Z to negate one."
    group = parser.add_argument_group("a log of another kind (without --time, these amend a known kind)", summary)
    add, head = group.add_argument, group.add_mutually_exclusive_group()
    add("--time", action=_Once, metavar="COLUMN:s|ms|us|ns|clock")
    head.add_argument("--head-euler", action=_Once, metavar="X,Y,Z[:rad]", help="pitch, yaw and roll")
    head.add_argument("--head-quaternion", action=_Once, metavar="X,Y,Z,W")
    add(
        "--gaze",
        action="append",
        default=[],
        metavar="X,Y,Z",
        help="a direction, or X,Y,Z,W of a rotation; twice for two eyes",
    )
    add("--gaze-frame", type=str.lower, choices=["head", "world"], help="default: head")
    add("--axes", type=str.lower, choices=["unity", "openxr"], help="forward is z, or -z; default: unity")
    add(
        "--valid",
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help="or with !=, <, >, <= or >=; all that are given must hold",
    )


def _calibrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="M", help="a shipped model's name, a work directory or a .safetensors file")
    parser.add_argument("datasets", nargs="+", metavar="DATASET", help="labelled panoramas; ten are enough")
    parser.add_argument("--out", type=_path, required=True, metavar="FILE.safetensors")
    _add_projection(parser)
    _add_code(parser)


def _density(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs", type=_path, nargs="+", metavar="FIXATION_FILE", help="gaze tables, or folders of them"
    )
    _add_map_output(parser)
    parser.add_argument("--sigma", type=float, default=2.0, metavar="DEGREES", help="default: 2")
    parser.add_argument("--size", type=_size, default=(1024, 512), metavar="WxH", help="default: 1024x512")
    parser.add_argument("--image-size", type=_size, metavar="WxH", help="the picture's size, for coordinates in pixels")


def _stages(parser: argparse.ArgumentParser) -> None:
    _add_dataset(parser)
    parser.add_argument(
        "--model", type=_home, action=_Once, required=True, metavar="M", help="a work directory or a .safetensors file"
    )
    parser.add_argument("--out", type=_path, required=True, metavar="FILE.png", help="the picture of the stages")
    _add_model_options(parser)


def _reproduce(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Name the data as for train: --config.data.labelled=DIR --config.data.test=DIR,DIR and so on"
    parser.add_argument(
        "--config", required=True, metavar="FILE[:VARIANT]", help="configs/vfnet.py or configs/mrgan360.py"
    )
    parser.add_argument("--out", type=_path, required=True, metavar="DIR", help="gets a work directory for each run")
    parser.add_argument(
        "--ablations",
        type=lambda text: text.replace(",", " ").split(),
        action=_Once,
        metavar="VARIANT,VARIANT",
        help="the config's variants to compare it with; default: all of the paper's",
    )
    parser.add_argument("--seeds", type=_count, default=1, metavar="N", help="how often to train each; default: 1")


def _convert(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=_home, metavar="M|FILE.pt")
    parser.add_argument("target", type=_path, metavar="TARGET", help="a .pt or .safetensors file")
    parser.add_argument("--compact", action="store_true", help="float16, and without a backbone that is as published")
    _add_code(parser)


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=_home, metavar="M|FILE.pt")
    parser.add_argument("picture", type=_path, metavar="PANORAMA")


def _export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="M", help="a shipped model's name, a work directory or a .safetensors file")
    parser.add_argument("--out", type=_path, required=True, metavar="FILE.onnx|FILE.jax")
    _add_model_options(parser)


def _scenes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=_path, required=True, metavar="DIR")
    parser.add_argument("--count", type=_count, default=8, metavar="N", help="default: 8")
    parser.add_argument("--observers", type=_count, metavar="N", help="also write simulated headset logs of so many")
