"""Compiles one program with XLA's GPU compiler, for a GPU that is not here. test_gpu_compiler.py runs it.

python compile_for_gpu.py PROGRAM GPU COUNT OUT
"""

import json
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lipnets import config as configs
from lipnets import data
from lipnets.certification import crown, propagation
from lipnets.images.task import ImageTask
from lipnets.ops import cuda, dispatch, ffi, xla
from lipnets.ops.cuda.launches import Kernels
from lipnets.training import loop

# From NVIDIA's data sheets.
GPUS = {
    "rtx3090": dict(
        major=8, minor=6, cores=82, threads=1536, shared=100 << 10, bandwidth=936, l2=6, memory=24
    ),
    "h100": dict(
        major=9, minor=0, cores=132, threads=2048, shared=228 << 10, bandwidth=3350, l2=50, memory=80
    ),
}


def target(major, minor, cores, threads, shared, bandwidth, l2, memory):
    """A GpuTargetConfigProto."""
    return f"""
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} }}
            core_count: {cores} fpus_per_core: 128 clock_rate_ghz: 1.7
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {threads}
            block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
            registers_per_core_limit: 65536 registers_per_block_limit: 65536
            shared_memory_per_block: 49152 shared_memory_per_block_optin: {shared - 1024}
            shared_memory_per_core: {shared} l2_cache_size: {l2 << 20}
            memory_bandwidth: {bandwidth * 10**9} device_memory_size: {memory << 30}
        }}
        platform_name: "CUDA"
        dnn_version_info {{ major: 9 minor: 12 }}
    """


def tiny_imagenet():
    config = configs.load("tinyimagenet", {})
    size = config.train.batch_size
    images = np.random.default_rng(0).integers(0, 256, (size, 64, 64, 3), np.uint8)
    return ImageTask(config, data.from_arrays(images, np.arange(size) % 200))


def placed(tree, mesh, *axes):
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree)


def step(mesh):
    """As `pmap` wraps it, which itself takes no absent devices."""
    task, spec = tiny_imagenet(), PartitionSpec(loop.AXIS)
    state = jax.eval_shape(partial(loop.new_state, task))
    state = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((mesh.size, *leaf.shape), leaf.dtype), state)
    batch = jax.tree.map(lambda leaf: leaf.reshape(mesh.size, -1, *leaf.shape[2:]), task.batch(0))

    def on_one_device(*shards):
        results = loop._step(task, *jax.tree.map(lambda leaf: leaf[0], shards))
        return jax.tree.map(lambda leaf: leaf[None], results)

    mapped = jax.shard_map(on_one_device, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return jax.jit(mapped, donate_argnums=0).lower(*placed((state, batch), mesh, loop.AXIS))


def certificates(mesh):
    """The prediction, and all that each method runs on the device."""
    task = tiny_imagenet()

    def everything(variables, x, labels, eps):
        given = task.model, variables, x, labels, eps
        gaps, features = propagation.interval(*given, limits=(0.0, 1.0), keep_features=True)
        slopes = crown._search(task.model, variables, *features, labels, labels + 1)
        return task.model.apply(variables, x), propagation.margin(*given), gaps, slopes

    block = np.zeros((256, 64, 64, 3), np.float32), np.zeros(256, np.int32), np.zeros(256, np.float32)
    return jax.jit(everything).lower(*placed((jax.eval_shape(task.init, jax.random.key(0)), *block), mesh))


def main(program, gpu, count, out):
    jax.devices()  # loads the plugin
    cuda._register(ffi.load_library("_cuda_launcher"))
    backend = Kernels(cuda.TARGET).backend()
    dispatch.LOADERS["cuda"] = lambda: backend
    xla.CPU_BLOCK_PAIRS = xla.ACCELERATOR_BLOCK_PAIRS
    topology = topologies.get_topology_desc(
        gpu, "cuda", target_config=target(**GPUS[gpu]), topology=f"1x1x{count}"
    )
    compiled = globals()[program](Mesh(topology.devices, loop.AXIS)).compile()
    memory = compiled.memory_analysis()
    total = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    Path(out).write_text(json.dumps({"hlo": compiled.as_text(), "bytes": total - memory.alias_size_in_bytes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
