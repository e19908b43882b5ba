"""Runs the Hopper kernels on NumPy arrays, a thread for each warpgroup.

Pallas's own interpreter lets no two references share memory. This checks indices, arithmetic and the order of barriers;
layouts and the hardware's asynchrony need a GPU.
"""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

_thread = threading.local()


class Ref:
    """A view of memory. Its slices may reach outside an array, where it reads as zeros."""

    def __init__(self, memory, places=None):
        self.memory = memory
        self.places = np.arange(memory.size).reshape(memory.shape) if places is None else places
        self.shape = self.places.shape

    @property
    def at(self):
        return _Indexer(self._part)

    def _part(self, index):
        places = self.places
        for axis, part in reversed(list(enumerate(index if isinstance(index, tuple) else (index,)))):
            if isinstance(part, range):
                inside = [0 <= i < places.shape[axis] for i in part]
                inside = np.reshape(inside, (-1,) + (1,) * (places.ndim - axis - 1))
                places = np.where(inside, places.take(part, axis, mode="clip"), -1)
            elif part is not Ellipsis:
                places = places[(slice(None),) * axis + (part if isinstance(part, slice) else int(part),)]
        return Ref(self.memory, places)

    def transpose(self, axes):
        return Ref(self.memory, self.places.transpose(axes))

    def __getitem__(self, index):
        places = self.at[index].places
        return np.where(places < 0, 0, self.memory.ravel()[places]).astype(self.memory.dtype)

    def __setitem__(self, index, value):
        places = self.at[index].places
        assert places.min() >= 0 and places.shape == value.shape
        self.memory.ravel()[places] = np.asarray(value)


class _Indexer:
    def __init__(self, function):
        self.function = function

    def __getitem__(self, index):
        return self.function(index)


class Barrier:
    def __init__(self, num_arrivals=1, num_barriers=0):
        self.needed, self.arrivals, self.waits, self.changed = num_arrivals, 0, {}, threading.Condition()
        parts = [Barrier(num_arrivals) for _ in range(num_barriers)]
        self.at = _Indexer(lambda index: parts[int(index)])

    def arrive(self):
        with self.changed:
            self.arrivals += 1
            self.changed.notify_all()

    def wait(self):
        phase = self.waits[_thread.worker] = self.waits.get(_thread.worker, 0) + 1
        with self.changed:
            assert self.changed.wait_for(lambda: self.arrivals >= phase * self.needed, 60), "deadlock"
            assert self.arrivals < (phase + 1) * self.needed, "a phase was missed"


def _unwritten(shape, dtype, transforms=()):
    return Ref(np.full(shape, np.nan, dtype))


def _union(first, second):
    return first, Ref(first.memory.reshape(second.shape))


def _copy(source, target, barrier=None):
    target[...] = source[...]
    if barrier:
        barrier.arrive()


def _multiply(total, a, b):
    total[...] += a[...].astype("f") @ b[...].astype("f")


def _kernel(body, *, out_type, scratch_types, grid, num_threads, **_):
    def work(refs, image, block, worker):
        _thread.image, _thread.block, _thread.worker = image, block, worker
        with jax.disable_jit():
            body(*refs)

    def run(*inputs):
        inputs = jax.tree.map(lambda x: Ref(np.array(x)), inputs)
        outputs = jax.tree.map(lambda x: _unwritten(x.shape, x.dtype), out_type)
        for place in itertools.product(*map(range, grid)):
            refs = [*inputs, *(outputs if isinstance(outputs, tuple) else [outputs])]
            refs += jax.tree.map(lambda make: make(), scratch_types)
            with ThreadPoolExecutor(num_threads) as pool:
                for job in [pool.submit(work, refs, *place, worker) for worker in range(num_threads)]:
                    job.result()
        return jax.tree.map(lambda ref: jnp.asarray(ref.memory), outputs)

    return run


def install(monkeypatch, kernels):
    def nothing(*_, **__):
        pass

    pallas = SimpleNamespace(
        ds=lambda start, size: range(int(start), int(start) + size),
        when=lambda condition: lambda function: function() if condition else None,
        loop=lambda start, stop: lambda function: [function(i) for i in range(start, int(stop))],
        run_scoped=lambda function, refs: function([make() for make in refs]),
    )
    mosaic = SimpleNamespace(
        kernel=_kernel,
        SMEM=lambda *arguments, **options: lambda: _unwritten(*arguments, **options),
        ACC=lambda shape, dtype: lambda: Ref(np.zeros(shape, dtype)),
        RefUnion=lambda first, second: lambda: _union(first(), second()),
        Barrier=lambda **options: lambda: Barrier(**options),
        Layout=kernels.plgpu.Layout,
        barrier_arrive=Barrier.arrive,
        barrier_wait=Barrier.wait,
        copy_gmem_to_smem=_copy,
        copy_smem_to_gmem=_copy,
        wgmma=_multiply,
        load=lambda ref, **_: ref[...],
        layout_cast=lambda x, _: x,
        commit_smem=nothing,
        wait_smem_to_gmem=nothing,
        wgmma_wait=nothing,
    )
    monkeypatch.setattr(kernels, "pl", pallas)
    monkeypatch.setattr(kernels, "plgpu", mosaic)
    monkeypatch.setattr(kernels, "_PROCESSORS", 2)  # So that each warpgroup has several tiles.
    monkeypatch.setattr(jax.lax, "axis_index", lambda name: np.int32(getattr(_thread, name)))
