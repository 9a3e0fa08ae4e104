"""Run the named topics, or all of them, and print their tables as Markdown."""

import argparse
import subprocess
import sys
from pathlib import Path

DIRECTORY = Path(__file__).parent


def main():
    topics = sorted(
        path.stem for path in DIRECTORY.glob("[!_]*.py") if "\ndef main(" in path.read_text(encoding="utf-8")
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=", ".join(topics))
    selected = parser.parse_args().topics or topics
    if unknown := set(selected) - set(topics):
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")

    failed = []
    for topic in selected:
        # A process for each, so that one topic's thread pools and imports cannot slow the next.
        program = f"from benchmarks.{topic} import main; main()"
        if subprocess.run([sys.executable, "-c", program], cwd=DIRECTORY.parent).returncode:
            failed.append(topic)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
