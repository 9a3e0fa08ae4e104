"""Best-of timing, and the Markdown table in which every topic reports."""

import math
import sys
from importlib.util import find_spec
from time import perf_counter


def measure_best_time(call, min_seconds=1.0, min_repetitions=3):
    """The seconds that `call()` takes at best, over `min_seconds` of repetitions. The first doubles as a warm-up."""
    deadline = perf_counter() + min_seconds
    best, repetitions, batch = math.inf, 0, 1
    while repetitions < min_repetitions or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        elapsed = perf_counter() - start
        best, repetitions = min(best, elapsed / batch), repetitions + 1
        if elapsed < 1e-4:  # too short for the clock's own cost to be negligible
            batch *= 4
    return best


def check_installed(*modules):
    """Whether these modules can be imported. Says so when one cannot, for the caller to skip it."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        print(f"skipping {', '.join(missing)}: not installed (see the `bench` extra)", file=sys.stderr)
    return not missing


def format_duration(seconds):
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        if seconds >= size or unit == "ns":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def print_row(values):
    print("| " + " | ".join(map(str, values)) + " |", flush=True)


def print_header(title, headings):
    print(f"\n### {title}\n")
    print_row(headings)
    print_row(["---"] * len(headings))


class Table:
    """Prints a row as soon as it is measured. `extra` names any further columns."""

    def __init__(self, title, *extra):
        self.ratios = []
        print_header(title, ["Task", "berkson", "Baseline", "Baseline's time", "Ratio", *extra])

    def add_row(self, task, berkson_seconds, baseline, baseline_seconds, *extra):
        """Report two times. With `baseline_seconds` None, only berkson's is printed."""
        if baseline_seconds is None:
            print_row([task, format_duration(berkson_seconds), baseline, "", "", *extra])
            return
        self.ratios.append(baseline_seconds / berkson_seconds)
        print_row(
            [
                task,
                format_duration(berkson_seconds),
                baseline,
                format_duration(baseline_seconds),
                f"{self.ratios[-1]:.1f}x",
                *extra,
            ]
        )

    def compare_calls(self, task, run_berkson, baselines, min_seconds=1.0):
        """Time `run_berkson` against the fastest of `baselines`, a dict of calls by name."""
        berkson_seconds = measure_best_time(run_berkson, min_seconds)
        times = {name: measure_best_time(call, min_seconds) for name, call in baselines.items()}
        fastest = min(times, key=times.get, default="none installed")
        self.add_row(task, berkson_seconds, fastest, times.get(fastest))

    def print_summary(self):
        if self.ratios:
            mean = math.prod(self.ratios) ** (1 / len(self.ratios))
            print(f"\nLowest ratio {min(self.ratios):.1f}x; geometric mean {mean:.1f}x.", flush=True)
