"""berkson alone on the problems of `fits`: with AVX2 in place of AVX-512, and with one thread."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import lru_cache, partial

import numpy as np

from benchmarks.fits import TASKS
from benchmarks.timing import format_duration, measure_best_time, print_header, print_row
from berkson import LogisticRegression
from berkson.kernels import SUPPORTED_BUILDS

REPETITIONS = 5  # interleaved, so that every column sees the same load on the host


def time_requested_fits():
    get_task = lru_cache(maxsize=1)(lambda title: TASKS[title]())
    for line in sys.stdin:
        task = get_task(line.strip())
        models = (LogisticRegression(alpha=task.alphas[0], l1_ratio=task.l1_ratio, n_threads=n) for n in (None, 1))
        print(*(measure_best_time(partial(model.fit, task.X, task.y), 0.1, 1) for model in models), flush=True)


def start_process(build):
    """The build is chosen at import, so each needs a process."""
    command = [sys.executable, "-c", "from benchmarks.builds import time_requested_fits; time_requested_fits()"]
    environment = os.environ | {"BERKSON_KERNELS": build}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)


def request_times(process, title):
    print(title, file=process.stdin, flush=True)
    return [float(seconds) for seconds in process.stdout.readline().split()]


def main():
    builds = SUPPORTED_BUILDS[:-3:-1]
    headings = ["Task", *(build + threads for build in builds for threads in ("", ", 1 thread"))]
    print_header("Builds and threads", headings)
    with ExitStack() as stack:
        processes = [stack.enter_context(start_process(build)) for build in builds]
        for title in TASKS:
            times = [[request_times(process, title) for process in processes] for _ in range(REPETITIONS)]
            print_row([title, *map(format_duration, np.min(times, axis=0).flat)])
