"""Timing helpers for the benchmarks."""

import subprocess
import sys
import time
from pathlib import Path

TEXTCNN = str(Path(sys.executable).with_name("textcnn"))


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def best_of(rounds, **works):
    """Each work's shortest time. They take turns, so that a slow spell of the machine hits all alike."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in works}


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, capture_output=True, **options)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def run_sections(*sections):
    """Those named on the command line, or all."""
    by_name = {section.__name__: section for section in sections}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
