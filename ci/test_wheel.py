"""Tests an installed wheel, on any platform: the demo, then all that depends on the compiler or the system.

Needs pytest, mpmath, SciPy and threadpoolctl. Arguments go to pytest.
"""

import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import berkson

PROJECT = Path(__file__).resolve().parents[1]

if Path(berkson.__file__).resolve().is_relative_to(PROJECT / "src"):
    sys.exit("berkson was imported from the checkout, not from a wheel")
with tempfile.TemporaryDirectory() as directory:
    command = Path(sysconfig.get_path("scripts"), "berkson")
    subprocess.run([command, "--version"], cwd=directory, check=True)
    subprocess.run([command, "demo"], cwd=directory, check=True)
tests = ["tests/kernels", "tests/test_concurrency.py", "tests/test_side_effects.py"]
sys.exit(subprocess.run([sys.executable, "-m", "pytest", "-q", *tests, *sys.argv[1:]], cwd=PROJECT).returncode)
