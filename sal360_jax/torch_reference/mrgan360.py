"""MRGAN360 (Gao et al.). Pictures are RGB from 0 to 1."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from sal360_jax.torch_reference.geometry import c2e, e2c


class Cell(nn.Module):
    """A ConvGRU, ConvRNN or ConvLSTM. The gates' kernels are stacked; a state of None stands for zeros."""

    def __init__(self, kind: str, inputs: int, channels: int, dilation: int) -> None:
        super().__init__()
        self.kind = kind
        w_gates, u_gates = {"gru": (3, 2), "rnn": (1, 1), "lstm": (4, 4)}[kind]
        self.w = nn.Conv2d(inputs, w_gates * channels, 3, padding=dilation, dilation=dilation)
        self.u = nn.Conv2d(channels, u_gates * channels, 3, padding=1, bias=False)
        if kind == "gru":
            self.u_n = nn.Conv2d(channels, channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor, state: Sequence[Tensor] | None) -> tuple[Tensor, ...]:
        gates = self.w(x)
        if self.kind == "gru":
            update, reset, new = gates.chunk(3, dim=1)
            if state is None:
                return (update.sigmoid() * new.tanh(),)
            u_update, u_reset = self.u(state[0]).chunk(2, dim=1)
            new = torch.tanh(new + self.u_n(torch.sigmoid(reset + u_reset) * state[0]))
            return (torch.lerp(state[0], new, torch.sigmoid(update + u_update)),)
        if state is not None:
            gates = gates + self.u(state[0])
        if self.kind == "rnn":
            return (gates.tanh(),)
        i, f, g, o = gates.chunk(4, dim=1)
        c = i.sigmoid() * g.tanh() if state is None else i.sigmoid() * g.tanh() + f.sigmoid() * state[1]
        return o.sigmoid() * c.tanh(), c


class SE(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.squeeze, self.excite = nn.Linear(channels, channels // 4), nn.Linear(channels // 4, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.excite(F.relu(self.squeeze(x.mean((2, 3))))).sigmoid()[..., None, None]


class Stage(nn.Module):
    def __init__(self, channels: int, dilations: Sequence[int], cell: str) -> None:
        super().__init__()
        for i, dilation in enumerate(dilations):
            self.add_module(f"cell{i}", Cell(cell, channels if i else 3, channels, dilation))
            self.add_module(f"se{i}", SE(channels))
        self.decode, self.se_decode = nn.Conv2d(channels, channels, 3, padding=1), SE(channels)
        self.logit = nn.Conv2d(channels, 1, 1)

    def forward(self, x: Tensor, states: list) -> tuple[Tensor, list]:
        new_states = []
        for i, state in enumerate(states):
            hidden, *rest = getattr(self, f"cell{i}")(x, state)
            x = F.leaky_relu(getattr(self, f"se{i}")(hidden), 0.2)
            new_states.append((x, *rest))
        return self.logit(F.leaky_relu(self.se_decode(self.decode(x)), 0.2)).float().sigmoid(), new_states


class Generator(nn.Module):
    def __init__(
        self, channels: int = 24, dilations: Sequence[int] = (1, 1, 2, 4, 8, 16), stages: int = 6, cell: str = "gru"
    ) -> None:
        super().__init__()
        self.stages, self.depth, self.stage = stages, len(dilations), Stage(channels, dilations, cell)

    def forward(self, images: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "stages b h w"]:
        x, states, maps = images, [None] * self.depth, []
        for _ in range(self.stages):
            saliency, states = self.stage(x, states)
            x = images * saliency
            maps.append(saliency[:, 0])
        return torch.stack(maps)


class Discriminator(nn.Module):
    def __init__(self, view: tuple[int, int] = (192, 256), width: int = 32) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(4, 3, 1), nn.Conv2d(3, width, 3, padding=1)
        self.conv3 = nn.Conv2d(width, 2 * width, 3, padding=1)
        self.conv4, self.conv5, self.conv6 = (nn.Conv2d(2 * width, 2 * width, 3, padding=1) for _ in range(3))
        self.fc1 = nn.Linear(2 * width * (view[0] // 8) * (view[1] // 8), 100)
        self.fc2, self.fc3 = nn.Linear(100, 2), nn.Linear(2, 1)

    def forward(self, images: Float[Tensor, "b 3 h w"], saliency: Float[Tensor, "b h w"]) -> Float[Tensor, "b"]:
        x = torch.cat([images, saliency[:, None]], dim=1)
        for first, second in [(self.conv1, self.conv2), (self.conv3, self.conv4), (self.conv5, self.conv6)]:
            x = F.max_pool2d(F.leaky_relu(second(F.leaky_relu(first(x), 0.2)), 0.2), 2)
        return self.fc3(self.fc2(self.fc1(x.permute(0, 2, 3, 1).flatten(1)).tanh()).tanh())[:, 0].float()


def dense_projection(
    generator: Callable[[Tensor], Tensor],
    panorama: Float[Tensor, "1 3 h w"],
    view: tuple[int, int],
    angles: Sequence[tuple[int, int]],
) -> Float[Tensor, "rows columns"]:
    """The last stage's maps, averaged over cubes at these (yaw, pitch) angles."""
    maps = (c2e(generator(e2c(panorama, view, *turn))[-1][:, None], view[1], *turn)[0, 0] for turn in angles)
    return sum(maps, torch.zeros((), device=panorama.device)) / len(angles)
