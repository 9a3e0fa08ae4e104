"""Builds the kernels once for each instruction set. Everything else is in pyproject.toml."""

import os
import re
import shutil
import sys
import sysconfig

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = "src/berkson/kernels"
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")
# A Mac may compile for another architecture than its own, or for two at once.
ARCHFLAGS = os.environ.get("ARCHFLAGS") or sysconfig.get_config_var("CFLAGS")
MAC_TARGETS = re.findall(r"-arch\s+(\S+)", ARCHFLAGS) if sys.platform == "darwin" else []
X86_64 = any(target.endswith(("x86_64", "amd64")) for target in MAC_TARGETS or [sysconfig.get_platform()])

# None of these lets the compiler reorder arithmetic. Fast math, even in CFLAGS, would undo the range reduction in exp.
GCC_FLAGS = ["-O3", "-fno-fast-math", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fno-wrapv"]
GCC_FLAGS += ["-falign-loops=64"]  # otherwise an unrelated edit can slow a short inner loop by 15%
AVX2 = ["-mavx2", "-mfma", "-mbmi", "-mbmi2"]
AVX512 = [*AVX2, *(f"-mavx512{part}" for part in ("f", "dq", "cd", "bw", "vl")), "-mprefer-vector-width=512"]
# Module: bytes in a vector, flags for GCC and Clang, flags for MSVC. cpu.pyx checks for all that these allow.
BUILDS = {"_baseline": (16, [], []), "cpu": (16, [], [])}
if X86_64:
    BUILDS = {"_avx512": (64, AVX512, ["/arch:AVX512"]), "_avx2": (32, AVX2, ["/arch:AVX2"])} | BUILDS


class BuildKernels(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or len(BUILDS)

    def build_extensions(self) -> None:
        if self.compiler.compiler_type == "msvc":
            if not self.compiler.initialized:
                self.compiler.initialize()
            # MSVC has no vector types, so its kernels are much slower. CC=cl forces it.
            self.compiler.cc = os.environ.get("CC") or shutil.which("clang-cl") or self.compiler.cc
        for extension in self.extensions:
            _, gcc, msvc = BUILDS[extension.name.rpartition(".")[2]]
            # CFLAGS comes before our flags, so it cannot override them; BERKSON_CFLAGS can.
            extension.extra_compile_args = self.get_flags(gcc, msvc) + os.environ.get("BERKSON_CFLAGS", "").split()
        super().build_extensions()

    def get_flags(self, gcc: list[str], msvc: list[str]) -> list[str]:
        if self.compiler.compiler_type == "msvc":
            is_clang = "clang-cl" in self.compiler.cc.lower()
            return [f"/clang:{flag}" for flag in GCC_FLAGS + gcc] if is_clang else ["/fp:precise", *msvc]
        if sys.platform == "darwin":  # keep x86 flags from the Arm half of a universal build
            gcc = [argument for flag in gcc for argument in ("-Xarch_x86_64", flag)]
        return [*GCC_FLAGS, *gcc, "-g0"]  # Python's flags request debug information, which is larger than the code


extensions = [
    Extension(
        f"berkson.kernels.{name}",
        [f"{KERNELS}/{name}.pyx"],
        define_macros=[("VECTOR_BYTES", str(size)), *([("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [])],
        py_limited_api=STABLE_ABI,
    )
    for name, (size, _, _) in BUILDS.items()
]
DIRECTIVES = {
    "language_level": 3,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
    "freethreading_compatible": True,
}

setup(
    ext_modules=cythonize(extensions, compiler_directives=DIRECTIVES, build_dir="build"),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
