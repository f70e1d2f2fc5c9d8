import gc
import os
import re
import sys
from pathlib import Path

import hypothesis
import jax
import pytest
import shape_checks

gc.set_threshold(50_000)  # as the commands do: tracing makes many objects
sys.meta_path.insert(0, shape_checks.Finder("lipnets"))

# Compiling is most of the tests' time, and many of their processes compile the same programs.
COMPILE_CACHE = {
    "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".pytest_cache" / "jax"),
    "jax_persistent_cache_min_compile_time_secs": 0.1,
}
for name, value in COMPILE_CACHE.items():
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)

jax.config.update("jax_platforms", os.environ.get("JAX_PLATFORMS", "cpu"))
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25
)
hypothesis.settings.load_profile("seeded")


# These are about arithmetic, and get the compiler that users get. The rest compiles faster without it.
OPTIMISED = (
    "attacks",
    "certification",
    "cuda",
    "deploy",
    "ops",
    "test_approximate_arithmetic.py",
    "test_composition.py",
    "test_constructions.py",
    "test_conversion.py",
    "test_ernn_layers.py",
    "test_family_layers.py",
    "test_family_models.py",
    "test_flips.py",
    "test_linear_head.py",
    "test_networks.py",
    "test_pooling.py",
    "test_pretrained.py",
    "test_set_certificates.py",
    "test_strides.py",
    "test_table_onnx.py",
    "test_table_proofs.py",
    "test_trajectory.py",
    "test_user_layers.py",
    "test_votes.py",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        marker = item.get_closest_marker("slow_except")
        if marker and not re.search(marker.args[0], item.callspec.id):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    quick = {item.path.parent.name, item.path.name}.isdisjoint(OPTIMISED)
    quick &= item.get_closest_marker("slow") is None or item.path.parent.name in ("runs", "commands")
    quick |= "from_the_command_line" in item.name
    jax.config.update("jax_disable_most_optimizations", quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIPNETS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.setenv("LIPNETS_OFFLINE", "1")
        # The tests leave a GPU idle on purpose, and many count warnings.
        (silent := tmp_path_factory.mktemp("bin") / "nvidia-smi").write_text("#!/bin/sh\n")
        silent.chmod(0o755)
        patch.setenv("PATH", str(silent.parent), prepend=os.pathsep)
        yield
