#!/usr/bin/env bash
# The kernel tests under GCC's AddressSanitizer and UndefinedBehaviorSanitizer, on Linux. Arguments go to pytest.
# shellcheck source=ci/variants.sh
source "$(dirname "$0")/variants.sh"

unpack sanitize
checks=-fsanitize=address,undefined,float-cast-overflow
# Instrumented code is slow to compile at -O3.
CC=gcc LDFLAGS=$checks BERKSON_CFLAGS="$checks -fno-sanitize-recover=all -O1 -g1" compile sanitize

# Python itself is not instrumented, so the runtime must be loaded first, and with it the C++ library whose exceptions
# it wraps. Python never frees all that it holds; tests/test_concurrency.py looks for leaks instead.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0 \
  UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc test_kernels sanitize --capture=sys "$@"
