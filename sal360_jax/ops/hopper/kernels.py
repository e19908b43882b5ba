"""The two ops of `planes` in Pallas Mosaic GPU.

Arrays are bfloat16. A warpgroup works on a tile of 8×8 pixels. For each plane it copies three slabs into shared memory:
the tile's rows and their halo, shifted left, not at all, and right. Every tap is then a run of 64 pixels in one slab,
which the tensor cores read in place. The copies fill the padding with zeros.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from sal360_jax.ops.hopper.planes import PLANE, Epilogue, Kernels, Planes, Product, Tile

_SIDE = 8
_PIXELS = _SIDE * _SIDE
_PROCESSORS = 132
_SHARED_BYTES = 225 * 1024
_SWIZZLE = plgpu.SwizzleTransform(2 * PLANE)  # type: ignore[abstract]
_TILED = (plgpu.TilingTransform((_SIDE, PLANE)), _SWIZZLE)  # type: ignore[abstract]
_OPTIONS = plgpu.CompilerParams(approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane)
_WORKERS = 3  # More would each have too few registers.
_STAGES = 4  # Tiles in flight while a kernel's gradient is summed.

Ref = Any


@dataclasses.dataclass(frozen=True)
class _Tiling:
    """A tile's rows are `period` apart, so that a dilated convolution needs no deeper halo than a plain one."""

    batch: int
    height: int
    width: int
    period: int

    @classmethod
    def of(cls, x: Planes, dilations: Sequence[int]) -> "_Tiling":
        batch, height, width, _ = x.shape
        return cls(batch, height, width, math.gcd(height // _SIDE, *dilations))

    @property
    def count(self) -> int:
        return self.height * self.width // _PIXELS

    @property
    def blocks(self) -> int:
        """For each image. Together they fill the GPU a whole number of times, or nearly."""
        waves = -(-self.batch * 4 // _PROCESSORS)
        return min(waves * _PROCESSORS // self.batch, self.count)

    def for_slabs(self, x: Planes) -> Array:
        return x.reshape(self.batch, -1, self.period, self.width, x.shape[-1])

    def for_tiles(self, x: Planes) -> Array:
        return x.reshape(-1, self.period * self.width, x.shape[-1])

    def _corner(self, index: Array) -> tuple[Array, Array]:
        across = self.period * self.width // _SIDE
        return jax.lax.div(index, across) * _SIDE, jax.lax.rem(index, across) * _SIDE

    def tile(self, ref: Ref, image: Array, index: Array) -> Ref:
        row, column = self._corner(index)
        return ref.at[pl.ds(image * (self.height // self.period) + row, _SIDE), pl.ds(column, _SIDE)]

    def slab_rows(self, dilation: int) -> int:
        return _SIDE + 2 * min(dilation // self.period, _SIDE)

    def slabs(self, count: tuple[int, ...], dilation: int) -> Any:
        """The same memory twice: only an untiled copy may start at any column, and the tensor cores want it tiled."""
        rows = self.slab_rows(dilation)
        return plgpu.RefUnion(
            plgpu.SMEM((*count, 3, rows, _SIDE, PLANE), jnp.bfloat16, transforms=(_SWIZZLE,)),
            plgpu.SMEM((*count, 3, rows * _SIDE, PLANE), jnp.bfloat16, transforms=_TILED),
        )

    def bands(self, dilation: int) -> list[tuple[int, int, int]]:
        """The runs of rows in a slab: each one's offset from the tile, its place in the slab, and its length."""
        reach = dilation // self.period
        if reach <= _SIDE:
            return [(-reach, 0, _SIDE + 2 * reach)]
        return [((tap - 1) * reach, tap * _SIDE, _SIDE) for tap in range(3)]

    def load_slabs(
        self, ref: Ref, slabs: Ref, barrier: Ref, image: Array, index: Array, *, plane: int, dilation: int
    ) -> None:
        row, column = self._corner(index)
        phase, column = jax.lax.div(column, self.width), jax.lax.rem(column, self.width)
        for shift, (offset, place, rows) in itertools.product(range(3), self.bands(dilation)):
            columns = pl.ds(column + (shift - 1) * dilation, _SIDE)
            source = ref.at[image, pl.ds(row + offset, rows), phase, columns, pl.ds(plane * PLANE, PLANE)]
            plgpu.copy_gmem_to_smem(source, slabs.at[shift, pl.ds(place, rows)], barrier)

    def tap(self, slab: Ref, row: int, dilation: int) -> Ref:
        return slab.at[pl.ds(row * min(dilation // self.period, _SIDE) * _SIDE, _PIXELS)]


def _tiles(count: tuple[int, ...], channels: int) -> Any:
    """As the copies see them, and as matrices."""
    shapes = [(*count, _SIDE, _SIDE, channels), (*count, _PIXELS, channels)]
    return plgpu.RefUnion(*(plgpu.SMEM(shape, jnp.bfloat16, transforms=_TILED) for shape in shapes))


def _plane(number: int) -> slice:
    return slice(number * PLANE, (number + 1) * PLANE)


def _steps(tiling: _Tiling, first: Array, stride: int) -> Array:
    return jax.lax.div(tiling.count - first + stride - 1, stride)


@functools.partial(jax.jit, static_argnames=("epilogue", "outputs", "sums", "reads_last"))
def convolve(
    epilogue: Epilogue,
    products: Sequence[Product],
    others: Sequence[Planes] = (),
    vectors: Sequence[Float[Array, "b c"]] = (),
    *,
    outputs: tuple[int, ...],
    sums: int = 0,
    reads_last: bool = False,
) -> tuple[list[Planes], Float[Array, "b sums 32"]]:
    """`planes.convolve`, tile by tile."""
    tiling = _Tiling.of(products[0].x, [product.dilation for product in products])
    slab_bytes = sum(6 * PLANE * _SIDE * tiling.slab_rows(p.dilation) * p.planes[0] for p in products)
    free_bytes = _SHARED_BYTES - sum(2 * p.kernels[0].size for p in products)
    workers = min(free_bytes // (slab_bytes + 2 * _PIXELS * PLANE * (len(others) + sum(outputs))), _WORKERS)
    stride = tiling.blocks * workers

    def body(
        sources: Ref, kernels: Ref, other_refs: Ref, vector_refs: Ref, results: Ref, totals: Ref, scratch: Ref
    ) -> None:
        image, block, worker = map(jax.lax.axis_index, ("image", "block", "worker"))
        weights, slabs, inputs, staged, weights_ready, ready, turn = scratch
        first, ready = block * workers + worker, ready.at[worker]

        def load(index: Array) -> None:
            for product, source, (copies, _) in zip(products, sources, slabs, strict=True):
                for plane in range(product.planes[0]):
                    target = copies.at[worker, plane]
                    tiling.load_slabs(source, target, ready, image, index, plane=plane, dilation=product.dilation)
            for source, (copy, _) in zip(other_refs, inputs, strict=True):
                plgpu.copy_gmem_to_smem(tiling.tile(source, image, index), copy.at[worker], ready)

        def multiply(accumulators: Sequence[Ref]) -> list[Tile]:
            for product, total, (_, slab), matrices in zip(products, accumulators, slabs, weights, strict=True):
                for plane, row, shift in itertools.product(range(product.planes[0]), range(3), range(3)):
                    matrix = matrices.at[_plane(3 * row + shift)]
                    if product.transposed:
                        matrix = matrices.at[_plane(8 - 3 * row - shift), _plane(plane)].transpose((1, 0))
                    plgpu.wgmma(total, tiling.tap(slab.at[worker, plane, shift], row, product.dilation), matrix)
            values = [total[...] for total in accumulators]
            return [value[:, _plane(i)] for value in values for i in range(value.shape[1] // PLANE)]

        @pl.when(worker == 0)
        def _() -> None:
            for source, target in zip(kernels, weights, strict=True):
                plgpu.copy_gmem_to_smem(source.at[image], target, weights_ready)

        pl.when(first < tiling.count)(lambda: load(first))
        rows = [
            plgpu.load(ref.at[image, _plane(i)], layout=plgpu.Layout.WGMMA.reduce(0), optimized=False)  # type: ignore
            for ref in vector_refs
            for i in range(ref.shape[1] // PLANE)
        ]
        plgpu.barrier_wait(weights_ready)

        def step(number: Array, running: list[Tile]) -> list[Tile]:
            index = first + number * stride
            plgpu.barrier_wait(ready)
            shapes = [plgpu.ACC((_PIXELS, PLANE * p.planes[1]), jnp.float32) for p in products]
            convolved = pl.run_scoped(multiply, shapes)
            refs = [tiling.tap(slabs[-1][1].at[worker, 0, 1], 1, products[-1].dilation)] * reads_last
            tiles = [ref[...] for ref in refs + [matrix.at[worker] for _, matrix in inputs]]
            pl.when(index + stride < tiling.count)(lambda: load(index + stride))

            spread = [_in_registers(jax.lax.broadcast_in_dim(row, (_PIXELS, PLANE), [1])) for row in rows]
            stored, summed = epilogue(convolved, [tile.astype(jnp.float32) for tile in tiles], spread)
            plgpu.wait_smem_to_gmem(0, wait_read_only=True)
            places = [(matrix, i) for (_, matrix), planes in zip(staged, outputs, strict=True) for i in range(planes)]
            for (matrix, i), value in zip(places, stored, strict=True):
                matrix[worker, :, _plane(i)] = value.astype(jnp.bfloat16)
            plgpu.commit_smem()
            for (copy, _), result in zip(staged, results, strict=True):
                plgpu.copy_smem_to_gmem(copy.at[worker], tiling.tile(result, image, index))
            return [total + value for total, value in zip(running, summed, strict=True)]

        zeros = [_in_registers(jnp.zeros((_PIXELS, PLANE), jnp.float32)) for _ in range(sums)]
        running = jax.lax.fori_loop(0, _steps(tiling, first, stride), step, zeros)
        if sums:  # In turn, since Pallas gives all warpgroups the same scratch memory for reductions.
            pl.when(worker > 0)(lambda: plgpu.barrier_wait(turn.at[worker]))
            for i, total in enumerate(running):
                totals[image, i, first] = total.sum(axis=0)
            pl.when(worker < workers - 1)(lambda: plgpu.barrier_arrive(turn.at[worker + 1]))
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)

    shapes = [(*products[0].x.shape[:3], PLANE * planes) for planes in outputs]
    copies = sum(3 * p.planes[0] * len(tiling.bands(p.dilation)) for p in products) + len(others)
    scratch = (
        [plgpu.SMEM((9 * PLANE, p.kernels.shape[-1]), jnp.bfloat16, transforms=_TILED) for p in products],
        [tiling.slabs((workers, p.planes[0]), p.dilation) for p in products],
        [_tiles((workers,), PLANE) for _ in others],
        [_tiles((workers,), PLANE * planes) for planes in outputs],
        plgpu.Barrier(num_arrivals=len(products)),
        plgpu.Barrier(num_arrivals=copies, num_barriers=workers),
        plgpu.Barrier(num_barriers=workers),
    )
    results, totals = plgpu.kernel(
        body,
        out_type=(
            [jax.eval_shape(tiling.for_tiles, jax.ShapeDtypeStruct(shape, jnp.bfloat16)) for shape in shapes],
            jax.ShapeDtypeStruct((tiling.batch, max(sums, 1), stride, PLANE), jnp.float32),
        ),
        scratch_types=[scratch],
        grid=(tiling.batch, tiling.blocks),
        grid_names=("image", "block"),
        num_threads=workers,
        thread_name="worker",
        compiler_params=_OPTIONS,
    )(
        [tiling.for_slabs(p.x) for p in products],
        [jax.lax.collapse(p.kernels, 1, 4) for p in products],
        [tiling.for_tiles(x) for x in others],
        list(vectors),
    )
    return [x.reshape(shape) for x, shape in zip(results, shapes, strict=True)], totals[:, :sums].sum(axis=2)


def _in_registers(x: Tile) -> Tile:
    return plgpu.layout_cast(x, plgpu.Layout.WGMMA)


@functools.partial(jax.jit, static_argnames=("channels", "dilation"))
def kernel_gradient(x: Planes, gradient: Planes, channels: int, dilation: int = 1) -> Kernels:
    """`planes.kernel_gradient`. One warpgroup keeps the copies ahead, and three each sum the taps of one slab."""
    tiling, stages = _Tiling.of(x, [dilation]), _STAGES
    chunks = -(-channels // _PIXELS)  # The tensor cores take 64 rows, here channels. Those past the end read as zeros.

    def body(source: Ref, gradients: Ref, result: Ref, slabs: Ref, tiles: Ref, full: Ref, empty: Ref) -> None:
        image, block, worker = map(jax.lax.axis_index, ("image", "block", "worker"))
        steps = _steps(tiling, block, tiling.blocks)

        @pl.when(worker == 3)
        def _() -> None:
            @pl.loop(0, steps)
            def _(number: Array) -> None:
                index, slot = block + number * tiling.blocks, jax.lax.rem(number, stages)
                pl.when(number >= stages)(lambda: plgpu.barrier_wait(empty.at[slot]))
                tiling.load_slabs(source, slabs[0].at[slot], full.at[slot], image, index, plane=0, dilation=dilation)
                for chunk in range(chunks):
                    # A traced start, since Pallas refuses a constant slice that runs past the end.
                    part = tiling.tile(gradients, image, index).at[:, :, pl.ds(0 * slot + chunk * _PIXELS, _PIXELS)]
                    plgpu.copy_gmem_to_smem(part, tiles[0].at[slot, chunk], full.at[slot])

        def accumulate(totals: Sequence[Ref]) -> None:
            places = list(itertools.product(range(3), range(chunks)))

            @pl.loop(0, steps)
            def _(number: Array) -> None:
                slot = jax.lax.rem(number, stages)
                plgpu.barrier_wait(full.at[slot])
                for total, (row, chunk) in zip(totals, places, strict=True):
                    taps = tiling.tap(slabs[1].at[slot, worker], row, dilation)
                    plgpu.wgmma(total, tiles[1].at[slot, chunk].transpose((1, 0)), taps)
                plgpu.wgmma_wait(0)
                pl.when(number + stages < steps)(lambda: plgpu.barrier_arrive(empty.at[slot]))

            for total, (row, chunk) in zip(totals, places, strict=True):
                result[image, block, row, worker, pl.ds(chunk * _PIXELS, _PIXELS)] = total[...]

        shapes = [plgpu.ACC((_PIXELS, PLANE), jnp.float32)] * (3 * chunks)
        pl.when(worker < 3)(lambda: pl.run_scoped(accumulate, shapes))

    parts = plgpu.kernel(
        body,
        out_type=jax.ShapeDtypeStruct((tiling.batch, tiling.blocks, 3, 3, chunks * _PIXELS, PLANE), jnp.float32),
        scratch_types=[
            tiling.slabs((stages,), dilation),
            _tiles((stages, chunks), _PIXELS),
            plgpu.Barrier(num_arrivals=3 * len(tiling.bands(dilation)) + chunks, num_barriers=stages),
            plgpu.Barrier(num_arrivals=3, num_barriers=stages),
        ],
        grid=(tiling.batch, tiling.blocks),
        grid_names=("image", "block"),
        num_threads=4,
        thread_name="worker",
        compiler_params=_OPTIONS,
    )(tiling.for_slabs(x), tiling.for_tiles(gradient))
    return parts[..., :channels, :].sum(axis=1).mT.astype(jnp.bfloat16)
