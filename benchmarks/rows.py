"""What is timed. `case` names a function in `ours.py`, and in `pytorch.py` or `others.py` for the baselines."""

import dataclasses
import shutil
from collections.abc import Callable
from typing import Any

Call = Callable[[], Any]  # Does the work once, and waits for it.
READY = "ready"


def has_gpu() -> bool:
    return shutil.which("nvidia-smi") is not None


def run_steps() -> int:
    return 2000 if has_gpu() else 6


def log_every() -> int:
    return 20 if has_gpu() else 5


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    case: str
    arguments: tuple[Any, ...] = ()
    forms: tuple[str, ...] = ("eager", "tuned", "graphed", "compiled")

    @property
    def reads_files(self) -> bool:
        return self.case in ("training_run", "fine_tuning", "files_to_maps", "evaluate", "fixations")

    @property
    def trains(self) -> bool:
        return self.case in ("vfnet_step", "mrgan_step", "training_run", "fine_tuning")

    def baselines(self, gpu: bool) -> tuple[str, ...]:
        return tuple(form for form in self.forms if gpu or form != "graphed")


_SCRIPTS = ("eager", "tuned")
ROWS = {
    "vfnet_step": Row("VFNet step, 4 + 4 images", "vfnet_step"),
    "vfnet_forward_1": Row("VFNet forward, 1 image", "vfnet_forward", (1,)),
    "vfnet_forward_32": Row("VFNet forward, 32 images", "vfnet_forward", (32,)),
    "vfnet_predict": Row("Shipped model's whole `predict`, against a bare forward pass", "vfnet_predict"),
    "mrgan_step": Row("MRGAN360 adversarial step, 6 views", "mrgan_step"),
    "mrgan_forward_1": Row("MRGAN360 forward, 1 view", "mrgan_forward", (1,)),
    "mrgan_forward_18": Row("MRGAN360 forward, 18 views", "mrgan_forward", (18,)),
    "dense_projection": Row("MRGAN360 dense projection, 18 views", "dense_projection"),
    "dino_forward": Row(
        "Dino360 forward, 1 image", "dino_forward", forms=("eager", "transformers", "tuned", "graphed", "compiled")
    ),
    "training_run": Row(
        f"VFNet run of {run_steps()} steps from files, whole command",
        "training_run",
        forms=("eager", "tuned", "graphed"),
    ),
    "fine_tuning": Row("Dino360 fine-tuned on 16 panoramas, whole command", "fine_tuning", forms=_SCRIPTS),
    "first_map": Row("One 8K JPEG to VFNet's map, whole command", "files_to_maps", ("vfnet", "one"), _SCRIPTS),
    "first_default_map": Row(
        "One 8K JPEG to Dino360's map, whole command", "files_to_maps", ("dino360", "one"), _SCRIPTS
    ),
    "files_to_maps": Row("40 8K JPEGs to VFNet's maps, whole command", "files_to_maps", ("vfnet", "8k"), _SCRIPTS),
    "evaluate": Row("VFNet scored on 100 panoramas, whole command", "evaluate", forms=_SCRIPTS),
    "e2c": Row("E2C, 2048×1024", "e2c", forms=("py360convert",)),
    "c2e": Row("C2E, 2048×1024", "c2e", forms=("py360convert",)),
    "evaluation": Row("All metrics, 2048×1024, 2,000 fixations", "evaluation", forms=()),
    "fixations": Row("A simulated log of 720,000 samples to fixations, whole command", "fixations", forms=()),
    "density": Row("Density, 2048×1024, 2,000 fixations", "density", forms=()),
}
