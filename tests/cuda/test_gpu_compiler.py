"""Reads what XLA's real GPU compiler makes of the main config. It needs a package index, but no GPU."""

import collections
import functools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jaxlib
import pytest
from cuda_emulation import CACHE

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="CUDA needs Linux")]

PACKAGES = [f"jax-cuda13-{part}=={jaxlib.__version__}" for part in ("pjrt", "plugin")]
PACKAGES += ["nvidia-cuda-nvcc==13.*", "nvidia-nvvm==13.*", "nvidia-cuda-nvrtc==13.*"]


@pytest.fixture(scope="module")
def cuda13():
    """JAX's GPU plugin and CUDA's compilers, but none of the gigabytes that only running needs."""
    folder = CACHE / f"plugin-{jaxlib.__version__}"
    if not (folder / "whole").exists():
        options = "--quiet", "--no-deps", "--upgrade", "--target", folder
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *PACKAGES], check=True)
        (folder / "whole").touch()
    return folder


@pytest.fixture(scope="module")
def compiled(cuda13, tmp_path_factory):
    @functools.cache
    def compile_for(program, gpu, count=1, backend=""):
        out = tmp_path_factory.mktemp("xla")
        flags = f"--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={cuda13}/nvidia/cu13 --xla_dump_to={out}"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(cuda13), "XLA_FLAGS": flags}
        script = Path(__file__).with_name("compile_for_gpu.py")
        command = [sys.executable, script, program, gpu, str(count), out / "result.json"]
        subprocess.run(command, env=environment | {"LIPNETS_BACKEND": backend}, check=True)
        result = SimpleNamespace(**json.loads((out / "result.json").read_text()))
        result.ptx = "".join(path.read_text() for path in out.glob("*.ptx"))
        result.kernels = collections.Counter(re.findall(r'kernel = \\?"(\w+)', result.hlo))
        print(program, gpu, count, backend, f"{result.bytes / 1e9:.1f} GB")
        return result

    return compile_for


@pytest.mark.parametrize(("gpu", "count"), [("rtx3090", 1), ("h100", 8)])
def test_the_step_calls_the_kernels_has_no_float_atomics_and_fits_24_gb(compiled, gpu, count):
    step = compiled("step", gpu, count)
    each_layer = dict.fromkeys(["lp_values", "max_values", "lp_gradients", "scatter_dw"], 5)
    assert step.kernels == each_layer | {"scatter_dx": 4}
    # Counting the masks' survivors adds integers, whose order cannot matter. A swap could hide a float sum.
    atomics = set(re.findall(r"\b(?:atom|red)\.[\w.:]+", step.ptx))
    assert atomics
    assert all(re.search(r"\.add\.[us]32$", atomic) for atomic in atomics), atomics
    assert ("all-reduce" in step.hlo) == (count > 1)
    assert " conditional(" not in step.hlo
    assert 2e9 < step.bytes < 24e9  # the weights and Adam's moments alone take 2 GB


@pytest.mark.parametrize("gpu", ["rtx3090", "h100"])
def test_no_certificate_multiplies_in_tf32(compiled, gpu):
    certificates = compiled("certificates", gpu)
    assert set(certificates.kernels) == {"max_values", "max_reach", "top_values", "top_reach"}
    products = [line for line in certificates.hlo.splitlines() if re.search(r' dot\(|"__cublas', line)]
    assert products
    assert [line for line in products if not re.search(r'highest"?, ?"?highest', line, re.IGNORECASE)] == []
    assert "tf32" not in certificates.ptx
    assert certificates.bytes < 24e9


def test_training_does_multiply_in_tf32_so_it_would_be_seen(compiled):
    assert "tf32" in compiled("step", "rtx3090", 1).ptx


def test_the_fallback_branches_once_a_pass_and_fits_24_gb(compiled):
    step = compiled("step", "rtx3090", backend="xla")
    assert not step.kernels
    entry = step.hlo[step.hlo.index("\nENTRY") :]
    assert entry.count(" conditional(") == step.hlo.count(" conditional(") == 10  # so none is in a loop
    assert step.bytes < 24e9


def test_the_nvrtc_of_cuda_13_is_found_and_compiles_the_kernels(cuda13, monkeypatch):
    from lipnets.ops.cuda import nvrtc

    monkeypatch.syspath_prepend(cuda13)
    compiler = nvrtc.Compiler(13)
    assert compiler.kernels(90).startswith(b"\x7fELF")
    with pytest.raises(nvrtc.CompileError, match=r"compute capability 7\.0"):
        compiler.kernels(70)
