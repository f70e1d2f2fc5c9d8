"""Other compilers, other machines, sanitizers and installs."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "lipnets/ops/cpu/src"
X86 = {"kAvx2": "-mavx2 -mfma", "kAvx512": "-mavx2 -mfma -mavx512f -mavx512dq"}

# The compiler with its flags, and what runs the program.
TOOLCHAINS = {
    "clang": ("clang++ -O2 -Wall -Wextra -Werror", ""),
    "address sanitizer": ("g++ -O1 -fsanitize=address,undefined -fno-sanitize-recover=all", ""),
    "thread sanitizer": ("g++ -O1 -fsanitize=thread", ""),
    "aarch64": ("aarch64-linux-gnu-g++ -O2 -static", "qemu-aarch64"),
}


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("toolchain", TOOLCHAINS)
def test_the_kernels_alone_agree_with_doubles_on_any_number_of_threads(toolchain, tmp_path):
    compiler, emulator = (words.split() for words in TOOLCHAINS[toolchain])
    for tool in compiler[0], *emulator:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    compiler += ["-std=c++17", "-ffp-contract=off", "-pthread", f"-I{SOURCES}"]
    tables = {"kBaseline": ""}
    if platform.machine() == "x86_64" and not emulator and toolchain != "thread sanitizer":
        tables |= X86
        compiler.append("-DLIPNETS_X86")
    for table, flags in tables.items():
        run(
            *compiler,
            *flags.split(),
            f"-DLIPNETS_KERNELS={table}",
            "-c",
            SOURCES / "kernels.cc",
            "-o",
            tmp_path / f"{table}.o",
        )
    run(
        *compiler,
        Path(__file__).with_name("check_kernels.cc"),
        *tmp_path.glob("*.o"),
        "-o",
        tmp_path / "check",
    )
    assert int(run(*emulator, tmp_path / "check").stdout.split()[0]) >= 96


@pytest.mark.parametrize("compiler", ["clang++", "no-such-compiler"])
def test_a_wheel_installs_and_serves_a_checkout(compiler, tmp_path):
    if compiler == "clang++" and not shutil.which(compiler):
        pytest.skip("needs clang++")
    environment = {key: value for key, value in os.environ.items() if not key.startswith("LIPNETS_")}
    environment |= {"CXX": compiler, "JAX_PLATFORMS": "cpu"}
    run(
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        ROOT,
        env=environment,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = wheel.namelist()
        wheel.extractall(tmp_path / "site")
    assert {f"lipnets/configs/{path.name}" for path in ROOT.glob("configs/*.py")} <= set(names)
    assert not [name for name in names if name.endswith((".h", ".cc", ".o", ".pyc"))]
    assert ("lipnets/ops/_cpu_kernels.so" in names) == (compiler == "clang++")
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("lipnets/ops/cuda/src/*.cu*")} <= set(names)
    assert ("lipnets/ops/_cuda_launcher.so" in names) == (compiler == "clang++")

    # In the checkout, where the wheel is the only installed copy while the library is looked for.
    script = f"""
import sys
from lipnets import ops
others, sys.path[1:] = sys.path[1:], [{str(tmp_path / "site")!r}]
name = ops.default_backend()
sys.path += others
print(name, ops.lp_distance([[3, 4]], [[0, 0]], 2, backend=name)[0, 0].round(4))
"""
    result = run(sys.executable, "-c", script, cwd=ROOT, env=environment)
    assert result.stdout.split() == ["cpu" if compiler == "clang++" else "xla", "5.0"]
    assert result.stderr.count("C++17 compiler") == (compiler != "clang++")
