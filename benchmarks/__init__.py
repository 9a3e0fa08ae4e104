"""Timings of berkson beside its baselines, on generated problems. Run `python -m benchmarks [TOPIC ...]`."""

import os

# Some machines pin OpenBLAS to an old CPU, which would slow the baselines most. It reads these once, as NumPy loads.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)
