#!/usr/bin/env bash
# All that can be shown about the wheels on one x86-64 Debian or Ubuntu machine, without Docker.
# Runs the named steps, or else every one. `pythons` and `old_cpus` test the wheel that `wheel` made.
# shellcheck source=ci/variants.sh
source "$(dirname "$0")/variants.sh"

STEPS=(identifiers wheel pythons old_cpus from_git with_clang one_lane aarch64)
TEST_NEEDS=(pytest mpmath scipy threadpoolctl)
scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT

identifiers() {
  for platform in linux:x86_64,aarch64 macos:x86_64,arm64 windows:AMD64; do
    cibuildwheel --print-build-identifiers --platform "${platform%:*}" --archs "${platform#*:}"
  done
}

# Zig's Clang links against whichever glibc it is told to, which stands in for the manylinux image.
manylinux() {
  local zig="python-zig cc -target $2-linux-gnu.2.28"
  unpack "$1"
  CC=$zig LDSHARED="$zig -shared" _PYTHON_HOST_PLATFORM=linux-$2 compile "$1"
  abi3audit --strict --summary "$variants/$1"/dist/*.whl
  auditwheel show "$variants/$1"/dist/*.whl | tee "$scratch/audit"
  grep --quiet --extended-regexp "\"manylinux_2_(17|2[0-8])_$2\"" "$scratch/audit"
  python ci/check_wheels.py "$variants/$1"/dist/*.whl
}

wheel() { manylinux wheel x86_64; }

aarch64() { manylinux aarch64 aarch64; }

# install PYTHON REQUIREMENT...: a new environment in $scratch/venv.
install() {
  uv venv --quiet --clear --python "$1" "$scratch/venv"
  uv pip install --quiet --python "$scratch/venv" "${@:2}"
}

pythons() {
  for versions in ${PYTHONS:-3.11:numpy==1.26.0 3.11:numpy 3.12:numpy 3.13:numpy}; do
    echo "Python ${versions/:/ with }"
    install "${versions%:*}" "${versions#*:}" "${TEST_NEEDS[@]}" "$variants"/wheel/dist/*.whl
    "$scratch/venv/bin/python" ci/test_wheel.py
  done
}

# The emulator does not follow into child processes, so the tests that start them are left out.
old_cpus() {
  ci/apt-install.sh qemu-user
  install 3.11 "${TEST_NEEDS[@]}" "$variants"/wheel/dist/*.whl
  for cpu in ${CPUS:-Nehalem:baseline Haswell:avx2}; do
    local emulated=(env --unset OPENBLAS_CORETYPE qemu-x86_64 -cpu "${cpu%:*}" "$scratch/venv/bin/python")
    "${emulated[@]}" -m berkson --version | grep "${cpu#*:}"
    "${emulated[@]}" -m pytest --quiet tests/kernels --ignore tests/kernels/test_builds.py
  done
}

from_git() {
  python -m venv --clear "$scratch/venv"
  "$scratch/venv/bin/pip" install --quiet "git+file://$PWD"
  (cd "$scratch" && venv/bin/berkson demo)
}

with_clang() {
  ci/apt-install.sh clang
  unpack clang
  CC=clang compile clang
  test_kernels clang
}

# What MSVC compiles: a `vec` of one double.
one_lane() {
  unpack one-lane
  local vectors=$variants/one-lane/src/berkson/kernels/vectors.pyx
  sed --in-place 's/#if defined(__GNUC__) || defined(__clang__)/#if 0/' "$vectors"
  grep --quiet '#if 0' "$vectors"
  CC=gcc compile one-lane
  test_kernels one-lane
}

(($#)) || set -- "${STEPS[@]}"
for step; do
  [[ " ${STEPS[*]} " == *" $step "* ]] || { echo "No step is named $step. Choose from: ${STEPS[*]}" >&2 && exit 2; }
  echo "== $step"
  "$step"
done
