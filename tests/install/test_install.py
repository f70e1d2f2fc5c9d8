"""Each way to install, into a clean environment outside the checkout. These need a package index."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXTRAS = "onnx", "tables"
# What users lack: the tests' own JAX settings.
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "LIPNETS_", "PYTHON"))}


def run(*command, cwd, code=0, **variables):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=CLEAN | variables, capture_output=True, text=True
    )
    assert done.returncode == code, (done.stdout + done.stderr)[-5000:]
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz"))}


def install_and_use(folder, source, *requirements, extras=EXTRAS, python=sys.executable, **variables):
    """Returns the kernels that trained and certified, and all that the commands printed."""
    run(python, "-m", "venv", "env", cwd=folder)
    pip, lipnets = (folder / "env" / "bin" / name for name in ("pip", "lipnets"))
    rows = "".join(
        f"{size},{'large' if size > 30 else 'small'}\n" for size in (7 * i % 61 for i in range(90))
    )
    (folder / "table.csv").write_text(f"size,kind\n{rows}")
    np.save(folder / "blank.npy", np.zeros((2, 28, 28, 1), np.uint8))
    table = "--config.data.dir=table.csv", "--config.table.target=kind", "--config.table.eps=1"
    optional = {
        "onnx": ("export", "run", "--out", "model.onnx"),
        "tables": ("train", "--config", "table", "--workdir", "table", *table),
    }
    try:
        ours = f"lipnets[{','.join(extras)}] @ {source}"
        run(pip, "install", "--quiet", "--no-compile", ours, *requirements, cwd=folder, **variables)
        short = ("--config.model.width=64", "--config.train.epochs=2")
        printed = run(lipnets, "train", "--config", "quickstart", "--workdir", "run", *short, cwd=folder)
        printed += run(lipnets, "certify", "run", "--limit=200", "--out=out", cwd=folder)
        assert len(run(lipnets, "predict", "run", "blank.npy", cwd=folder).split("\nblank.npy,")) == 3
        printed += run(lipnets, "train", "--config", "ernn_nodes", "--config.train.epochs=1", cwd=folder)
        printed += run(lipnets, "info", cwd=folder)
        for extra, command in optional.items():
            said = run(lipnets, *command, cwd=folder, code=0 if extra in extras else 2)
            assert (f"pip install '.[{extra}]'" in said) == (extra not in extras)
    finally:
        shutil.rmtree(folder / "env")  # a gigabyte each
    assert (folder / "model.onnx").exists() == ("onnx" in extras)
    runs = ["run", "out", *["table"] * ("tables" in extras)]
    reports = [json.loads((folder / name / "report.json").read_text()) for name in runs]
    assert min(report["certified_accuracy"] for report in reports) > 0.3
    return {report["backend"] for report in reports[:2]}, " ".join(printed.split())


def other_python(version, folder):
    python = shutil.which(f"python{version}")
    # A version manager's stand-in is found, but does not run.
    if python and not subprocess.run([python, "-V"], cwd=folder, capture_output=True).returncode:
        return python
    if not shutil.which("micromamba"):
        pytest.skip(f"needs python{version} or micromamba")
    run(
        "micromamba",
        "create",
        "-y",
        "-p",
        folder / "base",
        "-c",
        "conda-forge",
        f"python={version}",
        cwd=folder,
    )
    return folder / "base" / "bin" / "python"


def test_the_wheel_on_the_lowest_versions(built, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = project["dependencies"] + [line for e in EXTRAS for line in project["optional-dependencies"][e]]
    assert all(">=" in line for line in needed)
    lowest = [line.replace(">=", "==") for line in needed]
    assert install_and_use(tmp_path, built["wheel"].as_uri(), *lowest)[0] == {"cpu"}


# JAX has builds for 3.15, but ONNX Runtime has none.
@pytest.mark.parametrize(("source", "version"), [("git", "3.11"), ("wheel", "3.14"), ("git", "3.14")])
def test_the_oldest_and_the_newest_pythons(source, version, built, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    # After a name with extras, an older pip wants a host in the URL.
    url = (
        "git+" + ROOT.as_uri().replace("//", "//localhost", 1) if source == "git" else built[source].as_uri()
    )
    kernels, printed = install_and_use(tmp_path, url, python=other_python(version, tmp_path))
    assert kernels == {"cpu"}
    assert f"python {version}" in printed


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_each_python_has_one_jaxlib_to_build_on(python, tmp_path):
    needed = map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    )
    (pin,) = (r for r in needed if r.name == "jaxlib" and r.marker.evaluate({"python_version": python}))
    options = "--no-deps", "--only-binary=:all:", f"--python-version={python}"
    run(sys.executable, "-m", "pip", "download", *options, f"jaxlib{pin.specifier}", cwd=tmp_path)
    assert len(list(tmp_path.glob("jaxlib-*.whl"))) == 1


def test_the_sdist_without_a_compiler_or_extras(built, tmp_path):
    # A copy, so that pip cannot reuse a wheel that it has built from the same path.
    sdist = Path(shutil.copy(built["sdist"], tmp_path)).as_uri()
    kernels, printed = install_and_use(tmp_path, sdist, extras=(), CXX=str(tmp_path / "no-compiler"))
    assert kernels == {"xla"}
    assert "C++17 compiler" in printed
