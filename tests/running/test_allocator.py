"""A trial reuses its freed memory, in whatever process it runs, and releases it when it ends."""

import mmap
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
from dataclasses import replace
from harness.running.trials.trial import run_trial
from harness_methods.gmr import GMR

def count_page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    [bytearray(b"x") * 2**26 for _ in range(20)]  # 1.25 GiB, as in a training step on a large graph
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

def expand(task, config, runtime):
    yield count_page_faults(), count_page_faults()

(step,) = run_trial(replace(GMR, expand=expand), None, None, 0)
print(*step.expansion, open("/proc/self/statm").read().split()[1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is set up")
def test_large_temporaries_are_faulted_in_once_and_released_after_the_trial():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    first_faults, second_faults, resident_pages = map(int, output.split())
    assert second_faults < first_faults / 10
    assert resident_pages * mmap.PAGESIZE < 2**29
