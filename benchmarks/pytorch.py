"""PyTorch's side of every row, in these forms.

eager         float32, as most researchers run it
tuned         channels-last, BatchNorm folded at inference, and bfloat16 on a GPU
transformers  tuned, with that library's DINOv2 in place of the twin's
graphed       tuned, replayed as a CUDA graph
compiled      tuned, under torch.compile, with frozen weights at inference, and replayed as a CUDA graph on a GPU
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._functorch.config
from torch import Tensor, nn

from benchmarks.inputs import command
from benchmarks.rows import Call
from sal360_jax.torch_reference.dino360 import PATCH, Dino360
from sal360_jax.torch_reference.mrgan360 import Discriminator, Generator, dense_projection
from sal360_jax.torch_reference.perturbations import AuxiliaryHeads
from sal360_jax.torch_reference.steps import Labelled, MRGANTrainer, VFNetTrainer
from sal360_jax.torch_reference.vfnet import ConvNorm, VFNet

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclasses.dataclass
class Form:
    form: str

    def __post_init__(self) -> None:
        torch.backends.cudnn.benchmark = True
        torch.set_flush_denormal(True)  # As XLA does.

    def place(self, value: Any) -> Any:
        return value.to(DEVICE, memory_format=torch.contiguous_format if self.form == "eager" else torch.channels_last)

    def autocast(self) -> torch.autocast:
        return torch.autocast(DEVICE, torch.bfloat16, DEVICE == "cuda" and self.form != "eager", cache_enabled=False)

    def for_training(self, module: nn.Module) -> Any:
        module = self.place(module)
        if self.form == "compiled":
            module.compile()
        return module

    def for_inference(self, module: nn.Module) -> Any:
        module.eval().requires_grad_(False)
        for layer in module.modules() if self.form != "eager" else ():
            if isinstance(layer, ConvNorm):
                layer.conv, layer.norm = nn.utils.fuse_conv_bn_eval(layer.conv, layer.norm), nn.Identity()  # type: ignore[arg-type]
        module = self.place(module)
        if self.form == "compiled":
            module.compile(options={"freezing": True})
        return module

    def launcher(self, work: Callable[[], Any], *, gradients: bool) -> Call:
        def launch() -> None:
            with torch.set_grad_enabled(gradients), self.autocast():
                work()

        if self.form == "compiled":
            with torch.compiler.set_stance("force_eager"):
                launch()  # Fills the caches of projection grids, so that they are not compiled.
        is_graphed = self.form in ("graphed", "compiled") and DEVICE == "cuda"
        return _as_cuda_graph(launch) if is_graphed else launch

    def timed(self, work: Callable[[], Any], *, gradients: bool = False) -> Call:
        run = self.launcher(work, gradients=gradients)

        def call() -> None:
            run()
            if DEVICE == "cuda":
                torch.cuda.synchronize()

        return call


def _as_cuda_graph(launch: Call) -> Call:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            launch()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch()
    return graph.replay


class _TransformersViT(nn.Module):
    def __init__(self) -> None:
        import transformers  # Slow to import.

        super().__init__()
        config = transformers.Dinov2WithRegistersConfig(
            hidden_size=384, num_attention_heads=6, patch_size=PATCH, image_size=518
        )
        self.model = transformers.Dinov2WithRegistersModel(config)

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = self.model(images, output_hidden_states=True).hidden_states[3::3]
        return [x[:, 5:].mT.unflatten(2, (images.shape[2] // PATCH, -1)) for x in levels]


@dataclasses.dataclass
class Cases(Form):
    inputs: Path

    def peak_device_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0

    def _images(self, count: int, height: int, width: int) -> Tensor:
        return self.place(torch.rand(count, 3, height, width))

    def _labelled(self, count: int, height: int, width: int) -> Labelled:
        density = torch.rand(count, height, width, device=DEVICE)
        return self._images(count, height, width), density, (density > 0.99).float()

    def vfnet_step(self) -> Call:
        trainer = VFNetTrainer(self.for_training(VFNet()), self.for_training(AuxiliaryHeads()))
        labelled, unlabelled = self._labelled(4, 256, 512), self._images(4, 256, 512)
        return self.timed(lambda: trainer.step(labelled, unlabelled, 1.0), gradients=True)

    def mrgan_step(self) -> Call:
        torch._functorch.config.donated_buffer = False  # The step goes backward twice through the discriminator.
        trainer = MRGANTrainer(self.for_training(Generator()), self.for_training(Discriminator()))
        views = self._labelled(6, 192, 256)
        return self.timed(lambda: trainer.step(views), gradients=True)

    def _forward(self, module: nn.Module, images: Tensor) -> Call:
        network = self.for_inference(module)
        # On a CPU, one image at a time stays in the cache and is faster.
        parts = images.split(1) if DEVICE == "cpu" and self.form != "eager" else [images]
        return self.timed(lambda: [network(part)[0] for part in parts])

    def vfnet_forward(self, count: int) -> Call:
        return self._forward(VFNet(), self._images(count, 256, 512))

    def vfnet_predict(self) -> Call:
        return self._forward(VFNet(wrap=True, equator_bias=35), self._images(1, 256, 512))

    def mrgan_forward(self, count: int) -> Call:
        return self._forward(Generator(), self._images(count, 192, 256))

    def dense_projection(self) -> Call:
        network, panorama = self.for_inference(Generator()), self._images(1, 512, 1024)

        def generator(views: Tensor) -> Tensor:
            parts = views.split(1) if DEVICE == "cpu" and self.form != "eager" else [views]
            return torch.cat([network(self.place(part)) for part in parts], dim=1)

        return self.timed(lambda: dense_projection(generator, panorama, (192, 256), [(0, 0), (30, 30), (60, 60)]))

    def dino_forward(self) -> Call:
        network = Dino360()
        if self.form == "transformers":
            network.encoder.backbone = _TransformersViT()  # type: ignore[assignment]
        return self._forward(network, self._images(1, 560, 1120))

    def training_run(self) -> Call:
        return command("-m", "benchmarks.pytorch_scripts", "train", self.form, str(self.inputs), "{out}")

    def fine_tuning(self) -> Call:
        return command("-m", "benchmarks.pytorch_scripts", "fine_tune", self.form, str(self.inputs), "{out}")

    def evaluate(self) -> Call:
        return command("-m", "benchmarks.pytorch_scripts", "evaluate", self.form, f"{self.inputs}/scored", "{out}")

    def files_to_maps(self, model: str, folder: str) -> Call:
        return command("-m", "benchmarks.pytorch_scripts", model, self.form, f"{self.inputs}/{folder}", "{out}")
