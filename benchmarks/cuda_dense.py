"""The baseline of cuda_counts.py: the Lp kernels of commit 396b57a, which skip nothing.

Their source comes from git. Only the launches, as for an RTX 3090, are spelled out again here.
"""

import subprocess
from pathlib import Path
from typing import Any

from jax import numpy as jnp

from lipnets.ops.cuda import nvrtc
from lipnets.ops.cuda.launches import Kernels
from lipnets.ops.cuda.tiles import Sizes, poison_of
from lipnets.ops.ffi import floats
from lipnets.ops.xla import in_order

COMMIT = "396b57a"
RESIDENT_BLOCKS = 82 * 3
ENTRIES = b"""
#define __global__ __device__ __forceinline__
#define __launch_bounds__(...)
#include "lp.cuh"
using namespace lipnets::cuda;
struct Sizes { int batch, group_size, d_in, kept_in, d_out, kept_out, first_tile, splits, copies; };
#define KERNEL(name, ...) extern "C" __attribute__((global)) void name(Sizes n, const float* x, \\
    const float* w, const float* p, const int* keep_in, const int* keep_out, const float* poison, __VA_ARGS__)
#define AXES {n.d_in, n.kept_in, keep_in}, {n.d_out, n.kept_out, keep_out}
#define LAYER {n.batch, n.group_size, AXES, w, poison}
#define ROUND {n.first_tile, ceil_div(n.kept_in, kThreads), n.splits}
KERNEL(dense_values, float* y, int* saved) { lp_forward_kernel(LAYER, {{x}}, p, y, saved); }
KERNEL(dense_gradients, const int* saved, const float* g, float* partial, float* dw) {
  lp_backward_kernel(LAYER, x, p, saved, {g, partial, dw, n.copies, partial}, ROUND);
}
KERNEL(dense_gather, float* partial, float* dx) { lp_gather_kernel(LAYER, p, {0, dx, 0, 0, partial}, ROUND); }
"""


def ptx(compiler: nvrtc.Compiler, architecture: str) -> bytes:
    texts = {"cuda_runtime.h": b"", "cstdint": b"using int32_t = int; using int64_t = long long;"}
    for name in "device.cuh", "launch.h", "lp.cuh", "power.cuh", "sweep.cuh":
        command = ["git", "show", f"{COMMIT}:lipnets/ops/cuda_src/{name}"]
        text = subprocess.check_output(command, cwd=Path(__file__).parent)
        # The emulation has no calls, and no types below 32 bits.
        texts[name] = text.replace(b"__noinline__", b"__forceinline__").replace(b"bool kept", b"int kept")
    return compiler.compile(texts | {nvrtc.MAIN: ENTRIES}, architecture).code


class DenseKernels(Kernels):
    def lp_forward(self, x: Any, w: Any, p: Any, keep_in: Any, keep_out: Any, *, group_size: int) -> Any:
        n = Sizes.of(x, w, keep_in, keep_out, group_size)
        layer = x, w, p, in_order(keep_in, n.d_in), in_order(keep_out, n.d_out), poison_of(w, x)
        y, blocks = jnp.zeros((n.batch, n.d_out)), n.tiles * -(-n.kept_out // 64)
        y, saved = self.launch("dense_values", blocks, n, layer, (y, jnp.zeros((2, *y.shape), jnp.int32)))
        y, saved = self.launch("max_values", blocks, n, layer, (y, saved))
        return y, (layer, saved)

    def lp_backward(self, *operands: Any, group_size: int, need_dx: bool, need_dw: bool) -> Any:
        x, w, p, keep_in, keep_out, (layer, saved), g = operands
        n = Sizes.of(x, w, keep_in, keep_out, group_size)
        strips = -(-n.kept_in // 128)
        copies = max(1, min(n.tiles, 1024 // strips, 2**24 // w.size))
        splits = max(1, min(RESIDENT_BLOCKS // copies // strips, -(-n.kept_out // 32)))
        dx, dw = jnp.zeros_like(x), jnp.zeros((copies, *w.shape))
        for first in range(0, n.tiles, copies):
            this, columns = n._replace(ranks=first, splits=splits), min(copies, n.tiles - first) * strips
            results = floats(need_dx * columns * splits, 32, 128), dw
            partial, dw = self.launch("dense_gradients", columns * splits, this, (*layer, saved, g), results)
            if need_dx:
                (dx,) = self.launch("dense_gather", columns * 32, this, (*layer, partial), [dx])
        return self.scatter(n, (p, None, saved, g), dx if need_dx else None, dw.sum(axis=0))
