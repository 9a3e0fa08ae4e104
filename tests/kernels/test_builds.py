"""Selection of the build."""

import os
import pickle
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from berkson.kernels import SUPPORTED_BUILDS, extension

REQUIRED_FLAGS = {
    "baseline": set(),
    "avx2": {"avx2", "fma", "bmi1", "bmi2"},
    "avx512": {"avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl"},
}


def run_python(build, *arguments):
    environment = os.environ | {"BERKSON_KERNELS": build}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("build", ["", *SUPPORTED_BUILDS])
def test_only_the_selected_build_is_loaded(build):
    program = "import sys, berkson.kernels; print(*[name for name in sys.modules if 'berkson.kernels._' in name])"
    assert run_python(build, "-c", program).stdout.split() == [f"berkson.kernels._{build or SUPPORTED_BUILDS[-1]}"]


@pytest.mark.parametrize("call", ["make_loss(2)", "make_loss(5)", "BrierLoss()"])
def test_a_pickled_loss_does_not_depend_on_the_build(call):
    program = f"import pickle, berkson.kernels as k; loss = k.extension.{call}; print(loss, pickle.dumps(loss).hex())"
    description, pickled = run_python("baseline", "-c", program).stdout.split()
    assert b"_baseline" not in bytes.fromhex(pickled)
    loss = pickle.loads(bytes.fromhex(pickled))
    assert (repr(loss), type(loss).__module__) == (description, extension.__name__)


def test_the_version_names_the_build():
    assert "baseline" in run_python("baseline", "-m", "berkson", "--version").stdout


def test_an_unsupported_build_is_rejected():
    error = run_python("avx1024", "-c", "import berkson.kernels").stderr
    assert f"BERKSON_KERNELS is 'avx1024', but this CPU can run only: {', '.join(SUPPORTED_BUILDS)}" in error


@pytest.mark.skipif(sysconfig.get_platform() != "linux-x86_64", reason="reads /proc/cpuinfo")
def test_detection_agrees_with_the_operating_system():
    cpu_flags = set(Path("/proc/cpuinfo").read_text(encoding="utf-8").split())
    assert [build for build, flags in REQUIRED_FLAGS.items() if flags <= cpu_flags] == SUPPORTED_BUILDS
