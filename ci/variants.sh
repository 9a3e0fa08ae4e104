# shellcheck shell=bash
# For scripts that build the package in unusual ways, each in a directory of its own under build/variants.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
variants=$PWD/build/variants

# unpack NAME: a fresh copy of the source, from the sdist.
unpack() {
  rm -rf "${variants:?}/$1"
  python -m build -qq --sdist --outdir "$variants/$1"
  tar --extract --file "$variants/$1"/*.tar.gz --directory "$variants/$1" --strip-components 1
}

# compile NAME: its wheel, left in dist/ and unzipped in site/.
compile() {
  python -m build -qq --wheel "$variants/$1"
  python -m zipfile --extract "$variants/$1"/dist/*.whl "$variants/$1/site"
}

# test_kernels NAME [PYTEST ARGUMENTS]
test_kernels() {
  PYTHONPATH=$variants/$1/site python -m pytest --quiet tests/kernels "${@:2}"
}
