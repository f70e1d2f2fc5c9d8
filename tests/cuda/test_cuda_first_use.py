"""The check on first use, and the fall-back. Two CPU devices pose as GPUs, on the emulated driver."""

import functools
import logging
import re
import shlex
import sys
from types import SimpleNamespace

import cuda_emulation
import jax
import numpy as np
import pytest

from lipnets import ops
from lipnets.errors import UserError
from lipnets.ops import cuda, dispatch, ffi, nvidia_driver, self_check
from lipnets.ops.cuda import nvrtc

X, W = np.float32([[[3, 4]], [[5, 12]]]), np.zeros((1, 2), np.float32)
FIND_FAULT, CAPABILITY, CUDA_MAJOR = self_check.find_fault, cuda._capability, cuda._cuda_major


@pytest.fixture(autouse=True)
def fresh_gpus(monkeypatch):
    cuda_emulation.register()
    monkeypatch.delenv("LIPNETS_BACKEND", raising=False)
    monkeypatch.setenv("LIPNETS_CACHE", str(cuda_emulation.CACHE))
    monkeypatch.setattr(nvidia_driver, "identity", lambda: None)  # so nothing is remembered
    monkeypatch.setattr(dispatch, "KERNELS", {"cpu": "cuda"})
    monkeypatch.setattr(dispatch, "_warn_once", functools.cache(dispatch._warn_once.__wrapped__))
    monkeypatch.setattr(cuda, "_outcome", functools.cache(cuda._outcome.__wrapped__))
    monkeypatch.setattr(cuda, "DRIVER", cuda_emulation.driver())
    monkeypatch.setattr(cuda, "_devices", jax.local_devices)
    monkeypatch.setattr(cuda, "_capability", cuda_emulation.capability)
    monkeypatch.setattr(cuda, "_cuda_major", lambda _: cuda_emulation.CUDA_MAJOR)
    monkeypatch.setattr(cuda, "_register", lambda _: None)
    monkeypatch.setattr(self_check, "find_fault", functools.partial(FIND_FAULT, shape=(37, 40, 20)))
    monkeypatch.setattr(logging.getLogger("lipnets"), "propagate", True)
    yield
    cuda_emulation.launcher().lipnets_cuda_open_driver(cuda_emulation.driver().encode())
    cuda_emulation.use(cuda_emulation.ptx())


def norms_under_pmap():
    return np.asarray(jax.pmap(lambda x: ops.lp_distance(x, W, 2))(X)).ravel()


def the_warning(caplog):
    """Checks that the plain back end takes over."""
    np.testing.assert_allclose(norms_under_pmap(), [5, 13], rtol=1e-6)
    assert ops.default_backend() == "xla"
    (warning,) = caplog.messages
    with pytest.raises(UserError) as refusal:
        ops.lp_distance(X[0], W, 2, backend="cuda")
    assert str(refusal.value) in warning
    return warning


@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_every_device_loads_and_checks_every_kernel_once_even_inside_a_pmap_trace(whole, monkeypatch, caplog):
    if whole:
        monkeypatch.setattr(self_check, "find_fault", FIND_FAULT)
    jax.eval_shape(jax.pmap(lambda x: ops.lp_distance(x, W, 2)), X)
    with cuda_emulation.settings() as state:
        assert state.loaded[:2] == [cuda_emulation.ptx().count(b".entry")] * 2
        np.testing.assert_allclose(norms_under_pmap(), [5, 13], rtol=1e-6)
        assert state.counts.launches == 4  # the kernels for a finite and an infinite p, on each device
    assert ops.default_backend() == "cuda"
    assert not caplog.messages


def test_a_passed_check_is_remembered_for_that_gpu_driver_and_build(monkeypatch, tmp_path):
    image, checked = cuda_emulation.ptx(), []
    monkeypatch.setenv("LIPNETS_CACHE", str(tmp_path))

    def first_use(gpus="GPU-1, 580.65", image=image, faults=(None, None)):
        """The devices that a new process checks."""
        monkeypatch.setattr(nvidia_driver, "identity", lambda: [gpus])
        monkeypatch.setattr(nvrtc.Compiler, "kernels", lambda *_: image)
        monkeypatch.setattr(self_check, "find_fault", lambda _, on: checked.append(on.id) or faults[on.id])
        checked.clear()
        assert isinstance(cuda._outcome.__wrapped__(), str) == any(faults)
        return sorted(checked)

    assert first_use(faults=(None, "wrong")) == [0, 1]
    assert first_use() == [1]
    with cuda_emulation.settings() as state:
        state.loaded[:2] = 0, 0
        assert first_use() == []
        assert (state.loaded[:2], state.counts.launches) == ([image.count(b".entry")] * 2, 0)
    for change in {"gpus": "GPU-1, 580.95"}, {"gpus": "GPU-2, 580.65"}, {"image": b"// later\n" + image}:
        assert first_use(**change) == [0, 1]


def test_no_launch_is_given_one_array_to_write_twice():
    forward = functools.partial(cuda_emulation.load().lp_forward, keep_in=None, keep_out=None, group_size=32)
    traced = jax.make_jaxpr(forward)(X[0], W, np.float32(8))
    launches = [equation for equation in traced.eqns if equation.primitive.name == "ffi_call"]
    for launch in launches:
        written = [launch.invars[operand].aval for operand, _ in launch.params["input_output_aliases"]]
        assert len(set(written)) == len(written) > 1  # XLA merges equal arrays
    assert len(launches) == 2


def test_a_fault_on_the_second_device_alone_is_found(caplog):
    with cuda_emulation.settings(broken_device=2):
        assert re.search("number 1: .*lp_values: launch failure", the_warning(caplog))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"lg2.approx", b"ex2.approx", "the Lp distance at p = 1.5 is wrong"),
        (b".target", b"", "invalid image"),
    ],
)
def test_wrong_code_is_found(old, new, cause, monkeypatch, caplog):
    wrong = cuda_emulation.ptx().replace(old, new)
    monkeypatch.setattr(nvrtc.Compiler, "kernels", lambda *_: wrong)
    assert cause in the_warning(caplog)


PIP = f"{shlex.quote(sys.executable)} -m pip install"


@pytest.mark.parametrize(
    ("name", "value", "mend"),
    [
        ("DRIVER", "libabsent.so", "sudo ldconfig"),
        ("_cuda_major", lambda _: 99, f"{PIP} --force-reinstall 'nvidia-cuda-nvrtc==99.*'"),
        ("_capability", lambda _: 60, "choose it with CUDA_VISIBLE_DEVICES."),
    ],
    ids=["no driver", "no NVRTC", "a P100"],
)
def test_a_missing_part_is_named_with_its_mend(name, value, mend, monkeypatch, caplog):
    monkeypatch.setattr(cuda, name, value)
    assert the_warning(caplog).endswith(mend)


def test_a_gpu_without_the_launcher_is_told_how_to_build_it(monkeypatch, caplog):
    monkeypatch.setattr(ffi, "load_library", lambda _, load=ffi.load_library: load("absent"))
    warning = the_warning(caplog)
    assert f"{PIP} --force-reinstall" in warning
    assert shlex.split(warning)[-1] == str(cuda_emulation.ROOT)


def test_a_real_devices_description_is_understood():
    client = SimpleNamespace(platform_version="PJRT C API\ncuda 12090")
    device = SimpleNamespace(compute_capability="10.0", client=client)
    assert (CAPABILITY(device), CUDA_MAJOR(device)) == (100, 12)


def test_without_a_gpu_nothing_is_even_opened(monkeypatch, caplog):
    monkeypatch.setattr(dispatch, "KERNELS", {"cuda": "cuda"})
    monkeypatch.setattr(cuda, "_devices", list)
    monkeypatch.setattr(cuda, "_prepare", pytest.fail)
    assert ops.default_backend() == "xla"
    assert not caplog.messages
    with pytest.raises(UserError, match="JAX sees none"):
        ops.lp_distance(X[0], W, 2, backend="cuda")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operation", "result", "factor", "name"),
    [
        ("lp_forward", 0, 1 + 1e-4, "the Lp distance"),
        ("lp_backward", 0, 1.01, "the gradient in x of the Lp"),
        ("lp_backward", 1, 1.01, "the gradient in w of the Lp"),
        ("sort_forward", 0, 1 + 1e-6, "the sort distance"),
        ("sort_backward", 0, 1.01, "the gradient in x of the sort"),
        ("sort_backward", 1, 1.01, "the gradient in w of the sort"),
        ("sort_bounds", 0, 1 + 1e-6, "the sort distance"),
        ("sort_bounds", 1, 1 - 1e-6, "the sort distance"),
        ("sparse_lp_forward", 0, 1 + 1e-4, "the sparse Lp distance"),
        ("sparse_lp_backward", 0, 1.01, "the gradient in x of the sparse Lp"),
        ("sparse_sort_backward", 1, 1.01, "the gradient in w of the sparse sort"),
        ("sparse_sort_bounds", 1, 1 - 1e-6, "the sparse sort distance"),
    ],
)
def test_a_small_error_in_any_result_is_found(operation, result, factor, name):
    right = cuda_emulation.load()

    def wrong(*args, **options):
        results = list(getattr(right, operation)(*args, **options))
        results[result] *= factor
        return results

    assert self_check.find_fault(right._replace(**{operation: wrong}), jax.devices()[0]).startswith(name)
