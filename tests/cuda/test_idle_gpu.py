"""What is installed for a driver, and what is said of a GPU that JAX leaves idle. nvidia-smi is a script."""

import functools
import logging
import os
import shlex
import subprocess
import sys

import jax
import pytest
from cuda_emulation import ROOT

from lipnets import ops
from lipnets.cli import info
from lipnets.ops import dispatch, remedies

PIP = f"{shlex.quote(sys.executable)} -m pip"
INSTALL = {cuda: f"{PIP} install 'jax[cuda{cuda}]=={jax.__version__}'" for cuda in (12, 13)}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def make(driver, *capabilities):
        answers = {"driver_version,name": f"{driver}, NVIDIA A, B\n" * len(capabilities)}
        if capabilities and float(driver[:3]) >= 510:
            answers["compute_cap"] = "".join(f"{each}\n" for each in capabilities)
        cases = "".join(f"--query-gpu={query}) printf '{text}';; " for query, text in answers.items())
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {cases}*) exit 2;; esac\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in "CUDA_EXTRA", "MAKEFLAGS", "JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(remedies, "idle_gpu", functools.cache(remedies.idle_gpu.__wrapped__))
    monkeypatch.setattr(dispatch, "_warn_once", functools.cache(dispatch._warn_once.__wrapped__))
    monkeypatch.setattr(logging.getLogger("lipnets"), "propagate", True)
    return make


@pytest.mark.parametrize(
    ("gpus", "wanted"),
    [
        (("580.65.06", "9.0"), "-e '.[dev,cuda13]'"),
        (("590.44", "12.0", "7.5"), "-e '.[dev,cuda13]'"),
        (("580.65.06", "8.6", "7.0"), "-e '.[dev,cuda12]'"),
        (("575.57.08", "9.0"), "-e '.[dev,cuda12]'"),
        (("470.256.02", "7.0"), "-e '.[dev,cuda12]'"),
        (("580.65.06",), "-r requirements.txt"),
    ],
)
def test_make_installs_the_extra_that_the_driver_can_run(machine, gpus, wanted):
    machine(*gpus)
    command = ["make", "--dry-run", "--always-make", "install", f"PYTHON={sys.executable}"]
    assert f"pip install --quiet {wanted}\n" in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.mark.parametrize(
    ("driver", "plugins", "variables", "mend"),
    [
        ("580.1", {}, {}, INSTALL[13]),
        ("550.1", {}, {}, INSTALL[12]),
        ("470.1", {}, {}, f"525 or later, then run: {INSTALL[12]}"),
        ("550.1", {13: "1"}, {}, f"{PIP} uninstall --yes jax-cuda13-plugin && {INSTALL[12]}"),
        ("580.1", {13: "older than jaxlib"}, {}, INSTALL[13]),
        ("580.1", {12: "1"}, {"JAX_PLATFORMS": "cpu"}, "unset JAX_PLATFORMS"),
        ("580.1", {13: "1"}, {"CUDA_VISIBLE_DEVICES": ""}, "unset CUDA_VISIBLE_DEVICES"),
        ("580.1", {13: "1"}, {"LD_LIBRARY_PATH": "/old"}, "unset LD_LIBRARY_PATH"),
        ("580.1", {13: "1"}, {}, "print(jax.devices())'"),
    ],
)
def test_an_idle_gpu_gets_one_warning_with_its_mend_and_info_says_the_same(
    machine, driver, plugins, variables, mend, monkeypatch, caplog, capsys
):
    machine(driver, "8.6")
    versions = {f"jax-cuda{cuda}-plugin": version for cuda, version in plugins.items()} | {"jaxlib": "1"}
    monkeypatch.setattr(remedies, "_version", versions.get)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ops.default_backend()
    info.main([])
    (warning,) = caplog.messages
    assert "NVIDIA A, B" in warning
    assert warning.endswith(mend)
    assert warning in capsys.readouterr().out


def test_without_a_gpu_nothing_is_said(machine, caplog):
    machine("580.1")
    ops.default_backend()
    assert not caplog.messages
