"""The serial share of a fit, which bounds its speedup on many cores. `python -m benchmarks.threads [WORD ...]`"""

from time import perf_counter, thread_time
from unittest.mock import patch

from benchmarks import baselines, comparison, fits
from benchmarks.timing import format_duration, print_header, print_row
from berkson.data.threads import ThreadPool


def measure_serial_share(fit):
    """Return the seconds of `fit()`, and the share of its CPU time outside tasks that run on several threads."""
    task_seconds, map_seconds, run_tasks = [], [], ThreadPool.map

    def time_call(durations, function, *args):
        start = thread_time()
        result = function(*args)
        durations.append(thread_time() - start)
        return result

    def time_tasks(pool, task, items):
        if min(pool.size, len(items)) <= 1:
            return run_tasks(pool, task, items)
        return time_call(map_seconds, run_tasks, pool, lambda item: time_call(task_seconds, task, item), items)

    with patch.object(ThreadPool, "map", time_tasks):
        start, cpu_start = perf_counter(), thread_time()
        fit()
        seconds, serial_seconds = perf_counter() - start, thread_time() - cpu_start - sum(map_seconds)
    return seconds, serial_seconds / (serial_seconds + sum(task_seconds))


def main():
    tasks, _ = comparison.select_tasks(fits.TASKS)
    print_header("Serial share of the fits over 50 ms", ["Task", "berkson", "Serial share"])
    for title, make_task in tasks.items():
        task = make_task()
        seconds, share = min(
            measure_serial_share(lambda task=task: baselines.fit_berkson(task, None)) for _ in range(3)
        )
        if seconds > 0.05:
            print_row([title, format_duration(seconds), f"{share:.1%}"])


if __name__ == "__main__":
    main()
