"""Each way to install, into a clean environment outside the checkout. These need a package index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# What users lack: the tests' own JAX settings.
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "LIPNETS_", "PYTHON"))}


def run(*command, cwd, **variables):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=CLEAN | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def install_and_use(folder, *requirements, python=sys.executable, **variables):
    """Returns the kernels that trained and certified, and all that the commands printed."""
    run(python, "-m", "venv", "env", cwd=folder)
    pip, lipnets = (folder / "env" / "bin" / name for name in ("pip", "lipnets"))
    try:
        run(pip, "install", "--quiet", "--no-compile", *requirements, cwd=folder, **variables)
        short = ("--config.model.width=64", "--config.train.epochs=2")
        printed = run(lipnets, "train", "--config", "quickstart", "--workdir", "run", *short, cwd=folder)
        printed += run(lipnets, "certify", "run", "--limit=200", "--out=out", cwd=folder)
        printed += run(lipnets, "train", "--config", "ernn_nodes", "--config.train.epochs=1", cwd=folder)
        printed += run(lipnets, "info", cwd=folder)
    finally:
        shutil.rmtree(folder / "env")  # a gigabyte each
    reports = [json.loads((folder / name / "report.json").read_text()) for name in ("run", "out")]
    assert min(report["certified_accuracy"] for report in reports) > 0.3
    return {report["backend"] for report in reports}, " ".join(printed.split())


def test_the_wheel_on_the_lowest_versions(built, tmp_path):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(">=" in line for line in needed)
    lowest = [line.replace(">=", "==") for line in needed]
    assert install_and_use(tmp_path, built["wheel"], *lowest)[0] == {"cpu"}


def test_the_sdist_on_python_3_12_with_jax_0_11(built, tmp_path):
    python = shutil.which("python3.12")
    if python and subprocess.run([python, "-V"], cwd=tmp_path, capture_output=True).returncode:
        python = None  # a version manager's stand-in
    if not python and shutil.which("micromamba"):
        run(
            "micromamba",
            "create",
            "-y",
            "-p",
            tmp_path / "base",
            "-c",
            "conda-forge",
            "python=3.12",
            cwd=tmp_path,
        )
        python = tmp_path / "base" / "bin" / "python"
    if not python:
        pytest.skip("needs python3.12 or micromamba")
    kernels, printed = install_and_use(tmp_path, built["sdist"], "jax==0.11.*", python=python)
    assert kernels == {"cpu"}
    assert "python 3.12" in printed


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_each_python_has_one_jaxlib_to_build_on(python, tmp_path):
    needed = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    )
    (pin,) = (r for r in needed if r.name == "jaxlib" and r.marker.evaluate({"python_version": python}))
    options = "--no-deps", "--only-binary=:all:", f"--python-version={python}"
    run(sys.executable, "-m", "pip", "download", *options, f"jaxlib{pin.specifier}", cwd=tmp_path)
    assert len(list(tmp_path.glob("jaxlib-*.whl"))) == 1


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url(tmp_path):
    assert install_and_use(tmp_path, f"git+{ROOT.as_uri()}")[0] == {"cpu"}


def test_the_sdist_without_a_compiler(built, tmp_path):
    # A copy, so that pip cannot reuse a wheel that it has built from the same path.
    sdist = shutil.copy(built["sdist"], tmp_path)
    kernels, printed = install_and_use(tmp_path, sdist, CXX=str(tmp_path / "no-compiler"))
    assert kernels == {"xla"}
    assert "C++17 compiler" in printed
