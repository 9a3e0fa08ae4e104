"""Checks that each wheel named is small, and holds its architecture's kernels and no C or Cython source."""

import sys
from pathlib import Path
from zipfile import ZipFile

MAX_BYTES = 3_000_000

for wheel in map(Path, sys.argv[1:]):
    with ZipFile(wheel) as archive:
        files = [Path(name) for name in archive.namelist()]
    built = {file.name.partition(".")[0] for file in files if file.suffix in (".so", ".pyd")}
    is_x86 = wheel.stem.endswith(("x86_64", "amd64", "universal2"))
    size = wheel.stat().st_size
    print(f"{wheel.name}: {size:,} bytes, with {', '.join(sorted(built))}")
    assert size <= MAX_BYTES
    assert built == {"cpu", "_baseline", *(("_avx2", "_avx512") if is_x86 else ())}
    assert not [file for file in files if file.suffix in (".c", ".pxi", ".pyx")]
    assert {"py.typed", "_baseline.pyi"} <= {file.name for file in files}
