"""Compiles the real kernels, and lowers whole training steps for CUDA. Neither needs a GPU."""

import math
import re
import subprocess
from pathlib import Path

import cuda_emulation
import jax
import numpy as np
import pytest

from lipnets import config as configs
from lipnets import data
from lipnets.images.task import ImageTask
from lipnets.ops import cuda, dispatch, xla
from lipnets.ops.cuda import nvrtc
from lipnets.ops.cuda.launches import Kernels
from lipnets.training import loop


@pytest.mark.slow
@pytest.mark.parametrize("capability", [70, 75, 80, 86, 89, 90, 100, 120])
def test_the_kernels_compile_to_machine_code_with_their_arrays_in_registers(capability):
    compiler = cuda_emulation.compiler()
    image = compiler.compile(nvrtc.sources(), compiler.architecture(capability), "--ptxas-options=-v")
    assert image.code.startswith(b"\x7fELF")
    # An array that left the registers shows as a stack frame. The backward pass uses all 128 that its
    # threads can have, and on some GPUs parks a few numbers.
    frames = dict(re.findall(r"properties for (\w+)\D+(\d+) bytes stack frame", image.log))
    assert int(frames.pop("lp_gradients")) <= 48
    assert set(frames.values()) == {"0"}
    assert max(map(int, re.findall(r"(\d+) bytes smem", image.log))) <= 2**15  # more halves a T4's L1 cache


def test_the_kernels_have_no_atomics_and_those_of_certificates_only_exact_roundings():
    _, *entries = re.split(r"\.entry (\w+)", cuda_emulation.ptx().decode())
    for name, code in zip(entries[::2], entries[1::2], strict=True):
        assert not re.search(r"\b(atom|red)\.", code)
        assert bool(re.search(r"\.(approx|ftz|full)\b", code)) == ("lp_" in name)
    assert len(entries) > 4


@pytest.mark.slow
@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
def test_the_launcher_serves_four_devices_and_a_failing_driver_under_a_sanitizer(sanitizers, tmp_path):
    cuda_emulation.compiler()  # skips where the launcher is not built
    flags = f"-std=c++17 -pthread -rdynamic -fsanitize={sanitizers} -fno-sanitize-recover=all".split()
    folders = "-I", nvrtc.SOURCE, "-isystem", jax.ffi.include_dir()
    source, program = Path(__file__).with_name("check_launcher.cc"), tmp_path / "check"
    subprocess.run(["g++", *flags, *folders, source, "-o", program, "-ldl"], check=True)
    assert subprocess.check_output(program) == b"1200\n"


@pytest.fixture
def small_source(tmp_path, monkeypatch):
    """A source that compiles at once, and a cache of its own."""
    monkeypatch.setattr(nvrtc, "SOURCE", tmp_path)
    monkeypatch.setenv("LIPNETS_CACHE", str(tmp_path / "cache"))
    (tmp_path / nvrtc.MAIN).write_text('#include "a.cuh"\nextern "C" __global__ void f(int* x) { *x = kA; }')
    (tmp_path / "a.cuh").write_text("constexpr int kA = 1234;")
    return tmp_path


def test_the_cache_serves_only_whole_code_for_this_source_and_gpu(small_source, monkeypatch):
    compiler = cuda_emulation.compiler()
    code = compiler.kernels(86)
    with monkeypatch.context() as patch:
        patch.setattr(compiler, "compile", pytest.fail)
        assert compiler.kernels(86) == code
    (cached,) = (small_source / "cache" / "kernels").iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert compiler.kernels(86) == code != compiler.kernels(90)
    assert b"1234" in compiler.kernels(990)
    (small_source / "a.cuh").write_text("constexpr int kA = 5678;")
    assert b"5678" in compiler.kernels(990)


def test_a_cache_that_cannot_be_written_is_done_without(small_source):
    (small_source / "cache").touch()
    assert cuda_emulation.compiler().kernels(86).startswith(b"\x7fELF")


def test_a_compile_error_is_quoted(small_source):
    (small_source / "a.cuh").write_text("")
    with pytest.raises(nvrtc.CompileError, match='"kA" is undefined'):
        cuda_emulation.compiler().kernels(86)


def traced_step(name, overrides, shape, classes, devices):
    config = configs.load(name, overrides)
    size = config.train.batch_size
    images = np.random.default_rng(0).integers(0, 256, (size, *shape), np.uint8)
    task = ImageTask(config, data.from_arrays(images, np.arange(size) % classes))
    state = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((devices, *leaf.shape), leaf.dtype),
        jax.eval_shape(lambda: loop.new_state(task)),
    )
    batch = images.reshape(devices, -1, *shape), np.zeros((devices, size // devices), np.int32)
    return jax.jit(loop.compiled_step(task), donate_argnums=0).trace(state, batch)


def test_a_pmapped_step_lowered_for_cuda_calls_the_kernels(monkeypatch):
    backend = Kernels(cuda.TARGET).backend()
    monkeypatch.delenv("LIPNETS_BACKEND", raising=False)
    monkeypatch.setitem(dispatch.LOADERS, "cuda", lambda: backend)
    step = traced_step("mnist", {}, (28, 28, 1), 10, jax.local_device_count())
    text = step.lower(lowering_platforms=("cuda",)).as_text()
    assert set(re.findall(r"@(lipnets_\w+)", text)) == {cuda.TARGET}
    assert "lipnets_cuda" not in step.lower(lowering_platforms=("tpu",)).as_text()


@pytest.fixture
def plain_imagenet_step(monkeypatch):
    """The largest config's step on one accelerator without the kernels."""
    monkeypatch.setenv("LIPNETS_BACKEND", "xla")
    monkeypatch.setattr(xla, "CPU_BLOCK_PAIRS", xla.ACCELERATOR_BLOCK_PAIRS)
    return traced_step("imagenet64_2x", {}, (64, 64, 3), 1000, 1)


def test_the_plain_step_stores_nothing_larger_than_a_weight_matrix(plain_imagenet_step):
    text = plain_imagenet_step.lower(lowering_platforms=("cuda",)).as_text()
    sizes = {math.prod(map(int, shape.split("x"))) for shape in re.findall(r"tensor<([\dx]+)x[a-z]", text)}
    assert max(sizes) == 5120 * 60 * 60 * 3


@pytest.mark.slow
def test_the_plain_step_fits_24_gb(plain_imagenet_step):
    # The CPU compiler's buffer assignment stands in for a GPU's, so leave a wide margin.
    memory = plain_imagenet_step.lower().compile().memory_analysis()
    total = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    total -= memory.alias_size_in_bytes
    print(f"{total / 1e9:.1f} GB")
    assert total < 24e9 / 2
