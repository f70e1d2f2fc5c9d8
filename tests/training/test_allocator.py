"""Counts page faults, which do not depend on the machine's load."""

import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")

# In a new process: an old heap may have a hole that is large enough.
SCRIPT = """
import resource
from lipnets.training.allocator import MOST_PARAMETERS, reusing_memory

def faults_of_a_second_step(size):
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        b"x" * size
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

for parameters in MOST_PARAMETERS, MOST_PARAMETERS + 1:
    with reusing_memory(parameters):
        print(faults_of_a_second_step(100 << 20))
"""


def test_memory_is_reused_for_a_small_model_and_not_for_a_large_one_after_it():
    small, large = map(int, subprocess.check_output([sys.executable, "-c", SCRIPT]).split())
    assert small < large / 10
